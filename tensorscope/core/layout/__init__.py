"""Shapes and strides: where elements lie, which views are possible, and what axes are called."""
