"""Numbers with units, written the same way in every pane."""

import math
from collections.abc import Sequence

_SI = ("", "k", "M", "G", "T", "P", "E")


def figures(value: float, digits: int = 3) -> str:
    """Round to significant digits, but keep whole numbers whole: 0.0123, 12.3, 1,234, 6.3e24."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e9:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{_trim(mantissa)}e{int(exponent)}"
    return _trim(f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}")


def _trim(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".") if "." in decimal else decimal


def _scaled(value: float, base: int, prefixes: Sequence[str], digits: int) -> tuple[str, str]:
    scaled = float(value)
    for prefix in prefixes:
        # Compare after rounding, so that 999,999 is 1 M and not 1,000 k.
        if abs(float(f"{scaled:.{digits}g}")) < base:
            return figures(scaled, digits), prefix
        scaled /= base
    return figures(value, digits), ""


def si(value: float, unit: str, digits: int = 3) -> str:
    number, prefix = _scaled(value, 1000, _SI, digits)
    return f"{number} {prefix}{unit}"


def prefixed(amount: float) -> str:
    """For a column whose heading names the unit: 17.2 G."""
    return si(amount, "").rstrip()


def size(nbytes: float) -> str:
    """Decimal units, exact while short: 48 B, 4,096 B, 2.42 GB."""
    return f"{round(nbytes):,} B" if abs(nbytes) < 10_000 else si(nbytes, "B")


def binary_size(nbytes: float) -> str:
    number, prefix = _scaled(nbytes, 1024, ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), 3)
    return f"{number} {prefix}B"


def flops(amount: float) -> str:
    return f"{round(amount):,} FLOPs" if abs(amount) < 10_000 else si(amount, "FLOPs")


def flop_rate(per_second: float) -> str:
    return si(per_second, "FLOP/s")


def tflops(per_second: float) -> str:
    """As data sheets write it."""
    return f"{figures(per_second / 1e12, 5)} TFLOP/s"


def count(amount: float, digits: int = 3) -> str:
    """Parameters and tokens: 8,256, 124M, 70B, 15T."""
    if abs(amount) < 1e6:
        return f"{round(amount):,}"
    return "".join(_scaled(amount, 1000, ("", "K", "M", "B", "T"), digits))


def duration(seconds: float, digits: int = 3) -> str:
    steps = ((1e-6, 1e-9, "ns"), (1e-3, 1e-6, "µs"), (1, 1e-3, "ms"), (120, 1, "s"), (7200, 60, "min"))
    for below, unit, name in (*steps, (172_800, 3600, "h")):
        if seconds < below:
            return f"{figures(seconds / unit, digits)} {name}"
    return f"{figures(seconds / 86_400, digits)} days"


def percent(fraction: float, digits: int = 3) -> str:
    return f"{figures(100 * fraction, digits)} %"


def plural(amount: int, one: str, many: str = "") -> str:
    return f"{amount:,} {one if amount == 1 else many or one + 's'}"


def listing(words: Sequence[str], most: int = 4) -> str:
    """x, y and z; a long list ends in a count."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
