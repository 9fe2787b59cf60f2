"""From the napkin's 6ND and bytes a parameter to what was measured, one difference at a time."""

from collections.abc import Callable
from dataclasses import replace

from rich.text import Text

from tensorscope.core.budget.costs import Flops, StepMemory
from tensorscope.core.budget.models import Cruncher, Model
from tensorscope.core.text import units
from tensorscope.core.text.units import count, size
from tensorscope.render.budget.memory import state_working
from tensorscope.render.sheet import SheetEntry, answer, fit, line, paragraph
from tensorscope.render.styles import MUTED
from tensorscope.render.train.run import TrainRun

Term = tuple[str, int, str]
"""A label, a signed amount and its reason."""


def flop_terms(run: TrainRun, model: Model, flops: Flops) -> list[Term]:
    tokens, active = run.tokens, model.active_parameters
    terms = [("6ND", 6 * active * tokens, f"(2 forward + 4 backward) × {count(active)} × {tokens:,}")]
    if isinstance(model, Cruncher):
        terms.append(("first layer", -2 * tokens * model.dim**2, "its input is data, which needs no gradient"))
    else:
        idle = active - model.matmul_weights
        attention = 12 * model.layers * model.q_dim * run.job.recipe.seq * tokens
        terms += [
            ("no matmul", -6 * idle * tokens, f"{count(idle)} are looked up, or norms and biases"),
            ("attention", attention, "Q·K and scores·V use no parameter"),
        ]
    return [*terms, ("recomputed", flops.recomputed, "forward again, less each segment's last matmul")]


def memory_terms(run: TrainRun, memory: StepMemory) -> list[Term]:
    recipe, held = run.job.recipe, memory.at_peak
    if run.precision in ("float16", "bfloat16"):
        recipe = replace(recipe, precision="bf16")  # Its sizes are those of any 16-bit model.
    weight = recipe.sizes.weight
    each, state = 2 * weight + recipe.optimizer_bytes, memory.parameters + memory.gradients + memory.optimizer
    kept = "saved for backward" + (", with 16-bit weights" if recipe.sizes.autocast else "")
    return [
        (f"{each} B × N", each * run.parameters, f"{weight} weight + {weight} gradient + {state_working(recipe)}"),
        ("other state", state - each * run.parameters, "frozen or unused weights, or another dtype"),
        ("gradients", held.gradients - memory.gradients, "not made yet at the peak"),
        ("activations", held.activations, kept),
        ("other", held.scratch, f"short-lived results during {memory.peak_during.in_words}"),
    ]


def _sum(terms: list[Term], total: int, name: str, show: Callable[[int], str], width: int) -> list[SheetEntry]:
    (label, start, reason), *rest = terms
    rest.append(("unexplained", total - sum(amount for _, amount, _ in terms), "work that the formula does not know"))
    steps = [(f"{'+' if n > 0 else '−'} {what}", abs(n), why) for what, n, why in rest if n]
    last = (f"= {name}", total, f"{units.figures(total / start)} × the napkin's estimate, {label}")
    return [answer(0, what, show(n), why, width) for what, n, why in [(label, start, reason), *steps, last]]


def napkin_lines(run: TrainRun, width: int) -> list[Text]:
    known = run.report.measured or run.predicted
    if known is None:
        return []
    name = "measured" if run.report.measured else "predicted"
    if run.shape:
        flops = _sum(flop_terms(run, run.shape, known.flops), known.flops.total, name, units.flops, width)
    else:
        flops = [paragraph(0, "No FLOP formula applies to your own model, so that count stands alone.", width, MUTED)]
    peak = "measured peak" if run.report.measured else name
    return fit([*flops, line(0), *_sum(memory_terms(run, known.memory), known.memory.peak, peak, size, width)])
