"""Real training steps, with a meter on one of them."""
