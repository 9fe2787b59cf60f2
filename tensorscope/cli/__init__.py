"""The command line: one module a command, each with `describe(parser)` and `run(args)`."""
