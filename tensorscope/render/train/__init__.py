"""A measured training step beside its prediction."""
