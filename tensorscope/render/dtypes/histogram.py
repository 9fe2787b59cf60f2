"""A tensor's magnitudes over the range of a format."""

import math

from rich.text import Text

from tensorscope.core.formats import RealFormat, codec
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.text.units import count
from tensorscope.protocol.cast import Survey
from tensorscope.render.dtypes.ranges import EIGHTHS, LogAxis
from tensorscope.render.dtypes.tables import joined, muted
from tensorscope.render.styles import ACCENT, BAD, CAUTION, MUTED

HISTOGRAM_LEGEND = "× zeroed or overflowed · ▂ subnormal · ▆ normal"
_NEARBY_POWERS = 16


def histogram(survey: Survey, fmt: RealFormat, width: int, height: int) -> list[Text]:
    """Magnitudes above the format's range, in `height` lines. Heights are logarithmic, since the tails get lost."""
    if not survey.magnitudes:
        return [muted(" There is no value here but zero, inf or NaN.")]
    limits = limits_of(fmt)
    lowest, normal, highest = (
        codec.binade(edge) for edge in (limits.smallest, limits.smallest_normal or 1, limits.max)
    )
    first, last = min(survey.magnitudes), max(survey.magnitudes)
    powers = [
        first,
        last,
        *(edge for edge in (lowest, highest) if first - _NEARBY_POWERS <= edge <= last + _NEARBY_POWERS),
    ]
    axis = LogAxis(range(min(powers) - 2, max(powers) + 3), max(10, width - 11))
    spans = [axis.powers_in(column) for column in range(axis.width)]
    amounts = [max(survey.magnitudes.get(power, 0) for power in span) for span in spans]
    # Half of the smallest float still rounds up to it.
    floor = lowest - (limits.smallest_normal is not None)
    band = [
        ("×", BAD) if span[-1] < floor or span[0] > highest else ("▂", CAUTION) if span[-1] < normal else ("▆", ACCENT)
        for span in spans
    ]
    rows = max(1, height - 2)
    eighths = [math.ceil(8 * rows * math.log1p(amount) / math.log1p(max(amounts))) for amount in amounts]
    lines = []
    for row in reversed(range(rows)):
        label = count(max(amounts)) if row == rows - 1 else "log count" * (row == 0)
        cells = (
            (EIGHTHS[max(0, min(8, level - 8 * row))], style) for level, (_, style) in zip(eighths, band, strict=True)
        )
        lines.append(Text.assemble((f"{label:>9} ", MUTED), joined(cells)))
    return [*lines, Text.assemble(f"{fmt.short:>9} ", joined(band)), Text(" " * 10) + axis.labels()]
