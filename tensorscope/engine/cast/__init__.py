"""Measure what tensors lose in other formats, a chunk at a time."""
