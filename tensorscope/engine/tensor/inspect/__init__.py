"""Answer questions about tensors and variables, without running the user's code."""
