"""A budget with its working."""
