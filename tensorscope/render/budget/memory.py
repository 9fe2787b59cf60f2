"""What each GPU must hold, against what it can."""

from rich.text import Text

from tensorscope.core.budget.plan import TrainingPlan, Verdict
from tensorscope.core.budget.recipe import OPTIMIZER_STATES, Recipe
from tensorscope.core.budget.run_cost import Budget
from tensorscope.core.gpus import CUDA_ALLOWANCE
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.core.text.units import binary_size, count, percent, size
from tensorscope.render.budget.parts import held_bar, part_label, ruler
from tensorscope.render.sheet import SheetEntry, answer
from tensorscope.render.styles import BAD, CAUTION, GOOD

VERDICTS = {
    Verdict.FITS: ("✓ Fits", GOOD),
    Verdict.TIGHT: ("⚠ Tight fit", CAUTION),
    Verdict.UNKNOWN: ("? State fits", CAUTION),
    Verdict.DOES_NOT_FIT: ("✗ Does not fit", BAD),
}
"""The words for each, and their style."""


def state_working(recipe: Recipe) -> str:
    """Where the optimizer's bytes for each parameter come from."""
    states = OPTIMIZER_STATES[recipe.optimizer]
    kept = [f"{recipe.sizes.master} master"] * bool(recipe.sizes.master)
    kept += [f"{states} × {recipe.sizes.state} {recipe.optimizer}"] * bool(states)
    return " + ".join(kept) or "sgd keeps nothing"


def fit_headline(budget: Budget) -> Text:
    plan, peak, verdict = budget.plan, budget.memory.peak, budget.verdict
    words, style = VERDICTS[verdict]
    need = f"{size(peak)} of each GPU's {size(plan.capacity)}"
    if verdict is Verdict.UNKNOWN:
        words = "? The weights and their state fit"
    elif verdict is Verdict.TIGHT:
        need += f", only {percent(1 - peak / plan.capacity, 2)} spare"
    elif verdict is Verdict.DOES_NOT_FIT:
        need = f"{size(peak)}{'' if plan.model else ' before activations'}, and each GPU has {size(plan.capacity)}"
    return Text.assemble((words, f"bold {style}"), f": {need}")


def capacity_ruler(plan: TrainingPlan, whole: int, width: int) -> Text:
    return ruler(f"one GPU: {size(plan.capacity)}", plan.capacity / whole, width)


def memory_picture(budget: Budget, width: int) -> list[Text]:
    """The bar of the peak, and under it the ruler of one GPU."""
    whole = max(budget.plan.capacity, budget.memory.peak)
    return [held_bar(budget.memory.at_peak, whole, width), capacity_ruler(budget.plan, whole, width)]


def largest_model(budget: Budget, rank: int, width: int) -> SheetEntry:
    plan, card = budget.plan, size(budget.plan.gpu.memory)
    split = sum(each for each, gpus in budget.state_bytes if gpus > 1)
    whole = sum(each for each, gpus in budget.state_bytes if gpus == 1)
    if not split:
        working = f"{card} ÷ {whole} B a parameter"
    elif not whole:
        working = f"{plan.gpus:,} × {card} ÷ {split} B a parameter"
    else:
        working = f"{card} ÷ ({whole} B + {split} B ÷ {plan.gpus:,} GPUs)"
    return answer(rank, "largest model", count(budget.max_parameters), f"{working}, no activations", width)


def memory_entries(budget: Budget, width: int) -> list[SheetEntry]:
    """The rows of the five kinds add up to the peak."""
    plan, memory = budget.plan, budget.memory
    peak = f"{binary_size(memory.peak)}: the most at once, during {memory.peak_during.in_words}"
    holds = f"{size(plan.gpu.usable)} on the card, less {size(CUDA_ALLOWANCE)} for CUDA itself"
    entries = [
        *_state(budget, width),
        *_activations(budget, width),
        answer(0, "= peak", size(memory.peak), peak, width),
    ]
    if budget.foreach_peak > memory.peak:
        entries.append(answer(0, "with foreach", size(budget.foreach_peak), "torch's default update, not fused", width))
    return [*entries, answer(0, "one GPU", size(plan.capacity), holds, width)]


def _state(budget: Budget, width: int) -> list[SheetEntry]:
    plan, memory = budget.plan, budget.memory
    recipe, shards, trained = plan.recipe, plan.shards, plan.trained_parameters

    def row(part: MemoryKind, parameters: str, each: int, gpus: int, why: str = "") -> SheetEntry:
        held, most = size(getattr(memory.at_peak, part)), size(getattr(memory, part))
        working = f"{parameters} × {each} B{why}" + (f" ÷ {gpus:,} GPUs" if gpus > 1 else "")
        working = working if held == most else f"so far, of {most} = {working}"
        return answer(0, part_label(part), held, working, width)

    weights = f"({count(plan.parameters)} frozen + {count(trained)})" if recipe.lora else count(trained)
    kept = " (kept, to accumulate)" if recipe.accumulate > 1 else " (kept, in DDP's buckets)" * shards.buckets
    return [
        row(MemoryKind.PARAMETERS, weights, recipe.sizes.stored, shards.parameters),
        row(
            MemoryKind.OPTIMIZER,
            count(trained),
            recipe.optimizer_bytes,
            shards.optimizer,
            f" ({state_working(recipe)})",
        ),
        row(MemoryKind.GRADIENTS, count(trained), recipe.sizes.stored, shards.gradients, kept),
    ]


def _activations(budget: Budget, width: int) -> list[SheetEntry]:
    plan, memory, label = budget.plan, budget.memory, part_label(MemoryKind.ACTIVATIONS)
    if plan.passes is None:
        rows = [answer(0, label, "unknown", "they need a preset, a config.json or a shape", width)]
    else:
        layers = [block for block in plan.passes.blocks if block.is_layer]
        depth, inside = sum(block.repeats for block in layers), sum(block.repeats * block.kept for block in layers)
        working = f"{depth} layers × {size(inside / depth)} + {size(plan.passes.kept - inside)} outside them"
        held, kept = size(memory.at_peak.activations), size(plan.passes.kept)
        rows = [answer(0, label, held, working if held == kept else f"forward keeps {kept} = {working}", width)]
    if not memory.at_peak.scratch:
        return rows
    why = "short-lived tensors"
    if memory.unsplit:
        why += f", with {size(memory.unsplit)} of gathered weights and whole gradients"
    elif memory.peak_during is Phase.UPDATE and plan.recipe.update == "foreach":
        why = f"the foreach update's copies, {plan.recipe.foreach_scratch_bytes} B a parameter"
    return [*rows, answer(0, part_label(MemoryKind.SCRATCH), size(memory.at_peak.scratch), why, width)]
