"""The Dtypes pane."""
