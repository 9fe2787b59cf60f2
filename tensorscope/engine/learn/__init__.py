"""What a lesson asks of the workspace."""
