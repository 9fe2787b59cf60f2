"""What commands print: Rich text, or one JSON object."""

import argparse
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tensorscope.protocol.json_output import to_json

if TYPE_CHECKING:
    from rich.console import RenderableType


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
