"""Run code or open a file, and print what each step does to memory.

example:
  tensorscope show -c "x = torch.arange(12).view(3, 4)" -c "x.t().reshape(-1)"
"""

import argparse
import asyncio
import re
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from tensorscope.cli.app import add_source_options
from tensorscope.cli.output import add_output_options, emit
from tensorscope.core.errors import InputError
from tensorscope.core.steps.script import opened_path
from tensorscope.core.text.names import clip
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.base import Reply, Request
from tensorscope.protocol.sources import CursorListing
from tensorscope.protocol.startup import Startup
from tensorscope.protocol.tensor import ListCursor, ListInFull, Listing, Step, TensorRef
from tensorscope.protocol.values import Statistics
from tensorscope.session import Session, StepSource, failure_to_open

if TYPE_CHECKING:
    from rich.console import RenderableType


def describe(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument(
        "--cursor", metavar="I,J,…", help="follow this element of each step's result back to the elements that made it"
    )
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.file and not args.code:
        raise InputError("show needs a FILE or -c CODE (see tensorscope show --help)")
    cursor = None if args.cursor is None else _parse_cursor(args.cursor)
    source = StepSource.of_startup(Startup(args.file, args.dtype, tuple(args.code)))
    # In a process of its own, so that a crash is one failed step here too.
    engine = EngineClient()
    session = Session(engine, in_full=args.json)
    with asyncio.Runner() as runner, closing(engine):

        def ask(request: Request[Reply]) -> Reply:
            return runner.run(engine.ask(request))

        def draw(width: int) -> "RenderableType":
            from tensorscope.render.tensor.report import PrintedSteps

            return PrintedSteps(ask, session.steps, cursor=cursor).draw(width)

        # An element is followed right after its step, before a later one can overwrite what it needs.
        followed: dict[int, CursorListing | None] = {}
        batches = [source.entries] if cursor is None or not source.entries else [(entry,) for entry in source.entries]
        for entries in batches:
            session.enter(replace(source, entries=entries))
            runner.run(session.work())
            if cursor is not None:
                followed[len(session.steps)] = ask(ListCursor(TensorRef(step=len(session.steps)), cursor))
        if not source.script and session.steps and (failure := failure_to_open(session.steps[0])):
            raise failure
        steps = [
            _step(step) | ({} if cursor is None else {"cursor": followed.get(number)})
            for number, step in enumerate(session.steps, start=1)
            if source.script or not opened_path(step.code)
        ]
        tensors = {name: _tensor(found) for name, found in ask(ListInFull()).items()} if args.json else {}
        emit(args, {"steps": steps, "tensors": tensors}, draw)
    return int(any(step.error for step in session.steps))


def _parse_cursor(text: str) -> tuple[int, ...]:
    words = [word for word in re.split(r"[\s,]+", text.strip(" ()[]")) if word]
    if not all(re.fullmatch(r"-?\d{1,19}", word, re.ASCII) for word in words):
        raise InputError(f"--cursor takes an index of whole numbers, such as 1,2; not {clip(text)!r}")
    return tuple(map(int, words))


def _step(step: Step) -> dict[str, object]:
    ops = [
        {
            "name": stage.name,
            "effect": stage.effect,
            "dtype": stage.tensor.dtype,
            "shape": stage.tensor.shape,
            "stride": stage.tensor.layout and stage.tensor.layout.stride,
            "axes": stage.tensor.axes,
            "bytes": stage.nbytes,
            "flops": stage.flops,
            "why": stage.why or None,
        }
        for stage in step.stages
        if stage.effect
    ]
    return {
        "code": step.code,
        "effect": step.effect,
        "bytes": step.allocated,
        "copied_bytes": step.copied,
        "flops": step.flops,
        "uncounted": step.uncounted,
        "moved_bytes": step.moved,
        "bound": step.verdict and step.verdict.limit,
        "value": step.value or None,
        "ops": ops,
        "changed": step.changed,
        "nested_changed": step.nested_changed,
        "warnings": step.warnings,
        "hints": step.hints,
        "gradient_products": [
            {"op": each.op, "gradient_of": each.gradient_of, "flops": each.flops}
            for each in (step.backward.products if step.backward else ())
        ],
        "notices": step.notices,
        "error": step.error,
        "fixes": step.fixes,
        "output": step.output,
        "tensor": step.listing and _tensor(step.listing),
        "origin": step.origin,
    }


def _tensor(listing: Listing) -> dict[str, object]:
    facts, layout = listing.facts, listing.facts.layout
    return {
        "shape": facts.shape,
        "stride": layout and layout.stride,
        "offset": layout and layout.offset,
        "axes": facts.axes,
        "dtype": facts.dtype,
        "device": facts.device,
        "contiguous": facts.contiguous if layout else None,
        "requires_grad": facts.requires_grad,
        "keeps_bytes": listing.keeps_bytes,
        "storage": facts.storage,
        "storage_bytes": facts.storage_bytes if facts.storage else None,
        "overlaps": listing.overlaps,
        "nested_overlaps": listing.nested_overlaps,
        "note": facts.note or None,
        "values": listing.values,
        "stats": listing.statistics and _statistics(listing.statistics),
    }


def _statistics(found: Statistics) -> dict[str, object]:
    moments = {"min": found.low, "max": found.high, "mean": found.mean, "std": found.std}
    return moments | {"nan": found.nan, "inf": found.inf, "zeros": found.zeros}
