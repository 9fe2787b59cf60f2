"""The Tensor pane."""
