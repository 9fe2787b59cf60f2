"""See PyTorch's memory and compute in the terminal.

example:
  tensorscope -c "x = torch.arange(24).view(2, 3, 4)" -c "y = x.permute(2, 0, 1)"
"""

import argparse
import gc
import os
import sys
from dataclasses import replace

from tensorscope.cli.main import COMMANDS
from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import TextKind, text_kind_of
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import advice, pick_word
from tensorscope.launch.process import EngineProcess
from tensorscope.protocol.startup import Startup
from tensorscope.ui.panes import PANES


def add_source_options(
    parser: argparse.ArgumentParser, files: str = "a Python script, a notebook, or a tensor file or folder"
) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=files)
    parser.add_argument(
        "arguments", nargs="*", metavar="ARG", help="for the script; put -- before any that start with -"
    )
    parser.set_defaults(parse=_parse_with_arguments)
    parser.add_argument("-c", dest="code", action="append", default=[], help="code to run; may be repeated")
    parser.add_argument("--dtype", metavar="NAME", help="read FILE as raw elements of this dtype")


def _parse_with_arguments(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """The script's arguments join the code, as the statement that sets them."""
    end = argv.index("--") if "--" in argv else len(argv)
    args, unknown = parser.parse_known_intermixed_args(argv[:end])
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}" + "; a script's own go after --" * bool(args.file))
    words = [*([] if args.file is None else [args.file]), *args.arguments, *argv[end + 1 :]]
    args.file = words[0] if words else None
    if words[1:]:
        from tensorscope.core.steps.script import giving

        args.code = [giving(words[1:]), *args.code]
    return args


def add_look_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--theme", default="dark", metavar="NAME", help="dark, or light for a projector")
    parser.add_argument("--ascii", action="store_true", help="draw no box or block characters")


def describe(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser, "a Python script, a notebook, a tensor file or folder, or a trace report")
    parser.add_argument("--pane", default="tensor", metavar="NAME", help=", ".join(PANES))
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="fill in a field of that pane; may be repeated"
    )
    add_look_options(parser)


def startup_from(args: argparse.Namespace) -> Startup:
    for setting in args.set:
        if "=" not in setting:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    startup = Startup(
        file=args.file,
        raw_dtype=args.dtype,
        code=tuple(args.code),
        pane=pick_word(args.pane, PANES, "pane"),
        settings=dict(setting.split("=", 1) for setting in args.set),
        theme=pick_word(args.theme, ("dark", "light"), "theme"),
        ascii_only=args.ascii,
    )
    if args.file and not args.dtype and text_kind_of(as_path(args.file)) is TextKind.TRACE_REPORT:
        return replace(startup, file=None, pane="train", settings={"report": args.file, **startup.settings})
    return startup


def open_app(startup: Startup) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("the app needs a terminal; `tensorscope show` prints the same picture without one")
    # Torch loads in the engine while this process imports Textual.
    process = EngineProcess()
    gc.disable()  # Starting up makes no garbage worth the pauses; it is turned on again after the first paint.
    from tensorscope.launch.client import EngineClient
    from tensorscope.launch.terminal import run_in_terminal

    return run_in_terminal(startup, EngineClient(process))


def run(args: argparse.Namespace) -> int:
    if args.file and args.file.isalpha() and not os.path.lexists(args.file):
        raise InputError(f"there is no file or command {args.file!r}; {advice(args.file, COMMANDS)}")
    return open_app(startup_from(args))
