"""Pure models and helpers. Standard library only."""
