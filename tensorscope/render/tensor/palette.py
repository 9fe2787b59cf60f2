"""The colours of elements: by where they were first stored, or by their value."""

import math
from dataclasses import dataclass
from functools import lru_cache

from rich.color import Color
from rich.style import Style

from tensorscope.protocol.tensor import HUES, Colouring

Rgb = tuple[int, int, int]
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
WRITTEN, NAN, INFINITY, MINUS_INFINITY = (196, 0, 122), (255, 64, 200), (64, 214, 160), (104, 84, 160)
# Light enough for black digits in both themes, and apart for colour-blind viewers.
_HUES = (
    (86, 180, 233),
    (235, 165, 30),
    (40, 190, 145),
    (214, 135, 180),
    (226, 214, 70),
    (150, 150, 240),
    (240, 130, 85),
)
_SHADES, _LEVELS = 8, 12
# Each of these is (light theme, dark theme). A ramp goes from the smallest magnitude to the largest.
_ZERO = ((238, 241, 246), (30, 36, 48))
_POSITIVE = (((205, 227, 248), (18, 100, 184)), ((36, 64, 102), (104, 186, 250)))
_NEGATIVE = (((252, 218, 205), (196, 62, 28)), ((100, 48, 42), (250, 128, 100)))
GOLD = (248, 176, 0)
_LIT = ((255, 216, 70), GOLD)
# Among a terminal's sixteen colours. A ramp has a dark one and a bright one.
_FLAT_HUES = (14, 11, 10, 13, 7, 12, 9)
_FLAT_RAMPS = ((_POSITIVE, (4, 12)), (_NEGATIVE, (1, 9)), ((_LIT,), (3, 11)))


@dataclass(frozen=True)
class Look:
    colouring: Colouring = Colouring.VALUE
    is_dark: bool = False
    """The light colours can be read on any background, so they are the ones that are printed."""
    is_plain: bool = False
    """Without colours or without block characters."""

    @property
    def zero(self) -> Rgb:
        return _ZERO[self.is_dark]


def mixed(one: Rgb, other: Rgb, share: float) -> Rgb:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(one, other, strict=True))
    return red, green, blue


@lru_cache(maxsize=256)
def _step(ramp: tuple[Rgb, Rgb], level: int) -> Rgb:
    return mixed(*ramp, level / _LEVELS)


def of_origin(hue: int, shade: float) -> Rgb:
    return _tint(hue % HUES, round(shade * _SHADES))


@lru_cache(maxsize=256)
def _tint(hue: int, shade: int) -> Rgb:
    return mixed(_HUES[hue], WHITE, 0.55 * (1 - shade / _SHADES))


def strength(value: float, low: float, high: float) -> float:
    """From 0 to 1. Values of both signs share one scale, and values of one sign spread over all of it."""
    least, most = max(low, -high, 0), max(high, -low)
    return min(max((abs(value) - least) / (most - least), 0), 1) if most > least else 0.7


def of_value(value: float, low: float, high: float, is_dark: bool, is_lit: bool = False) -> Rgb:
    if not math.isfinite(value):
        colour = NAN if math.isnan(value) else INFINITY if value > 0 else MINUS_INFINITY
        return mixed(colour, GOLD, 0.6) if is_lit and not math.isnan(value) else colour
    level = round(strength(value, low, high) * _LEVELS) if value else 0
    if is_lit:
        return _step(_LIT, level)
    return _step((_POSITIVE if value > 0 else _NEGATIVE)[is_dark], level) if value else _ZERO[is_dark]


def lit(colour: Rgb) -> Rgb:
    return mixed(colour, GOLD, 0.7)


def deep(colour: Rgb) -> Rgb:
    red, green, blue = (max(round(0.5 * (2 * part - max(colour))), 0) for part in colour)
    return red, green, blue


def ink(background: Rgb) -> Rgb:
    """Black or white, whichever can be read on it."""
    red, green, blue = background
    return BLACK if 0.3 * red + 0.59 * green + 0.11 * blue > 128 else WHITE


@lru_cache(maxsize=16384)
def pen(foreground: Rgb, background: Rgb, bold: bool = False) -> Style:
    return Style(color=Color.from_rgb(*foreground), bgcolor=Color.from_rgb(*background), bold=bold or None)


def text_on(background: Rgb, bold: bool = False) -> Style:
    """A zero is written faintly, so that the other values stand out."""
    faint = background in _ZERO and not bold
    return pen(mixed(ink(background), background, 0.45) if faint else ink(background), background, bold)


@lru_cache(maxsize=1024)
def ink_only(colour: Rgb) -> Style:
    return Style(color=Color.from_rgb(*colour))


def bracket(is_dark: bool) -> Style:
    """For the marks around the cursor, whose cell keeps its own colour."""
    return text_on(WHITE if is_dark else BLACK, bold=True)


def flat_colours() -> dict[Rgb, int]:
    """For a terminal with sixteen colours: one ANSI number for all the shades of a hue."""
    numbers = {_tint(hue, shade): number for hue, number in enumerate(_FLAT_HUES) for shade in range(_SHADES + 1)}
    numbers |= {deep(colour): 0 for colour in (*numbers, WRITTEN)}
    for ramps, (dark, bright) in _FLAT_RAMPS:
        colours = (_step(ramp, level) for ramp in ramps for level in range(_LEVELS + 1))
        numbers |= {colour: bright if ink(colour) == BLACK else dark for colour in colours}
    return numbers | {WRITTEN: 5, NAN: 13, INFINITY: 10, MINUS_INFINITY: 5, BLACK: 0, WHITE: 15}
