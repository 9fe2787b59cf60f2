"""Pick the command, and turn every failure into a line on stderr and an exit code."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from tensorscope import __version__
from tensorscope.core.errors import InputError, TensorscopeError

COMMANDS = {
    "show": "run code or open a file, and print what each step does to memory",
    "dtype": "print a number format, or how it stores a value",
    "cast": "print what a file's tensors lose in a smaller format",
    "bench": "time real matmuls, with FLOP/s and MFU",
    "budget": "work out the FLOPs, days and memory of a training run",
    "step": "measure a real training step beside the prediction",
    "trace": "run a script, and list its hidden copies by line",
    "learn": "open, list or check the lessons",
    "screenshot": "write a screen of the app as SVG or text",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            # A traced script may have closed it.
            if sys.stdout is not None and not getattr(sys.stdout, "closed", True):
                sys.stdout.flush()
    except TensorscopeError as error:
        from tensorscope.render.text import printable

        print(f"tensorscope: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _give_up_stdout()
        return 0
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _give_up_stdout()
            print(f"tensorscope: cannot write {error.filename or 'the output'}: {error.strerror}", file=sys.stderr)
            return 1
        from tensorscope.core.bugs import log_bug

        print(log_bug(error, "running the command"), file=sys.stderr)
        return 1


def _give_up_stdout() -> None:
    """Python flushes it again at exit, and would complain a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(argv: list[str]) -> int:
    name = argv.pop(0) if argv and argv[0] in COMMANDS else ""
    command = import_module(f"tensorscope.cli.{name or 'app'}")
    parser = Parser(
        prog=f"tensorscope {name}".strip(),
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if not name:
        parser.add_argument("--version", action="version", version=f"tensorscope {__version__}")
        parser.epilog = "commands:\n" + "\n".join(f"  {word:<12}{summary}" for word, summary in COMMANDS.items())
    command.describe(parser)
    parse = parser.get_default("parse") or getattr(command, "parse", argparse.ArgumentParser.parse_args)
    return int(command.run(parse(parser, argv)))
