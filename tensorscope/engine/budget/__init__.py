"""Count a forward and a backward pass of transformers' own model, on fake tensors."""
