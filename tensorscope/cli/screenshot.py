"""Run the real app without a terminal, and write its screen as SVG or text.

examples:
  tensorscope screenshot out.svg --size 80x24 -c "x = torch.eye(3)" --keys escape right
  tensorscope screenshot golden.txt attention.py --strict --check
"""

import argparse
import asyncio
import difflib
import os
import re
from pathlib import Path

from tensorscope.cli import app
from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.core.text.files import as_path, check_output, read_text, write_text
from tensorscope.launch.client import EngineClient
from tensorscope.launch.process import EngineProcess
from tensorscope.protocol.startup import Startup

_LARGEST_SIDE = 500


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="a name that ends in .svg or .txt")
    app.describe(parser)
    parser.add_argument("--size", default="120x40", metavar="COLSxROWS", help="default: 120x40")
    parser.add_argument(
        "--keys", nargs="+", default=[], metavar="KEY", help="keys to press, such as f3 or ctrl+z; other text is typed"
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; if OUT differs, print the difference and exit with 1"
    )
    parser.add_argument("--strict", action="store_true", help="if a step fails, write nothing and exit with 1")


def run(args: argparse.Namespace) -> int:
    out = as_path(args.out)
    if out.suffix.lower() not in (".svg", ".txt"):
        raise InputError(f"{out}: the name must end in .svg or .txt")
    size, startup = _parse_size(args.size), app.startup_from(args)
    if not args.check:
        check_output(out, _inputs(startup))
    elif not out.exists():
        raise InputError(f"there is no {out} to compare with; run the command without --check to write it")
    engine = EngineClient(EngineProcess())
    from tensorscope.launch.terminal import make_app
    from tensorscope.ui.capture import photograph

    shot = asyncio.run(photograph(lambda: make_app(startup, engine), size, args.keys))
    if args.strict and shot.failure:
        raise UserCodeError(shot.failure)
    screen = shot.svg if out.suffix.lower() == ".svg" else shot.text
    if args.check:
        _compare(out, screen)
    else:
        write_text(out, screen)
    return 0


def _inputs(startup: Startup) -> list[Path]:
    """A setting may name a file, and a lesson's name may end in :STEP."""
    named = [startup.file or "", *(re.sub(r":\d+$", "", value) for value in startup.settings.values())]
    return [as_path(name) for name in named if os.path.isfile(as_path(name))]  # noqa: PTH113 - any text


def _compare(golden: Path, screen: str) -> None:
    from tensorscope.render.text import printable

    kept, now = read_text(golden).splitlines(), screen.splitlines()
    if kept == now:
        return
    difference = difflib.unified_diff(kept, now, str(golden), "the screen now", lineterm="", n=1)
    print(*map(printable, difference), sep="\n")
    raise UserCodeError(f"the screen differs from {golden}; to accept it, run the command without --check")


def _parse_size(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,4})\s*[x×]\s*(\d{1,4})", text.strip().lower())
    if not found or not all(1 <= int(side) <= _LARGEST_SIDE for side in found.groups()):
        raise InputError(f"--size takes COLSxROWS, each from 1 to {_LARGEST_SIDE}, like 80x24; not {text!r}")
    return int(found[1]), int(found[2])
