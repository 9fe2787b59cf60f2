"""Why the installed torch stores something other than the format's own answer."""

from typing import NamedTuple

from tensorscope.core.formats import codec
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.stored import Outcome, Stored
from tensorscope.core.formats.table import FLOAT32, IntFormat


class Why(NamedTuple):
    brief: str
    clause: str


def same(first: codec.Number, second: codec.Number) -> bool:
    return first == second or (codec.is_nan(first) and codec.is_nan(second))


def why_torch_differs(stored: Stored, by_torch: float) -> Why | None:
    """None when they agree. A cause is named only if it gives torch's answer or is the only one possible."""
    if same(stored.value, by_torch):
        return None
    fmt, as_python = stored.fmt, codec.as_float(stored.wanted)
    if same(Stored.from_number(fmt, as_python).value, by_torch):
        return Why("via float64", "Python rounds it to float64 first")
    if isinstance(fmt, IntFormat):
        return Why("undefined", "this cast is undefined and varies by CPU")
    if stored.outcome is Outcome.NO_SIGN:
        return Why("drops sign", "it drops the sign")
    if stored.outcome is Outcome.NO_ZERO:
        return Why("smallest", "it takes the smallest value for zero")
    if stored.outcome is Outcome.OVERFLOW and abs(by_torch) == limits_of(fmt).max:
        return Why("saturates", "it saturates at the largest value")
    if same(codec.nearest(fmt, codec.nearest(FLOAT32, as_python)), by_torch):
        return Why("rounds twice", "it rounds twice, through float32")
    if abs(as_python) < 2.0 ** codec.lowest_power(FLOAT32):
        return Why("via float32", "it goes through float32's subnormals")
    return Why("differs", "its cast follows another rule")
