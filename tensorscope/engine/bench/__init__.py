"""Time real matmuls."""
