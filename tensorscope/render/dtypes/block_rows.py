"""One block in figures: its scale, and the way of each value to its bits and back."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.formats import FloatFormat
from tensorscope.core.formats.blocks import BlockFormat, Codebook, ElementFormat, ScaleRule, largest_value
from tensorscope.core.formats.codec import binade
from tensorscope.core.formats.quantize import Block, BlockValue, levels, quantize, relative_error, values_of
from tensorscope.core.formats.stored import Outcome
from tensorscope.core.text.units import figures, percent
from tensorscope.render.bars import bar
from tensorscope.render.dtypes.bits import EXPONENT, MANTISSA, fields_of, tile
from tensorscope.render.dtypes.numbers import rough, signed_percent
from tensorscope.render.dtypes.tables import Cell, columns, muted, row_label
from tensorscope.render.styles import BAD, CAUTION, CURSOR, GOOD, MUTED, STRONG

VALUE_ROWS = 5
_LABEL = 10
_NOTICEABLE = 1e-6
"""A smaller error is only the rounding of a float32 scale."""
_RECORD_TITLES = [muted(title) for title in ("", "element", "block", "scale", "bits a value")]
_VERDICTS = {
    None: ("left out", BAD),
    Outcome.EXACT: ("exact", GOOD),
    Outcome.UNDERFLOW: ("erased", f"{STRONG} {BAD}"),
}


def sharing(fmt: BlockFormat) -> str:
    return f"{fmt.size} values share one scale · {figures(fmt.bits_per_value, 4)} bits a value"


def scale_lines(block: Block, width: int) -> list[Text]:
    """The scale's bits and why it is what it is, and then every value that the block can hold."""
    room, stored = width - _LABEL, block.block_scale
    digits = [(digit, field.style) for field in fields_of(stored.fmt) for digit in field.digits(stored.pattern)]
    tiles = Text.assemble(*(tile(digit, style, 3) for digit, style in digits))
    forms = [tiles] * (len(digits) <= 8) + [_bits(stored.fmt, stored.pattern), Text()]
    lines = [Text.assemble(form, "  " * bool(form), words) for form in forms for words in _scale_words(block)]
    line = next((line for line in lines if line.cell_len <= room), lines[-1])
    return [_labelled("scale", line), _labelled("can hold", _steps(block, room))]


