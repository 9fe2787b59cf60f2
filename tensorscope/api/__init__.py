"""The public Python functions. Import them from `tensorscope` itself."""
