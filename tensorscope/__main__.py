import os
import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # `python -m` puts the working folder here, where a random.py would stand in for the module that we import.
        sys.path[0] = os.path.dirname(sys.executable)  # noqa: PTH120 - pathlib could be one of those
    from tensorscope.cli.main import main

    sys.exit(main())
