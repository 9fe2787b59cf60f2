"""Run steps in the workspace, and take them back."""