def values_in(fmt: BlockFormat, width: int) -> int:
    return max(1, (width - _LABEL) // _column_width(fmt))


def column_at(fmt: BlockFormat, x: int) -> int:
    return (x - _LABEL) // _column_width(fmt)


def value_rows(block: Block, places: range, cursor: int | None = None) -> list[Text]:
    """`VALUE_ROWS` lines, with a column for each of these places in the block."""
    scale, room = rough(block.scale), _column_width(block.fmt)
    labels = ("value", f"÷ {scale}" if len(scale) + 2 < _LABEL else "÷ scale", "bits", "stored", "error")
    cells = [_column(block.values[place], block.fmt, place == cursor) for place in places]
    return [
        _labelled(label, Text().join(Text(" " * (room - cell.cell_len)) + cell for cell in row))
        for label, row in zip(labels, zip(*cells, strict=True), strict=True)
    ]


def working(block: Block, value: BlockValue, room: int) -> str:
    if value.pattern is None:
        return f"{value.wanted} is left out, since quantizers treat it in different ways"
    wanted, scale, scaled, element, stored = map(
        rough, (value.wanted, block.scale, value.scaled, value.element, value.stored)
    )
    verb = "is clipped to" if value.outcome is Outcome.SATURATED else "rounds to"
    there, back = f"{wanted} ÷ {scale} = {scaled} {verb} {element}", f", and {element} × {scale} = {stored}"
    return there + back if len(there + back) <= room else there


def formats_table(formats: Sequence[BlockFormat], width: int) -> list[Text]:
    rows: list[list[Cell]] = [[*_RECORD_TITLES, ""]]
    rows += [[*_record(fmt, None), muted(fmt.about if width >= 100 else "")] for fmt in formats]
    return columns(rows, "<<><><", width - 1)


def elsewhere(
    formats: Sequence[BlockFormat], current: BlockFormat, numbers: tuple[float, ...], tensor_absmax: float, width: int
) -> list[Text]:
    """A heading, and one line for each format."""
    stored = [values_of(quantize(fmt, numbers, tensor_absmax)) for fmt in formats]
    errors = [relative_error(values) for values in stored]
    room, roomy = max(4, min(40, width - (112 if width >= 124 else 70))), width >= 124
    rows: list[list[Cell]] = [[*_RECORD_TITLES, muted("erased"), muted("error"), "", ""]]
    for fmt, values, error in zip(formats, stored, errors, strict=True):
        erased = sum(value.erased for value in values)
        outcome: list[Cell] = [Text.assemble((str(erased), BAD if erased else MUTED)), percent(error, 2)]
        track = bar(error / (max(errors) or 1), room, CAUTION)
        rows.append([*_record(fmt, current), *outcome, track, muted(fmt.about * roomy)])
    return columns(rows, "<<><>>><<", width - 1, 2)


def _record(fmt: BlockFormat, current: BlockFormat | None) -> list[Cell]:
    scale = fmt.rule.scale_format.short
    return [row_label(fmt, current), fmt.element.short, str(fmt.size), scale, figures(fmt.bits_per_value)]


def _labelled(label: str, text: Text) -> Text:
    return Text.assemble((label.ljust(_LABEL), MUTED), text)


def _scale_words(block: Block) -> list[Text]:
    """Why the scale is what it is, from the longest wording to the shortest."""
    scale, name = Text.assemble((rough(block.scale), f"{STRONG} {EXPONENT}")), block.block_scale.fmt.short
    absmax, largest = rough(block.absmax), rough(largest_value(block.fmt.element))
    if not block.absmax:
        return [Text("does not matter, since every value is 0")]
    if block.fmt.rule is ScaleRule.POWER_OF_TWO:
        working = Text.assemble(f"2^{binade(block.scale)} = ", scale)
    elif block.fmt.rule is ScaleRule.TWO_LEVEL:
        factors = f"{rough(block.block_scale.value)} × tensor scale {rough(block.tensor_scale or 1)} = "
        working = Text.assemble(factors, scale)
    else:
        working = Text.assemble(f"{absmax} ÷ {largest} = ", scale)
    named, cause = Text.assemble((f"{name}: ", MUTED), working), f", set by the largest value, {absmax}"
    return [named + cause, working + cause, working + f", set by {absmax}", working]


def _bits(element: ElementFormat, pattern: int) -> Text:
    if isinstance(element, Codebook):
        return Text.assemble((f"{pattern:0{element.bits}b}", MANTISSA))
    gap = " " if isinstance(element, FloatFormat) else ""
    return Text(gap).join(Text.assemble((field.digits(pattern), field.style)) for field in fields_of(element))


def _steps(block: Block, room: int) -> Text:
    """The element's values times the scale. Some in the middle are left out if they do not fit."""
    rising = levels(block.fmt.element)
    mirrored = rising == [-value for value in reversed(rising)]
    words = [
        rough(value * block.scale) if value <= 0 or not mirrored else f"±{rough(value * block.scale)}"
        for value in rising
        if value >= 0 or not mirrored
    ]
    kept, line = len(words), "  ".join(words)
    while len(line) > room and kept > 2:
        kept = min(kept - 1, room // 3)
        line = "  ".join([*words[: kept - kept // 2], "…", *words[-(kept // 2) :]])
    return Text(line)


def _column_width(fmt: BlockFormat) -> int:
    return max(10, fmt.element.bits + 4)


def _column(value: BlockValue, fmt: BlockFormat, under_cursor: bool) -> list[Text]:
    def written(number: float, room: int = _column_width(fmt) - 2) -> str:
        return next((text for digits in (4, 3, 2) if len(text := rough(number, digits)) <= room), rough(number, 1))

    wanted = Text(written(value.wanted))
    if under_cursor:
        wanted = Text.assemble((f"[{written(value.wanted, _column_width(fmt) - 3)}]", CURSOR))
    error = signed_percent(value.relative_error) if abs(value.relative_error) >= _NOTICEABLE else "≈ 0"
    verdict = _VERDICTS.get(value.outcome) or (error, CAUTION if value.outcome is Outcome.SATURATED else "")
    if value.pattern is None:
        return [wanted, Text(), Text(), Text(), Text.assemble(verdict)]
    # Adding zero turns -0 into 0.
    stored = Text.assemble((written(value.stored + 0), verdict[1] if value.erased else STRONG))
    return [wanted, muted(written(value.scaled)), _bits(fmt.element, value.pattern), stored, Text.assemble(verdict)]
