"""The Tensor pane's pictures, as lines of text."""
