"""Pictures of number formats. Each function returns finished lines for a given size."""
