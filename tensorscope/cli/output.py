"""What commands print: Rich text, or one JSON object."""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.json_output import to_json

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--ascii", action="store_true", help="print no box or block characters")


def emit(args: argparse.Namespace, fields: Mapping[str, object], draw: Callable[[int], "RenderableType"]) -> None:
    """Print `fields` under --json, and otherwise `draw(width)`."""
    if args.json:
        print(to_json(fields))
    else:
        from tensorscope.render.console import print_to

        print_to(sys.stdout, draw, ascii_only=args.ascii)


@contextmanager
def progress_display(draw: Callable[[Any, int], "Text"], ascii_only: bool) -> Iterator[OnProgress]:
    """Shows `draw(update, width)` on stderr, and only when that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda update: None
        return
    from rich.console import Console
    from rich.live import Live

    from tensorscope.render.ascii import needs_ascii, to_ascii

    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def show(update: object) -> None:
            line = draw(update, console.width)
            line.truncate(console.width, overflow="crop")
            if ascii_only or needs_ascii(console.encoding):
                line.plain = to_ascii(line.plain)
            live.update(line, refresh=True)

        yield show
