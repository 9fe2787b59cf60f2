"""Graphs, backward passes, and the causes of autograd's errors."""
