"""The Budget pane."""
