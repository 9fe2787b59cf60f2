"""See PyTorch's memory and compute in the terminal."""

__version__ = "0.1.0"
