"""What each GPU must hold, against what it can."""

from rich.text import Text

from tensorscope.core.accounting.budget import Budget
from tensorscope.core.accounting.fixes import Fix
from tensorscope.core.accounting.recipe import OPTIMIZER_STATES, Recipe
from tensorscope.core.accounting.stages import blocks_of
from tensorscope.core.units import binary_size, count, figures, size
from tensorscope.render.bars import stacked_bar, swatch
from tensorscope.render.sheet import Entry, answer, line, paragraph
from tensorscope.render.styles import BAD, GOOD, MUTED

PARTS = ("parameters", "optimizer", "gradients", "activations", "scratch")
"""In the order of `Held.parts`, which also gives each its fill."""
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


def part_label(part: str) -> Text:
    return swatch(PARTS.index(part)) + f" {part}"


def state_working(recipe: Recipe) -> str:
    """Where the optimizer's bytes for each parameter come from."""
    states = OPTIMIZER_STATES[recipe.optimizer]
    kept = [f"{recipe.sizes.master} master"] * bool(recipe.sizes.master)
    kept += [f"{states} × {recipe.sizes.state} {recipe.optimizer}"] * bool(states)
    return " + ".join(kept) or "sgd keeps nothing"


def memory_entries(budget: Budget, width: int) -> list[Entry]:
    plan, memory = budget.plan, budget.memory
    recipe, shards = plan.recipe, plan.shards

    def state(part: str, nbytes: int, each: int, gpus: int, why: str = "") -> Entry:
        working = f"{count(plan.parameters)} × {each} B{why}" + (f" ÷ {gpus:,} GPUs" if gpus > 1 else "")
        return answer(2, part_label(part), size(nbytes), working + _at_peak(budget, part), width)

    verdict = ("✓ Fits", f"bold {GOOD}") if budget.fits else ("✗ Does not fit", f"bold {BAD}")
    whole = max(plan.capacity, memory.peak)
    need = f"{size(memory.peak)} ({binary_size(memory.peak)})"
    largest = f"{size(plan.capacity)} ÷ {figures(float(budget.bytes_per_parameter))} B a parameter, no activations"
    return [
        line(0, verdict, f": {need} on each {size(plan.capacity)} GPU", "" if plan.model else ", before activations"),
        Entry(1, [stacked_bar(memory.at_peak.parts, whole, width), _ruler(plan.capacity, whole, width)]),
        state("parameters", memory.parameters, recipe.sizes.weight, shards.parameters),
        state("optimizer", memory.optimizer, recipe.optimizer_bytes, shards.optimizer, f" ({state_working(recipe)})"),
        state("gradients", memory.gradients, recipe.sizes.weight, shards.gradients),
        *_activations(budget, width),
        answer(5, "largest model", count(budget.max_parameters), largest, width),
        *_fixes(budget, width),
    ]


def _at_peak(budget: Budget, part: str) -> str:
    """The bar shows the peak, where a part may not be at its largest."""
    held = getattr(budget.memory.at_peak, part)
    return "" if held == getattr(budget.memory, part) else f"; {size(held)} at the peak"


def _ruler(capacity: int, whole: int, width: int) -> Text:
    """How much of the bar one GPU holds."""
    cells, label = max(1, round(width * capacity / whole)), f" one GPU: {size(capacity)} "
    if cells < len(label) + 4:
        return Text(("└" + "─" * (cells - 2) + "┘")[-cells:] + label)
    return Text("└" + label.center(cells - 2, "─") + "┘")


def _activations(budget: Budget, width: int) -> list[Entry]:
    plan, memory, label = budget.plan, budget.memory, part_label("activations")
    if plan.model is None or memory.activations is None:
        return [answer(2, label, "left out", "they need a preset or a config.json", width)]
    tokens = plan.recipe.tokens
    _, layer, _ = blocks = blocks_of(plan.model, plan.recipe)
    copies = sum(b.repeats * stage.weight_copy for b in blocks if b.checkpoint is None for stage in b.stages)
    each = layer.kept if layer.checkpoint else sum(stage.saved for stage in layer.stages)
    ends = memory.activations - copies - layer.repeats * each
    working = f"{tokens:,} tokens × ({layer.repeats} × {size(each / tokens)} + {size(ends / tokens)})"
    working += f" + {size(copies)} of bf16 weights" if copies else ""
    visible = memory.at_peak.scratch > max(memory.peak, plan.capacity) / width
    held = " + ".join(size(nbytes) for nbytes in memory.at_peak.parts)
    return [
        answer(2, label, size(memory.activations), working, width),
        answer(8, "", "", "batch × seq × (layers × what one keeps + the head and the loss)", width),
        answer(
            2 if visible else 5,
            part_label("scratch"),
            size(memory.at_peak.scratch),
            "short-lived tensors at the peak",
            width,
        ),
        answer(6, "peak", size(memory.peak), f"{held}, as held during {memory.peak_during}", width),
    ]


def _describe(fix: Fix) -> str:
    return " + ".join(_CHANGES.get(key, "{}").format(value) for key, value in fix.changes.items())


def _fixes(budget: Budget, width: int) -> list[Entry]:
    if budget.fits:
        return []
    if not budget.fixes:
        return [paragraph(1, "No setting here makes it fit: it needs tensor parallelism.", width)]
    entries = []
    for number, fix in enumerate(budget.fixes):
        lead = Text.assemble(("→ it fits with " if number == 0 else "       or with ", MUTED))
        rank = (1, 5, 7, 7)[number]
        entries.append(paragraph(rank, f"{_describe(fix)}: {size(fix.peak)}", width, GOOD, lead))
    return entries
