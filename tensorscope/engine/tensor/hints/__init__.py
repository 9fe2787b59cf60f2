"""Hints at code that runs without an error, and probably gives a wrong value."""
