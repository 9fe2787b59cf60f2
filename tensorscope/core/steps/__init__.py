"""Python text as a list of steps, and steps as a saved script."""
