"""Where a long sum ends up in each format, and why it stalls."""

from collections.abc import Sequence
from fractions import Fraction

from rich.text import Text

from tensorscope.core.formats import RealFormat, codec
from tensorscope.core.formats.accumulate import Accumulation, Sum
from tensorscope.core.formats.stored import Stored
from tensorscope.core.formats.table import FLOAT32
from tensorscope.core.text.units import count
from tensorscope.render.bars import bar
from tensorscope.render.dtypes.facts import neighbours
from tensorscope.render.dtypes.numbers import fitted, rough, signed_percent
from tensorscope.render.dtypes.tables import Cell, columns, muted, row_label, styled
from tensorscope.render.plot import Axis, Series, plot
from tensorscope.render.styles import ACCENT, BAD, CAUTION, GOOD, MUTED

_MORAL = "This is why master weights and running sums are kept in float32."


def sum_title(task: Sum) -> str:
    start, step, total = (
        rough(codec.as_float(number), 7) for number in (task.start, task.step, task.exact_after(task.times))
    )
    kept = f" · every total is kept in {task.into.short}" if task.into else ""
    return f"{start} + {rough(float(task.times), 7)} × {step} should be {total}{kept}"


def sum_table(task: Sum, runs: Sequence[Accumulation], current: RealFormat | None, width: int) -> list[Text]:
    """A heading, and one line for each run."""
    exact = task.exact_after(task.times)
    bar_room = max(8, min(50, width - 66))
    rows: list[list[Cell]] = [
        [muted(title) for title in (" step in" if task.into else "", "total", "error", "progress", "")]
    ]
    for run in runs:
        finite = codec.is_finite(run.total)
        error = codec.as_float((Fraction(run.total) - exact) / abs(exact)) if finite and exact else None
        amount = "" if error is None else signed_percent(error, 3) if error else "0"
        style = BAD if not finite else CAUTION if run.stalled else GOOD
        progress = bar(run.additions / task.times, bar_room, style)
        rows.append(
            [row_label(run.fmt, current), fitted(run.total, 11), amount, progress, styled([(_ending(run), style)])]
        )
    return columns(rows, "<>><<", width, 2)


def sum_explanation(run: Accumulation) -> str:
    fmt, held = run.total_format, fitted(run.step, 12)
    name, total = fmt.short, rough(run.total, 7)
    if not codec.is_finite(run.step):
        return f"The step is more than {run.fmt.short} can hold, so the sum becomes {run.total}."
    if not codec.is_finite(run.total):
        return f"The sum leaves the values that {name} can hold, and becomes {run.total}."
    if not run.stalled and fmt is not run.fmt:
        return f"{run.fmt.short} holds the step as {held}. The total keeps counting, and is rounded only to {name}."
    if not run.stalled:
        return f"{name} keeps counting, and rounds after every addition. It holds the step as {held}."
    if run.step == 0:
        return f"The step underflows to 0 in {run.fmt.short}, so the total never moves in any format."
    if codec.overflows(fmt, Fraction(run.total) + Fraction(run.step)):
        return f"{total} is as far as {name} goes, and it saturates there."
    # Just below a power of two the gap is half as wide, and a sum that shrinks meets that one.
    towards = Fraction(run.total) + Fraction(run.step)
    gap = rough(2.0 ** codec.gap_power(fmt, towards))
    moral = _MORAL if fmt.bits < FLOAT32.bits else ""
    return f"At {total}, {name}'s values are {gap} apart, so adding {rough(run.step)} rounds back to {total}. {moral}"


def stall_picture(run: Accumulation, width: int) -> list[Text]:
    """The addition that no longer moves the total, on a number line."""
    if not run.stalled or not run.step:
        return []
    stored = Stored.from_number(run.total_format, Fraction(run.total) + Fraction(run.step))
    return [Text.assemble(" ", neighbours(stored, width - 2)), muted(" ┃ the true sum · ● where it is rounded to")]


def sum_chart(task: Sum, run: Accumulation, width: int, height: int) -> list[Text]:
    """Stops soon after a stall, which a longer axis would squeeze into the corner."""
    last = min(task.times, 4 * run.additions or task.times)
    additions = sorted({last * place // (2 * width) for place in range(2 * width + 1)})
    exact = [(float(done), codec.as_float(task.exact_after(done))) for done in (0, last)]
    series = [
        Series("exact", exact, marker="○", style=MUTED),
        Series(run.fmt.short, [(float(done), run.total_after(done)) for done in additions], marker="■", style=ACCENT),
    ]
    return plot(series, width, height, Axis("additions"), Axis("total", format=lambda value: rough(value, 6)))


def _ending(run: Accumulation) -> str:
    if not codec.is_finite(run.total):
        return f"{run.total} after {count(run.additions)}"
    if run.stalled and not run.additions:
        return "never moves"
    return f"stalls after {count(run.additions)}" if run.stalled else "keeps counting"
