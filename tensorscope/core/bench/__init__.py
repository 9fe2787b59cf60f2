"""What to time, what was measured, and what the figures mean."""
