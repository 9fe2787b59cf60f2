"""The list of lessons, and the strip that leads through one."""
