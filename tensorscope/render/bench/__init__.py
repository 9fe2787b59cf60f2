"""Draw benchmark plans and results."""
