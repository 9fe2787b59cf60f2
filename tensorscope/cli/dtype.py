"""Print a number format, or how it stores a value. Without a name, print the limits of every format.

example:
  tensorscope dtype bfloat16 0.1 -1e-8 1/3 0x3dcd
  tensorscope dtype mxfp4 0.1 1 -2.6 40
  tensorscope dtype bfloat16 --add 1 --times 10000 --into float32
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from tensorscope.cli.output import add_output_options, emit
from tensorscope.core.errors import InputError
from tensorscope.core.formats import FORMATS, ComplexFormat, FloatFormat, Format, codec
from tensorscope.core.formats.accumulate import SUMMING_FORMATS, Accumulation, Sum, accumulate
from tensorscope.core.formats.blocks import BLOCK_FORMATS, BlockFormat, find_any_format
from tensorscope.core.formats.differences import why_torch_differs
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.parse import parse_element, parse_numbers
from tensorscope.core.formats.quantize import EXAMPLE, BlockValue, quantize, relative_error
from tensorscope.core.formats.stored import Element, Stored, part_format, value_of
from tensorscope.core.text.names import clip
from tensorscope.protocol.dtypes import ReadLimits, Reported, StoreNumber, Stores

if TYPE_CHECKING:
    from rich.console import RenderableType

Fields = dict[str, object]


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a dtype, such as float16, bf16, e4m3, int8 or mxfp4")
    parser.add_argument(
        "values", nargs="*", metavar="VALUE", help="a number (0.1, -1e-8, 1/3, 2^-14, inf, max) or bits (0x3dcd, 0b101)"
    )
    parser.add_argument("--add", metavar="STEP", help="add STEP again and again in every float format")
    parser.add_argument("--times", metavar="N", help="how often to add it; default: 10000")
    parser.add_argument("--start", metavar="NUMBER", help="the total to start from; default: 0")
    parser.add_argument("--into", metavar="DTYPE", help="keep the total in this format; default: that of the step")
    add_output_options(parser)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    # argparse takes -1e-8 and -inf for options, but not with a space in front.
    negative = [word.startswith("-") and not word.startswith("--") and word != "-h" for word in argv]
    return parser.parse_intermixed_args(
        [" " * hide + word for word, hide in zip(argv, negative, strict=True) if word != "--"]
    )


def run(args: argparse.Namespace) -> int:
    fmt = None if args.name is None else _find(args.name.strip())
    typed = [value.strip() for value in args.values]
    if isinstance(fmt, BlockFormat):
        return _run_block(fmt, typed, args)
    elements = [parse_element(fmt, value) for value in typed] if fmt else []
    task = _sum(args)
    runs = [accumulate(each, task) for each in SUMMING_FORMATS] if task else []
    from tensorscope.engine.router import Context, answer

    context = Context()
    reported = answer(ReadLimits(), context)
    stores = [[answer(StoreNumber.of(part.wanted), context) for part in element.parts] for element in elements]
    answers = list(zip(typed, elements, stores, strict=True))
    fields: Fields = {"dtypes": [_format_fields(each, reported) for each in FORMATS]}
    fields["block_formats"] = [_block_format_fields(each) for each in BLOCK_FORMATS]
    if fmt:
        fields = _format_fields(fmt, reported) | {"values": [_value_fields(*one) for one in answers]}
        part = part_format(fmt)
        fields["every_value"] = (
            [value_of(part, bits) for bits in range(2 if fmt.name == "bool" else 1 << part.bits)]
            if part.bits <= 8
            else None
        )
    if task:
        fields["sum"] = _sum_fields(task, runs)

    def draw(width: int) -> "RenderableType":
        from tensorscope.render.dtypes import reports

        lines = reports.stored_values(answers, width)
        if task:
            lines += reports.accumulation(task, runs, part_format(fmt) if fmt else None, width)
        return reports.page(
            lines or (reports.one_format(fmt, reported, width) if fmt else reports.all_formats(reported, width))
        )

    emit(args, fields, draw)
    return 0


def _run_block(fmt: BlockFormat, typed: Sequence[str], args: argparse.Namespace) -> int:
    """torch has no such dtypes, so it is not even loaded."""
    if _sum(args):
        raise InputError(f"{fmt.name} stores blocks and has no sums of its own; choose a float such as bfloat16")
    numbers = parse_numbers(typed)
    if len(numbers) > fmt.size:
        raise InputError(f"a block of {fmt.name} holds {fmt.size} values, not {len(numbers):,}")
    (block,) = quantize(fmt, numbers or EXAMPLE[: fmt.size])
    fields = _block_format_fields(fmt) | {"values": []}
    if numbers:
        fields |= {
            "scale": block.scale,
            "scale_binary": f"{block.block_scale.pattern:0{block.block_scale.fmt.bits}b}",
            "tensor_scale": block.tensor_scale,
            "relative_error": relative_error(block.values),
            "values": [_block_value_fields(value, fmt) for value in block.values],
        }

    def draw(width: int) -> "RenderableType":
        from tensorscope.render.dtypes import reports

        return reports.page(reports.one_block(block, width, is_example=not numbers))

    emit(args, fields, draw)
    return 0


def _find(name: str) -> Format | BlockFormat:
    if name[:1].isdigit() or name.startswith(("-", ".")):
        raise InputError(f"the dtype comes before the value, as in: tensorscope dtype bfloat16 {clip(name)}")
    return find_any_format(name)


def _sum(args: argparse.Namespace) -> Sum | None:
    if args.add is not None:
        start, times = "0" if args.start is None else args.start, "10000" if args.times is None else args.times
        return Sum.parse(start, args.add, times, args.into or "")
    if (args.times, args.start, args.into) != (None, None, None):
        raise InputError("--times, --start and --into need a step to add, as in --add 0.1")
    return None


def _format_fields(fmt: Format, reported: Reported) -> Fields:
    part = part_format(fmt)
    if isinstance(part, FloatFormat):
        bits, bias = (part.sign_bits, part.exponent_bits, part.mantissa_bits), part.bias
    else:
        bits, bias = (int(part.signed), 0, part.bits - part.signed), None
    return {
        "dtype": fmt.name,
        "itemsize": fmt.itemsize,
        "bits": dict(zip(("sign", "exponent", "mantissa"), bits, strict=True)),
        "bias": bias,
        **asdict(limits_of(part)),
        "finfo": reported.get(fmt.name),
    }


def _block_format_fields(fmt: BlockFormat) -> Fields:
    return {
        "dtype": fmt.name,
        "element": fmt.element.short,
        "block_size": fmt.size,
        "scale_dtype": fmt.rule.scale_format.name,
        "bits_per_value": fmt.bits_per_value,
    }


def _block_value_fields(value: BlockValue, fmt: BlockFormat) -> Fields:
    fields = {
        "binary": f"{value.pattern or 0:0{fmt.element.bits}b}",
        "element": value.element,
        "stored": value.stored,
        "outcome": value.outcome,
        "error": value.stored - value.wanted,
        "relative_error": value.relative_error,
    }
    return {"value": value.wanted, **(dict.fromkeys(fields) if value.pattern is None else fields)}


def _value_fields(typed: str, element: Element, stores: Sequence[Stores]) -> Fields:
    parts = [_part_fields(part, by_torch) for part, by_torch in zip(element.parts, stores, strict=True)]
    fields = {"input": typed, **parts[0], "hex": element.hex, "bytes": element.memory.hex(" ")}
    if isinstance(element.fmt, ComplexFormat):
        fields |= {key: {"real": parts[0][key], "imag": parts[1][key]} for key in ("stored", "torch")}
    return fields | {"parts": parts if parts[1:] else None}


def _part_fields(stored: Stored, stores: Stores) -> Fields:
    from tensorscope.render.dtypes.numbers import exact

    by_torch = stores.get(stored.fmt.name)
    why = None if by_torch is None else why_torch_differs(stored, by_torch)
    below, above = stored.neighbour(-1), stored.neighbour(1)
    return {
        "binary": f"{stored.pattern:0{stored.fmt.bits}b}",
        "stored": stored.value,
        "exact": exact(stored.value),
        "class": stored.kind,
        "outcome": stored.outcome.value,
        "error": None if stored.error is None else codec.as_float(stored.error),
        "relative_error": stored.relative_error,
        "spacing": stored.spacing,
        "below": below and below.value,
        "above": above and above.value,
        "torch": by_torch,
        "torch_differs": why and why.clause,
    }


def _sum_fields(task: Sum, runs: Sequence[Accumulation]) -> Fields:
    results = [
        {"dtype": run.fmt.name, "total": run.total, "stalls_after": run.additions if run.stalled else None}
        for run in runs
    ]
    start, step, exact = map(codec.as_float, (task.start, task.step, task.exact_after(task.times)))
    into = task.into and task.into.name
    return {"start": start, "step": step, "times": task.times, "into": into, "exact": exact, "results": results}
