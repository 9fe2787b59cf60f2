"""Add a step to a total many times, rounding after each addition as the hardware does."""

from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction

from tensorscope.core.errors import InputError
from tensorscope.core.formats import codec
from tensorscope.core.formats.blocks import find_any_format
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.parse import parse_real
from tensorscope.core.formats.table import FLOATS, FloatFormat
from tensorscope.core.text.names import clip
from tensorscope.core.text.quantities import parse_count

MOST_ADDITIONS = 10**18
SUMMING_FORMATS = tuple(fmt for fmt in FLOATS if fmt.has_zero)


@dataclass(frozen=True)
class Sum:
    start: Fraction
    step: Fraction
    times: int
    into: FloatFormat | None = None
    """The format of the total, if that is not the step's."""

    @classmethod
    def parse(cls, start: str, step: str, times: str, into: str = "") -> "Sum":
        return cls(_finite(start, "start"), _finite(step, "step"), _times(times), _total_format(into))

    def exact_after(self, additions: int) -> Fraction:
        return self.start + additions * self.step


@dataclass(frozen=True)
class Accumulation:
    """How a sum goes in one format. The step is rounded to the format first, as a tensor of that dtype holds it."""

    fmt: FloatFormat
    total_format: FloatFormat
    step: float
    marks: tuple[tuple[int, float], ...]
    """Additions and the total after them. Between two marks, the total moves evenly."""
    stalled: bool

    @property
    def total(self) -> float:
        return self.marks[-1][1]

    @property
    def additions(self) -> int:
        """How many were made before the total stalled or stopped being a number."""
        return self.marks[-1][0]

    def total_after(self, additions: int) -> float:
        place = bisect_right(self.marks, additions, key=lambda mark: mark[0])
        done, total = self.marks[place - 1]
        if place == len(self.marks) or done == additions:
            return total
        later, then = self.marks[place]
        return float(Fraction(total) + (Fraction(then) - Fraction(total)) * (additions - done) / (later - done))


def accumulate(fmt: FloatFormat, task: Sum) -> Accumulation:
    """Exact for any count, in a few steps for each power of two that the total passes."""
    into = task.into or fmt
    step, total = codec.nearest(fmt, task.step), codec.nearest(into, task.start)
    done, marks = 0, [(0, total)]
    while done < task.times and codec.is_finite(total):
        after = codec.nearest(into, Fraction(total) + Fraction(step)) if codec.is_finite(step) else step
        if after == total:
            return Accumulation(fmt, into, step, tuple(marks), stalled=task.step != 0)
        done, total = done + 1, after
        marks.append((done, total))
        if leap := min(task.times - done, _even_steps_ahead(into, marks[-3:])):
            done, total = done + leap, float(Fraction(total) + leap * Fraction(total - marks[-2][1]))
            marks.append((done, total))
    return Accumulation(fmt, into, step, tuple(marks), stalled=False)


def _even_steps_ahead(fmt: FloatFormat, marks: list[tuple[int, float]]) -> int:
    """Between two powers of two, ties to even settle within one addition; all later ones move the total alike."""
    totals = [total for _, total in marks]
    if len(totals) < 3 or not all(total and codec.is_finite(total) for total in totals):
        return 0
    if len({(total > 0, codec.binade(total)) for total in totals}) > 1:
        return 0
    before, now = abs(Fraction(totals[1])), abs(Fraction(totals[2]))
    floor = Fraction(2) ** codec.binade(now)
    edge = min(2 * floor, Fraction(limits_of(fmt).max)) if now > before else floor
    return max(0, (edge - now) // (now - before) - 1)


def _times(text: str) -> int:
    if (count := parse_count(text, "times")) > MOST_ADDITIONS:
        raise InputError(f"times: {clip(text)!r} is more than the limit of 1e18")
    return count


def _total_format(name: str) -> FloatFormat | None:
    if not name.strip():
        return None
    fmt = find_any_format(name)
    if not isinstance(fmt, FloatFormat) or fmt not in SUMMING_FORMATS:
        raise InputError(f"into: a total cannot be kept in {fmt.name}; choose a float such as float32")
    return fmt


def _finite(text: str, what: str) -> Fraction:
    try:
        number = parse_real(text)
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    if not codec.is_finite(codec.as_float(number)):
        raise InputError(f"{what}: {clip(text)!r} is not a finite float64")
    return Fraction(number)
