"""What the engine remembers between steps: storages, tensors and variables."""
