"""Numbers written in full, or in as many characters as there is room for. All of them can be typed back in."""

import math
import re
from decimal import Decimal

from tensorscope.core.formats import codec
from tensorscope.core.formats.stored import Outcome, Stored
from tensorscope.core.text.units import figures, percent
from tensorscope.render.styles import BAD, CAUTION, GOOD, MUTED

_PLAIN_POWERS = range(-4, 16)
OUTCOME_STYLES = dict.fromkeys(Outcome, BAD) | {
    Outcome.EXACT: GOOD,
    Outcome.ROUNDED: MUTED,
    Outcome.NOT_ZERO: MUTED,
    Outcome.SUBNORMAL: CAUTION,
    Outcome.TRUNCATED: CAUTION,
}


def exact(value: float) -> str:
    """Every digit. A binary fraction always ends in decimal."""
    return str(value) if isinstance(value, int) or not math.isfinite(value) else _written(Decimal(value))


def fitted(value: float, room: int) -> str:
    """Exact if that fits, and otherwise rounded to as many digits as do."""
    text = exact(value)
    if len(text) <= room or not math.isfinite(value):
        return text
    for digits in range(min(room, 17), 0, -1):
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        choices = [f"{mantissa}e{int(power)}"]
        if _PLAIN_POWERS.start <= int(power) < digits:
            choices.insert(0, f"{value:.{digits - 1 - int(power)}f}")
        # Zeros at the end stay: without them, a rounded 0.10000000 would pass for exactly 0.1.
        if len(text := min(choices, key=lambda choice: len(choice) > room)) <= room:
            break
    return text


def elided(typed: str, room: int) -> str:
    """Cut with an ellipsis, before the exponent if there is one: that says more than the last digits."""
    if len(typed) <= room:
        return typed
    exponent = re.search(r"p[+-]?\d+$" if "0x" in typed.lower() else r"e[+-]?\d+j?$", typed, re.IGNORECASE)
    end = "…" + (exponent[0] if exponent else "")
    return typed[: max(0, room - len(end))] + end


def rough(value: float, digits: int = 3) -> str:
    """For limits and gaps: 448, 65504, 0.00781, 3.39e38."""
    if isinstance(value, int) and abs(value) > 1 << 16 and (abs(value) + value % 2).bit_count() == 1:
        return f"{'-' * (value < 0)}2^{(abs(value) + value % 2).bit_length() - 1}{'-1' * (value % 2)}"
    if abs(value) < 1e6 and len(exact(abs(value))) <= digits + 3:
        return exact(value)
    if 0 < abs(value) < 1e-3 or 1e6 <= abs(value) < math.inf:
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa.rstrip('0').rstrip('.')}e{int(power)}"
    return figures(value, digits).replace(",", "")


def signed_percent(fraction: float, digits: int = 2) -> str:
    return ("+" if fraction > 0 else "") + percent(fraction, digits)


def error_of(stored: Stored) -> str:
    """The absolute error. It may lie beyond float64, so it goes through Decimal."""
    error = stored.error or 0
    if abs(codec.as_float(error)) < 1e-307 or math.isinf(codec.as_float(error)):
        return f"{Decimal(error.numerator) / Decimal(error.denominator):+.2e}".replace("e+", "e")
    return ("+" if error > 0 else "") + rough(float(error))


def _written(number: Decimal) -> str:
    if number.adjusted() in _PLAIN_POWERS:
        return f"{number:f}"
    mantissa, power = f"{number:e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(power)}"
