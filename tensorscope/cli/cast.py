"""Print what a file's tensors lose in smaller formats, and what they then weigh.

example:
  tensorscope cast model.safetensors --to mxfp4 --to nvfp4 --matrices
  tensorscope cast model.safetensors --to int8 --scale channel --skip "*embed*"
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tensorscope.cli.output import add_output_options, emit, progress_display
from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import kind_of
from tensorscope.core.formats.targets import Target, find_target, parse_group
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import advice, clip
from tensorscope.protocol.cast import USUAL_TARGETS, CastProgress, CastReport, Survey
from tensorscope.render.dtypes.losses import progress_line

if TYPE_CHECKING:
    from rich.console import RenderableType

_WORST_SHOWN = 10


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a checkpoint, safetensors, NumPy or raw file")
    parser.add_argument(
        "--to",
        action="append",
        default=[],
        metavar="DTYPE",
        help="such as bf16, int8, mxfp4, nvfp4, nf4 or int4; may be repeated; default: fp16, bf16, e4m3 and e5m2",
    )
    parser.add_argument(
        "--scale",
        metavar="tensor|channel|N",
        help="what shares a scale: a tensor, a row, or N values of a row; the MX formats, nvfp4 and nf4 keep their own",
    )
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PATTERN", help="leave out names like this; * matches anything"
    )
    parser.add_argument("--matrices", action="store_true", help="leave out vectors, such as norms and biases")
    parser.add_argument("--all", action="store_true", help=f"list every tensor, not only the worst {_WORST_SHOWN}")
    parser.add_argument("--dtype", metavar="NAME", help="read FILE as raw elements of this dtype")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    names = [name for listed in args.to or USUAL_TARGETS for name in listed.split(",")]
    scale = None if args.scale is None else parse_group(args.scale)
    targets = list(dict.fromkeys(find_target(name, scale) for name in names))
    path = as_path(args.file)
    kind_of(path)  # Refuses a missing file before torch takes its seconds to load.
    from tensorscope.engine.cast.measure import bytes_left, measure
    from tensorscope.engine.cast.pages import MappedFiles
    from tensorscope.engine.files import open_tensors

    tensors = open_tensors(path, args.dtype)
    kept = _without(list(tensors), args.skip)
    files = MappedFiles(tensors.values())
    with progress_display(progress_line, args.ascii) as show:

        def progress(update: CastProgress) -> None:
            files.release()
            show(update)

        report = measure(tensors, targets, progress, kept)
    if not report.measured:
        first = report.tensors[0]
        raise InputError(f"{path} has no tensor to cast: {clip(first.name)} {first.skipped}")
    report = report.matrices() if args.matrices else report
    if not report.measured:
        raise InputError("--matrices leaves no tensor to cast, since each is a single row")
    left = bytes_left(tensors, report)

    def draw(width: int) -> "RenderableType":
        from tensorscope.render.dtypes import reports

        most = len(kept) if args.all else _WORST_SHOWN
        return reports.page(reports.cast_pages(report, targets, most, width, bool(args.to), left))

    emit(args, _fields(report, targets, left), draw)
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


def _fields(report: CastReport, targets: Sequence[Target], bytes_left: int) -> dict[str, object]:
    def row(survey: Survey, target: Target) -> dict[str, object]:
        losses = survey.losses[target.name]
        return {
            "dtype": target.name,
            **asdict(losses.plain),
            "scaled": asdict(losses.scaled),
            "scale": target.group,
            "values": survey.values,
            "bytes": survey.bytes_in(target),
            "bits_per_value": survey.bits_per_value(target),
            "absmax": survey.largest,
            "non_finite": survey.not_finite,
            "not_finite": survey.not_finite,
        }

    def source(survey: Survey) -> dict[str, object]:
        return {"source_dtype": survey.dtype, "same_as": survey.same_as, "scaled_by": survey.scaled_by}

    total = report.total()
    return {
        "results": [
            {"name": survey.name, **row(survey, target), **source(survey)}
            for target in targets
            for survey in report.worst_first(target)
        ],
        "totals": [
            {
                **row(total, target),
                "file_bytes": total.bytes_in(target) + bytes_left,
                "lossless_tensors": len(report.lossless(target.name, target.is_block)),
                "relative_error_without_lossless": report.error_without_lossless(target.name, target.is_block),
            }
            for target in targets
        ],
        "codes": [survey.name for survey in report.tensors if survey.holds_codes],
        "histogram": [{"power": power, "count": count} for power, count in sorted(total.magnitudes.items())],
        "skipped": [{"name": survey.name, "reason": survey.skipped} for survey in report.tensors if survey.skipped],
    }
