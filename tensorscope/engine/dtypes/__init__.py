"""Ask the installed torch about its dtypes."""
