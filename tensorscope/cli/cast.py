"""Print what a file's tensors lose in a smaller format, with and without a per-tensor scale.

example:
  tensorscope cast model.safetensors --to bf16 --to e4m3 --skip "*.attn.bias"
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tensorscope.cli.output import add_output_options, emit, progress_display
from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import kind_of
from tensorscope.core.formats import RealFormat
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import advice, clip
from tensorscope.protocol.cast import USUAL_TARGETS, CastReport, Survey, find_target
from tensorscope.render.dtypes.losses import progress_line

if TYPE_CHECKING:
    from rich.console import RenderableType

_WORST_SHOWN = 10


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a checkpoint, safetensors, NumPy or raw file")
    parser.add_argument(
        "--to", action="append", default=[], metavar="DTYPE", help="may be repeated; default: fp16, bf16, e4m3 and e5m2"
    )
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PATTERN", help="leave out names like this; * matches anything"
    )
    parser.add_argument("--all", action="store_true", help=f"list every tensor, not only the worst {_WORST_SHOWN}")
    parser.add_argument("--dtype", metavar="NAME", help="read FILE as raw elements of this dtype")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    names = [name for listed in args.to or USUAL_TARGETS for name in listed.split(",")]
    targets = {fmt.name: fmt for fmt in map(find_target, names)}
    path = as_path(args.file)
    kind_of(path)  # Refuses a missing file before torch takes its seconds to load.
    from tensorscope.engine.cast.measure import measure
    from tensorscope.engine.files import open_tensors

    tensors = open_tensors(path, args.dtype)
    kept = _without(list(tensors), args.skip)
    with progress_display(progress_line, args.ascii) as progress:
        report = measure({name: tensors[name] for name in kept}, list(targets.values()), progress)
    if not report.measured:
        first = report.tensors[0]
        raise InputError(f"{path} has no tensor to cast: {clip(first.name)} {first.skipped}")

    def draw(width: int) -> "RenderableType":
        from tensorscope.render.dtypes import reports

        return reports.page(reports.cast_pages(report, targets, len(kept) if args.all else _WORST_SHOWN, width))

    emit(args, _fields(report, list(targets.values())), draw)
    return 0


def _without(names: list[str], patterns: Sequence[str]) -> list[str]:
    skipped: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"--skip {clip(pattern)!r} matches no tensor; {advice(pattern, names)}")
        skipped.update(matches)
    if len(skipped) == len(names):
        raise InputError("--skip leaves no tensor to cast")
    return [name for name in names if name not in skipped]


def _fields(report: CastReport, targets: Sequence[RealFormat]) -> dict[str, object]:
    def row(survey: Survey, fmt: RealFormat) -> dict[str, object]:
        losses = survey.losses[fmt.name]
        sizes = {"values": survey.values, "bytes": survey.bytes_in(fmt), "not_finite": survey.not_finite}
        return {"dtype": fmt.name, **asdict(losses.plain), "scaled": asdict(losses.scaled), **sizes}

    total = report.total()
    return {
        "results": [
            {"name": survey.name, **row(survey, fmt), "source_dtype": survey.dtype, "same_as": survey.same_as}
            for fmt in targets
            for survey in report.worst_first(fmt.name)
        ],
        "totals": [
            {
                **row(total, fmt),
                "lossless_tensors": len(report.lossless(fmt.name)),
                "relative_error_without_lossless": report.error_without_lossless(fmt.name),
            }
            for fmt in targets
        ],
        "histogram": [{"power": power, "count": count} for power, count in sorted(total.magnitudes.items())],
        "skipped": [{"name": survey.name, "reason": survey.skipped} for survey in report.tensors if survey.skipped],
    }
