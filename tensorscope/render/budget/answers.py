"""The two answers, time and fit, without their working."""

from rich.text import Text

from tensorscope.core.budget.fixes import PlanChange
from tensorscope.core.budget.plan import HEADROOM, Verdict
from tensorscope.core.budget.run_cost import Budget
from tensorscope.core.kinds import MemoryKind
from tensorscope.core.text.units import count, percent, plural, size
from tensorscope.render.budget.memory import fit_headline, largest_model, memory_picture
from tensorscope.render.budget.model import method
from tensorscope.render.budget.parts import PARTS, part_label
from tensorscope.render.budget.time import time_headline
from tensorscope.render.sheet import SheetEntry, answer, line, paragraph, unbroken
from tensorscope.render.styles import CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.text import wrapped

_INDENT = " " * len("Time  ")
_CHANGES = {
    "update": "a fused update",
    "attention": "{} attention",
    "zero": "ZeRO {}",
    "checkpointing": "checkpointing",
    "loss": "a chunked loss",
    "batch": "batch {:,}",
    "accumulate": "accumulate {:,}",
    "gpus": "{:,} GPUs",
    "lora": "LoRA {}",
    "gpu": "the {}",
    "precision": "{} precision",
    "seq": "seq {:,}",
}


def answer_entries(budget: Budget, width: int, bar_rows: int = 1, hint: str = "") -> list[SheetEntry]:
    bar, ruler = memory_picture(budget, width)
    notes = [paragraph(1, note, width, CAUTION, Text("⚠ ", CAUTION)) for note in budget.notes]
    return [
        _led("Time", time_headline(budget), width),
        paragraph(3, _the_run(budget), width, MUTED, _INDENT),
        line(7),
        _led("Fit", fit_headline(budget), width),
        *(paragraph(0, text, width, CAUTION, _INDENT) for text in _cautions(budget)),
        SheetEntry(1, [*[bar] * bar_rows, ruler, *_legend(budget, width)]),
        line(8),
        *_fixes(budget, width),
        *_largest_batch(budget, width),
        largest_model(budget, 5, width),
        line(9),
        *notes,
        paragraph(2, f"{method(budget.plan)} {hint}", width, MUTED),
    ]


def _led(word: str, headline: Text, width: int) -> SheetEntry:
    first, *rest = wrapped(headline, width, len(_INDENT))
    return SheetEntry(0, [Text.assemble((word, STRONG), first[len(word) :]), *rest])


def _the_run(budget: Budget) -> str:
    plan = budget.plan
    trained = f" + {count(plan.trained_parameters)} for LoRA" if plan.recipe.lora else ""
    active = f" ({count(plan.active_parameters)} active)" * (plan.active_parameters < plan.parameters)
    rate = f"{percent(budget.best.mfu)} of peak speed"
    return f"{count(plan.tokens)} tokens, {count(plan.parameters)} parameters{active}{trained}, at {rate}"


def _cautions(budget: Budget) -> list[str]:
    cautions = []
    if budget.verdict is Verdict.UNKNOWN:
        cautions.append("The activations are unknown, and may be far larger. Give a preset, a config.json or a shape.")
    if budget.needs_fused_update:
        cautions.append(f"That is with a fused update. torch's default, foreach, needs {size(budget.foreach_peak)}.")
    return cautions


def _legend(budget: Budget, width: int) -> list[Text]:
    lines: list[Text] = []
    for part, nbytes in zip(PARTS, budget.memory.at_peak.parts, strict=True):
        if nbytes:
            meaning = " (short-lived)" if part is MemoryKind.SCRATCH else ""
            item = Text.assemble(part_label(part), " ", (size(nbytes), STRONG), (meaning, MUTED))
            if lines and len(lines[-1]) + len(item) + 3 <= width:
                lines[-1] += Text("   ") + item
            else:
                lines.append(item)
    return lines


def _largest_batch(budget: Budget, width: int) -> list[SheetEntry]:
    if not budget.largest_batch:
        return []
    spare = f"{percent(HEADROOM)} spare"
    if budget.roomy_batch == budget.largest_batch:
        room = f"with {spare}"
    else:
        room = f"tightly; {budget.roomy_batch:,} leaves {spare}" if budget.roomy_batch else "tightly"
    working = f"× {plural(budget.plan.recipe.seq, 'token')}, {room}"
    return [answer(4, "largest batch", f"{budget.largest_batch:,}", working, width)]


def _describe(fix: PlanChange) -> str:
    return " + ".join(unbroken(_CHANGES.get(key, "{}").format(value)) for key, value in fix.changes.items())


def _fixes(budget: Budget, width: int) -> list[SheetEntry]:
    if budget.plan.has_headroom(budget.memory.peak):
        return []
    if not budget.fixes:
        return [paragraph(0, "No setting here leaves enough room: it needs tensor or expert parallelism.", width)]
    first = "→ more room with " if budget.fits else "→ it fits with " if budget.plan.model else "→ these fit with "
    leads = [Text.assemble((lead.rjust(len(first)), MUTED)) for lead in (first, "or with ")]
    return [
        paragraph((0, 3, 4, 6)[number], f"{_describe(fix)}: {size(fix.peak)}", width, GOOD, leads[number > 0])
        for number, fix in enumerate(budget.fixes)
    ]
