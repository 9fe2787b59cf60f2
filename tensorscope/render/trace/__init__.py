"""The report of a trace, for the command line and the Train pane."""
