"""Evaluate what is being typed, when that is sure to be quick and to change nothing."""
