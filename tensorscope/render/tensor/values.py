"""A tensor's statistics with their histogram, and the key to the colours."""

import math

from rich.segment import Segment

from tensorscope.core.text import units
from tensorscope.protocol.values import Statistics
from tensorscope.render.styles import BAD, MUTED, STRONG
from tensorscope.render.tensor import cells, palette
from tensorscope.render.tensor.heatmap import SYMBOLS
from tensorscope.render.tensor.lines import Line, first_that_fits, fitted, gap, length, words
from tensorscope.render.tensor.picture import Picture

_BARS = " ▁▂▃▄▅▆▇█"
_SWATCHES = 9
_TALLEST_HISTOGRAM = 8


def _figure(value: float | None) -> str:
    return "–" if value is None else cells.short(value, 6).strip()


def _pairs(width: int, *pairs: tuple[str, str, str]) -> list[Line]:
    """Labelled figures, on one line if they fit, or else two to a line."""
    parts = [[words(f" {label} ", MUTED), words(figure, style), gap(1)] for label, figure, style in pairs]
    if length(line := [segment for part in parts for segment in part][:-1]) <= width:
        return [line]
    rights: list[Line] = [*parts[1::2], []]
    return [fitted(left, width // 2) + right[:-1] for left, right in zip(parts[::2], rights, strict=False)]


def lines(picture: Picture, width: int, height: int) -> list[Line]:
    """The histogram gets the lines that the figures leave."""
    found = picture.statistics
    if not picture.is_summarized or found is None:
        told = "working out the statistics…" if not picture.is_summarized else "no numbers to sum up"
        return [fitted([words(f" {told}", MUTED)], width)]
    moments = zip(("min", "max", "mean", "std"), (found.low, found.high, found.mean, found.std), strict=True)
    figures = _pairs(width, *((label, _figure(value), STRONG) for label, value in moments))
    counts = (("NaN", found.nan, BAD), ("inf", found.inf, BAD), ("zero", found.zeros, ""))
    figures += _pairs(width, *((label, units.count(n), style if n else "") for label, n, style in counts))
    if found.is_sampled:
        figures.append([words(f" in a sample of {units.count(found.finite + found.nan + found.inf)}", MUTED)])
    bars = _histogram(picture, found, width - 2, min(height - len(figures), _TALLEST_HISTOGRAM))
    return [fitted(line, width) for line in (*bars, *figures)]


def _histogram(picture: Picture, found: Statistics, width: int, height: int) -> list[Line]:
    counts, (low, high) = found.histogram, picture.value_range
    if not counts or low == high or width < len(counts):
        return []
    # A bin that holds anything is never drawn empty.
    eighths = [math.ceil(8 * height * count / max(counts)) for count in counts]
    shares = ((n + 0.5) / len(counts) for n in range(len(counts)))
    colours = [palette.of_value(low * (1 - t) + high * t, low, high, picture.look.is_dark) for t in shares]
    widths = [(n + 1) * width // len(counts) - n * width // len(counts) for n in range(len(counts))]
    return [
        [gap(1)]
        + [
            Segment(_BARS[min(max(bar - 8 * y, 0), 8)] * wide, palette.ink_only(colour))
            for bar, colour, wide in zip(eighths, colours, widths, strict=True)
        ]
        for y in reversed(range(height))
    ]


def colour_key(picture: Picture, has_sources: bool, has_dots: bool, width: int) -> Line:
    """What the colours mean, and the marks if there is room."""
    look, found = picture.look, picture.statistics
    if look.is_plain and has_dots:
        meanings = zip(
            (SYMBOLS[0], SYMBOLS[1:3], SYMBOLS[3:5], *SYMBOLS[5:], "*"),
            ("zero", "above", "below", "inf", "NaN", "read"),
            strict=True,
        )
        return [words("  ".join(f"{symbol} {meaning}" for symbol, meaning in meanings), MUTED)]
    is_counted = picture.is_summarized and not (found and found.is_sampled)
    if picture.channel is not None:
        key = [words("colour: red, green and blue", MUTED)]
    elif not picture.by_value:
        hues = [Segment(" ", palette.text_on(palette.of_origin(hue, 1))) for hue in range(3)]
        key = [words("colour ", MUTED), *hues, words(" is the slot that an element started in", MUTED)]
    elif is_counted and found and found.low is None and (found.nan or found.inf):
        key = [words("no finite value", MUTED)]
    elif is_counted and found and found.low is not None and found.low == found.high:
        key = [words(f"every {'finite ' * bool(found.nan or found.inf)}value is {_figure(found.low)}", MUTED)]
    else:
        low, high = picture.value_range
        steps = (low * (1 - n / (_SWATCHES - 1)) + high * n / (_SWATCHES - 1) for n in range(_SWATCHES))
        ramp = [Segment(" ", palette.text_on(palette.of_value(v, low, high, look.is_dark))) for v in steps]
        key = [words(f"colour by value: {_figure(low)} ", MUTED), *ramp, words(f" {_figure(high)}", MUTED)]
    for count, name in ((found.nan, "NaN"), (found.inf, "inf")) if is_counted and found else ():
        key += [words(" · ", MUTED), words(f"{units.count(count)} {name}", BAD)] * bool(count)
    cursor = picture.bracket(palette.of_origin(0, 1))
    lit = Segment("‹ ›", palette.text_on(palette.GOLD) if picture.by_value else cursor)
    marks = [words(" · ", MUTED), lit, words(" went into ", MUTED), Segment("[ ]", cursor)]
    return first_that_fits([key + marks * has_sources, key], width)
