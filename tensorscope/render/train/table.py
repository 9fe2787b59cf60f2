"""Predicted beside measured."""

import math

from rich.text import Text

from tensorscope.core.budget.models import Cruncher, Transformer
from tensorscope.core.kinds import MemoryKind
from tensorscope.core.text import units
from tensorscope.core.text.units import figures, size
from tensorscope.render.sheet import SheetEntry, line, paragraph
from tensorscope.render.styles import BAD, CAUTION, GOOD, KEY, MUTED, STRONG
from tensorscope.render.text import dotted, plain
from tensorscope.render.trace.chart import kind_label
from tensorscope.render.trace.compute import mfu_text
from tensorscope.render.train.run import TrainRun

_LABEL, _COLUMN, _GAP = 14, 12, 8
_CLOSE = 0.05
_NAPKIN = {"forward": "2", "backward": "4", "total": "6"}


def headline(run: TrainRun, width: int) -> Text:
    precision = run.precision + " precision" * (run.precision in ("amp", "master"))
    if run.precision == "fp32" and not (run.shape or run.report.weight_dtypes):
        precision = "its own dtypes"

    def with_unit(unit: str) -> Text:
        sizes = [f"N = {run.parameters:,}{unit}", f"D = {run.tokens:,} {run.unit}"] * bool(run.parameters)
        return dotted([plain(run.job.title, KEY), precision, "fake" * run.job.fake, *sizes])

    whole = with_unit(" parameters")
    return whole if whole.cell_len <= width else with_unit("")


def words_explained(run: TrainRun, in_form: bool = False) -> Text:
    """Those that a newcomer cannot know. The form always has the word "fake", and the headline only for a fake run."""
    cruncher = "cruncher: a stack of square matrices" * isinstance(run.shape, Cruncher)
    return Text.assemble(dotted([cruncher, "fake: tensors without data" * (run.job.fake or in_form)]), style=MUTED)


def _agreement(predicted: int | None, measured: int | None) -> tuple[str, str]:
    if predicted is None or measured is None:
        return "", ""
    if predicted == measured:
        return "exact", GOOD
    off = predicted / measured - 1 if measured else math.inf
    return "≈ 0 %" if abs(off) < 5e-4 else f"{100 * off:+.1f} %", GOOD if abs(off) <= _CLOSE else CAUTION


def _row(run: TrainRun, label: str | Text, predicted: str, measured: str, gap: tuple[str, str], note: str) -> Text:
    row = Text.assemble(label, " " * (_LABEL - len(label)))
    if run.predicted:
        row.append(predicted.rjust(_COLUMN))
    row.append(measured.rjust(_COLUMN + 1), STRONG)
    if run.predicted:
        row.append(gap[0].rjust(_GAP), gap[1])
    return row.append("  " + note, MUTED)


def _flops(run: TrainRun) -> list[SheetEntry]:
    sides = [side.flops if side else None for side in (run.predicted, run.report.measured)]
    known = sides[1] or sides[0]
    active = run.shape.active_parameters if run.shape else run.parameters

    def times(part: str) -> str:
        return figures(getattr(known, part) / (active * run.tokens)) if known and active * run.tokens else ""

    parts = ["forward", "backward", *["recomputed"] * bool(known and known.recomputed)]
    entries = []
    for part in (*parts, "total"):
        predicted, measured = (getattr(side, part) if side else None for side in sides)
        note = f"{times(part)} × {'N' if active == run.parameters else 'active N'}D" if run.shape else ""
        if part == "total" and run.shape:
            note = f"{' + '.join(map(times, parts))} = {times(part)}"
        if run.shape and part in _NAPKIN and times(part) != _NAPKIN[part] and not (part == "total" and parts[2:]):
            note += f" (not {_NAPKIN[part]})"
        expected, found = ("–" if amount is None else units.flops(amount) for amount in (predicted, measured))
        row = _row(run, "one step" if part == "total" else part, expected, found, _agreement(predicted, measured), note)
        entries.append(SheetEntry(1 if part == "total" else 3, [row]))
    return entries


def _memory(run: TrainRun, earlier: TrainRun | None) -> list[SheetEntry]:
    sides = [side.memory if side else None for side in (run.predicted, run.report.measured)]
    known = sides[1] or sides[0]
    entries = []
    for part in ("parameters", "optimizer", "gradients", "activations", "peak"):
        predicted, measured = (getattr(side, part) if side else None for side in sides)
        if known is None:
            note = ""
        elif part == "peak":
            note = f"during {known.peak_during.in_words}"
            if earlier and earlier.report.measured and earlier.report.measured.memory.peak != known.peak:
                note = f"was {size(earlier.report.measured.memory.peak)}"
        elif part == "activations":
            note = f"{size(getattr(known, part) / max(1, run.tokens))} a {run.unit[:-1]}"
        else:
            note = f"{figures(getattr(known, part) / max(1, run.parameters))} B a parameter"
        label = part if part == "peak" else kind_label(MemoryKind(part))
        expected, found = ("–" if amount is None else size(amount) for amount in (predicted, measured))
        row = _row(run, label, expected, found, _agreement(predicted, measured), note)
        entries.append(SheetEntry({"peak": 1, "activations": 2}.get(part, 4), [row]))
    return entries


def _speed(run: TrainRun, width: int) -> list[SheetEntry]:
    speed = run.report.speed
    if speed is None:
        return []
    pace = [f"{figures(run.tokens / speed.seconds)} {run.unit}/s", units.flop_rate(speed.flop_per_s)]
    took = plain(f"{units.duration(speed.seconds)} on {run.report.device}", STRONG)
    entries = [line(3, "step time".ljust(_LABEL), dotted([took, *pace]))]
    if mfu := mfu_text(speed):
        # An MFU over 100 % is never shown without its explanation.
        why = paragraph(0, speed.over_peak, width, CAUTION, " " * _LABEL).lines if speed.over_peak else ()
        entries.append(SheetEntry(5, [Text("MFU".ljust(_LABEL)) + mfu, *why]))
    return entries


def loss_summary(run: TrainRun) -> Text:
    losses, diverged = run.report.losses, run.report.diverged_at
    path = f"{figures(losses[0])} → {figures(losses[-1])}"
    if diverged:
        return Text.assemble((f"✗ diverged at step {diverged:,}", f"bold {BAD}"), f": {path}")
    return Text.assemble((path, STRONG), f" in {units.plural(len(losses), 'step')}")


def table_entries(run: TrainRun, earlier: TrainRun | None, width: int) -> list[SheetEntry]:
    heading = _row(run, "", "predicted", "measured", ("off by", ""), "")
    entries = [line(0, headline(run, width)), line(1, (heading.plain, MUTED)), *_flops(run), *_memory(run, earlier)]
    # Budget shows these models too, often split over many GPUs.
    if isinstance(run.shape, Transformer):
        entries.append(
            paragraph(1, "All on one device, with nothing split: ZeRO is not applied.", width, lead=" " * _LABEL)
        )
    entries += _speed(run, width)
    if run.report.losses:
        entries.append(line(0 if run.report.diverged_at else 3, "loss".ljust(_LABEL), loss_summary(run)))
    notes = list(run.report.notes)
    if run.report.measured and (names := run.report.measured.uncounted):
        notes.append(f"No FLOP formula for {units.listing(names)}, so the counts are too low.")
    return [*entries, *(paragraph(2, note, width, CAUTION, "⚠ ") for note in notes)]
