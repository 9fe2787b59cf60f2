"""Start, interrupt and restart the other process."""
