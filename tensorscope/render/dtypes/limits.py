"""The finfo and iinfo table: each format's true limits, with notes on where torch says otherwise."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.formats import FloatFormat, RealFormat
from tensorscope.core.formats.limits import limits_of
from tensorscope.protocol.dtypes import Reported
from tensorscope.render.dtypes.bits import EXPONENT, MANTISSA, SIGN
from tensorscope.render.dtypes.numbers import rough
from tensorscope.render.dtypes.tables import Cell, columns, inset, muted, row_label
from tensorscope.render.styles import CAUTION, MUTED, STRONG

_COLUMNS = {
    "min": "min",
    "max": "max",
    "eps": "eps",
    "tiny": "smallest_normal",
    "resolution": "resolution",
    "subnormal": "smallest_subnormal",
    "gapless": "largest_gapless_integer",
}
GLOSSARY = (
    "eps: the gap between 1 and the next value. tiny: the smallest normal value. subnormal: the smallest value of all."
    " resolution: the decimal place that can be trusted. gapless: every integer up to here is exact."
)


def limits_table(
    formats: Sequence[RealFormat], current: RealFormat | None, reported: Reported | None, width: int
) -> list[Text]:
    """A heading, and one line for each format."""
    digits, shapes, uses = 2 if width < 96 else 3, width >= 96, width >= 150
    titles = ["", "bits", *["s/e/m"] * shapes, *_COLUMNS, *[""] * uses]
    rows: list[list[Cell]] = [
        [muted(title[:5] + "." if title == "resolution" and not shapes else title) for title in titles]
    ]
    for fmt in formats:
        wrong = _wrong_fields(fmt, reported)
        row: list[Cell] = [row_label(fmt, current), str(fmt.bits), *[_shape(fmt)] * shapes]
        for title, field in _COLUMNS.items():
            value = getattr(limits_of(fmt), field)
            if value is None:
                row.append(muted("·"))
            elif title in wrong:
                row.append(Text.assemble((f"*{rough(value, digits)}", CAUTION)))
            else:
                row.append(Text.assemble((rough(value, digits), STRONG if fmt is current else "")))
        rows.append(row + [muted(fmt.about)] * uses)
    return columns(rows, "<" + ">" * (len(titles) - 1 - uses) + "<" * uses, width - 1, 4)


def torch_notes(formats: Sequence[RealFormat], reported: Reported | None, width: int) -> list[Text]:
    """What the installed torch gets wrong, and then what it leaves out."""
    if reported is None:
        return inset("These are the formats' true limits. torch is yet to be asked for its own.", width, MUTED)
    lines = []
    for fmt in formats:
        for title, value in _wrong_fields(fmt, reported).items():
            true = rough(getattr(limits_of(fmt), _COLUMNS[title]))
            cause = f"the gap above 1 is {true}" if title == "eps" else f"the format gives {true}"
            lines += inset(f"* torch says that {fmt.short} has {title} {rough(value)}, but {cause}.", width, CAUTION)
    if silent := [fmt.short for fmt in formats if "max" not in reported.get(fmt.name, {})]:
        lines += inset(f"torch reports no limits for {', '.join(silent)}.", width, MUTED)
    return lines


def _wrong_fields(fmt: RealFormat, reported: Reported | None) -> dict[str, float]:
    said = (reported or {}).get(fmt.name, {})
    return {
        title: said[title]
        for title, field in _COLUMNS.items()
        if title in said and said[title] != getattr(limits_of(fmt), field)
    }


def _shape(fmt: RealFormat) -> Text:
    if not isinstance(fmt, FloatFormat):
        return muted("·")
    sizes = ((fmt.sign_bits, SIGN), (fmt.exponent_bits, EXPONENT), (fmt.mantissa_bits, MANTISSA))
    return muted("/").join(Text.assemble((str(size), style)) for size, style in sizes)
