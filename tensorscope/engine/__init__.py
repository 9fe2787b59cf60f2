"""Everything that touches torch, einops or NumPy."""
