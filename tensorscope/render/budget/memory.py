"""What each GPU must hold, against what it can."""

from rich.text import Text

from tensorscope.core.budget.fixes import PlanChange
from tensorscope.core.budget.plan import TrainingPlan
from tensorscope.core.budget.recipe import OPTIMIZER_STATES, Recipe
from tensorscope.core.budget.run_cost import Budget
from tensorscope.core.budget.stages import blocks_of
from tensorscope.core.kinds import MemoryKind
from tensorscope.core.text.units import binary_size, count, figures, percent, size
from tensorscope.render.budget.parts import held_bar, part_label, ruler
from tensorscope.render.sheet import SheetEntry, answer, fit, line, paragraph
from tensorscope.render.styles import BAD, CAUTION, GOOD, MUTED

_CHANGES = {
    "zero": "ZeRO {}",
    "precision": "{} precision",
    "gpus": "{:,} GPUs",
    "gpu": "the {}",
    "attention": "{} attention",
    "checkpointing": "checkpointing",
    "batch": "batch {:,}",
    "seq": "seq {:,}",
}


def state_working(recipe: Recipe) -> str:
    """Where the optimizer's bytes for each parameter come from."""
    states = OPTIMIZER_STATES[recipe.optimizer]
    kept = [f"{recipe.sizes.master} master"] * bool(recipe.sizes.master)
    kept += [f"{states} × {recipe.sizes.state} {recipe.optimizer}"] * bool(states)
    return " + ".join(kept) or "sgd keeps nothing"


def verdict(plan: TrainingPlan, peak: int) -> tuple[str, str]:
    """The words, and their style."""
    if peak > plan.capacity:
        return "✗ Does not fit", BAD
    return ("✓ Fits", GOOD) if plan.has_headroom(peak) else ("⚠ Tight fit", CAUTION)


def capacity_ruler(plan: TrainingPlan, whole: int, width: int) -> Text:
    return ruler(f"one GPU: {size(plan.capacity)}", plan.capacity / whole, width)


def memory_entries(budget: Budget, width: int) -> list[SheetEntry]:
    plan, memory = budget.plan, budget.memory
    words, style = verdict(plan, memory.peak)
    need = f": {size(memory.peak)} ({binary_size(memory.peak)}) on each {size(plan.capacity)} GPU"
    if not plan.model:
        need += ", before activations"
    elif budget.tight:
        need += f", only {percent(1 - memory.peak / plan.capacity, 2)} spare"
    whole = max(plan.capacity, memory.peak)
    picture = [held_bar(memory.at_peak, whole, width), capacity_ruler(plan, whole, width)]
    rows, asides = _activations(budget, width)
    largest = f"{size(plan.capacity)} ÷ {figures(float(budget.bytes_per_parameter))} B a parameter, no activations"
    return [
        line(0, (words, f"bold {style}"), need),
        # One entry, since the bar needs its whole legend, and the rows must add up to the headline.
        SheetEntry(1, [*picture, *fit([*_state(budget, width), *rows])]),
        *asides,
        answer(5, "largest model", count(budget.max_parameters), largest, width),
        *_fixes(budget, width),
    ]


def _state(budget: Budget, width: int) -> list[SheetEntry]:
    plan, memory = budget.plan, budget.memory
    recipe, shards = plan.recipe, plan.shards

    def row(part: str, each: int, gpus: int, why: str = "") -> SheetEntry:
        held, most = size(getattr(memory.at_peak, part)), size(getattr(memory, part))
        working = f"{count(plan.parameters)} × {each} B{why}" + (f" ÷ {gpus:,} GPUs" if gpus > 1 else "")
        return answer(
            0,
            part_label(MemoryKind(part)),
            held,
            working if held == most else f"at the peak, of {most} = {working}",
            width,
        )

    return [
        row("parameters", recipe.sizes.weight, shards.parameters),
        row("optimizer", recipe.optimizer_bytes, shards.optimizer, f" ({state_working(recipe)})"),
        row("gradients", recipe.sizes.weight, shards.gradients),
    ]


def _activations(budget: Budget, width: int) -> tuple[list[SheetEntry], list[SheetEntry]]:
    """The remaining rows of the peak, and what may be said after them."""
    plan, memory, label = budget.plan, budget.memory, part_label(MemoryKind.ACTIVATIONS)
    if plan.model is None or memory.activations is None:
        return [answer(0, label, "left out", "they need a preset or a config.json", width)], []
    tokens = plan.recipe.tokens
    _, layer, _ = blocks = blocks_of(plan.model, plan.recipe)
    copies = sum(b.repeats * stage.weight_copy for b in blocks if b.checkpoint is None for stage in b.stages)
    each = layer.kept if layer.checkpoint else sum(stage.saved for stage in layer.stages)
    ends = memory.activations - copies - layer.repeats * each
    working = f"{tokens:,} tokens × ({layer.repeats} × {size(each / tokens)} + {size(ends / tokens)})"
    working += f" + {size(copies)} of bf16 weights" if copies else ""
    held, kept = size(memory.at_peak.activations), size(memory.activations)
    rows = [
        answer(0, label, held, working if held == kept else f"at the peak; forward keeps {kept}", width),
        answer(
            0, part_label(MemoryKind.SCRATCH), size(memory.at_peak.scratch), "short-lived tensors at the peak", width
        ),
    ]
    return rows, [
        answer(
            6,
            "= peak",
            size(memory.peak),
            f"the most that is held at once, during {memory.peak_during.in_words}",
            width,
        ),
        *[answer(6, "forward keeps", kept, working, width)] * (held != kept),
        answer(8, "", "", "forward keeps batch × seq × (layers × what one keeps + the head and the loss)", width),
    ]


def _describe(fix: PlanChange) -> str:
    return " + ".join(_CHANGES.get(key, "{}").format(value) for key, value in fix.changes.items())


def _fixes(budget: Budget, width: int) -> list[SheetEntry]:
    if budget.fits and not budget.tight:
        return []
    if not budget.fixes:
        return [paragraph(0, "No setting here leaves enough room: it needs tensor parallelism.", width)]
    first = "→ more room with " if budget.tight else "→ it fits with "
    leads = [Text.assemble((lead.rjust(len(first)), MUTED)) for lead in (first, "or with ")]
    return [
        paragraph((0, 5, 7, 7)[number], f"{_describe(fix)}: {size(fix.peak)}", width, GOOD, leads[number > 0])
        for number, fix in enumerate(budget.fixes)
    ]
