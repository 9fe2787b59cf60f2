"""A step as lines: what it did and cost, the operations inside it, and why it failed or copied."""

from collections.abc import Sequence
from pathlib import PurePath

from rich.text import Text

from tensorscope.core.gpus import REFERENCE
from tensorscope.core.kinds import Effect
from tensorscope.core.step_cost import Limit
from tensorscope.core.steps.script import opened_path
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.protocol.hints import Hint
from tensorscope.protocol.tensor import Fix, Stage, Step, StepError, TensorFacts
from tensorscope.render.code import code_line
from tensorscope.render.styles import ACCENT, BAD, CAUTION, GOOD, KEY, MUTED, STRONG
from tensorscope.render.tensor import graph
from tensorscope.render.text import dotted, plain, printable, spread, wrapped

INDENT = 5
_EFFECT_STYLES: dict[Effect, str] = {
    Effect.SAME: GOOD,
    Effect.VIEW: GOOD,
    Effect.COPY: f"{STRONG} {CAUTION}",
    Effect.NEW: ACCENT,
    Effect.IN_PLACE: "magenta",
    Effect.ERROR: f"{STRONG} {BAD}",
    Effect.NONE: MUTED,
}
_BRIEF_OUTPUT_LINES = 3
_LONGEST_CHAIN = 8
_LONGEST_MESSAGE = 2000


def _effect(effect: Effect | None, nbytes: int) -> Text:
    """Two aligned columns. A copy is in capitals, so that it stands out without colour."""
    word = "" if effect in (None, Effect.NONE) else "COPY" if effect is Effect.COPY else str(effect)
    cost = units.size(nbytes) if nbytes else "free" if effect in (Effect.SAME, Effect.VIEW) else ""
    return Text.assemble(
        (word.ljust(8), _EFFECT_STYLES[effect or Effect.NONE]), (cost.rjust(8), "" if nbytes else MUTED)
    )


def headline(code: str, number: int, right: Text, width: int, selected: bool = False, value: str = "") -> Text:
    first, _, rest = code.partition("\n")
    path = opened_path(code)
    words = plain(f"open {PurePath(path).name}") if path else code_line(first).append(" …" * bool(rest), MUTED)
    left = Text.assemble(("▸" if selected else " ", KEY), (f"{number:>2}  ", KEY if selected else MUTED), words)
    if value:
        # The code gives way to its value.
        told = plain(f"  = {value}", f"{STRONG} {GOOD}")
        right = right if right.plain.strip() else Text()
        left.truncate(max(width - right.cell_len - told.cell_len - 2, 12), overflow="ellipsis")
        left.append_text(told)
    return spread(left, right, width - 1)


def step_line(step: Step, number: int, width: int, selected: bool = False) -> Text:
    effect = Effect.NEW if step.effect is Effect.NONE and step.allocated else step.effect
    return headline(
        step.code, number, _effect(effect, 0 if step.error else step.allocated), width, selected, step.value
    )


def one_line(step: Step, number: int, width: int, selected: bool = False) -> Text:
    """What the step printed takes the place of its effect."""
    printed = plain(clip("→ " + " ".join(step.output[:width].split()), width // 2))
    return headline(step.code, number, printed, width, selected)


def brief(step: Step, number: int, width: int) -> list[Text]:
    """A step that is not selected."""
    only_answers = step.output and step.effect is Effect.NONE and not (step.hints or _cautions(step))
    if only_answers and "\n" not in step.output and len(step.output) + 2 <= width // 2:
        return [one_line(step, number, width)]
    output = step.output.split("\n") if step.output else []
    lines = [plain(line[:width]) for line in output[:_BRIEF_OUTPUT_LINES]]
    if output[_BRIEF_OUTPUT_LINES:]:
        lines[-1] = Text(f"… {len(output) - _BRIEF_OUTPUT_LINES + 1:,} more lines", MUTED)
    if step.error:
        lines.append(plain(f"{step.error.type}: {step.error.message[:width]}".split("\n")[0], BAD))
    lines += [*map(_hint, step.hints), *_cautions(step)]
    return [step_line(step, number, width), *(Text.assemble(" " * INDENT, line) for line in lines)]


def details(step: Step, width: int, terse: bool = False) -> list[Text]:
    """Everything but the table of stages. `terse` keeps torch's message to one line if we explain it."""
    paragraphs = [plain(step.output)] if step.output else []
    if step.error:
        paragraphs += _error(step.error, width - INDENT - 1 if terse and step.error.explanation else _LONGEST_MESSAGE)
    else:
        paragraphs += [plain(why) for why in dict.fromkeys(stage.why for stage in step.stages) if why][:3]
    paragraphs += map(_fix, step.fixes)
    changed = [*step.changed, *step.nested_changed]
    hidden = step.copied and step.effect not in (Effect.COPY, Effect.ERROR)
    totals = dotted(
        [
            _cost(step, width - INDENT - 1),
            plain(f"no FLOP formula for {units.listing(step.uncounted)}" if step.uncounted else "", MUTED),
            Text(f"{units.size(step.copied)} copied on the way" if hidden else "", CAUTION),
            plain(f"changed {units.listing(changed, 6)}" if changed else "", "magenta"),
        ]
    )
    # The end may be cut off, and a hint matters more than the cost.
    paragraphs += [*map(_hint, step.hints), *graph.step_sentences(step)]
    paragraphs += [totals] * bool(totals)
    paragraphs += _cautions(step)
    return [line for paragraph in paragraphs for line in wrapped(paragraph, width - 1, INDENT)]


def _cost(step: Step, width: int) -> Text:
    """Only for a step that computed or copied something: making a tensor from nothing is not worth a line."""
    verdict, has_inputs = step.verdict, any(stage.effect is None for stage in step.stages)
    if not step.flops and not (step.moved and has_inputs and not step.error):
        return Text()
    moved = f"{units.size(step.moved)} moved"
    told = Text(moved)
    if step.flops:
        intensity = f": {units.figures(step.flops / step.moved, 2)} a byte" if step.moved else ""
        told = Text(f"{units.flops(step.flops)} on {moved}{intensity}")
    if verdict:
        limit = ("memory", CAUTION) if verdict.limit is Limit.MEMORY else ("arithmetic", GOOD)
        told.append(f", so an {REFERENCE.name.split()[0]} waits for ").append(*limit)
    if 0 < len(told) - width <= len(" moved"):
        end = told.plain.index(moved) + len(moved)
        return told[: end - len(" moved")] + told[end:]
    return told


def _cautions(step: Step) -> list[Text]:
    return [plain(f"⚠ {told}", CAUTION) for told in (*step.notices, *(warning.message for warning in step.warnings))]


def _hint(hint: Hint) -> Text:
    where = plain(f" At: {hint.where}" if hint.where else "", MUTED)
    return Text.assemble(("⚠ hint: ", f"{STRONG} {CAUTION}"), plain(hint.message, CAUTION), where)


def _error(error: StepError, longest: int) -> list[Text]:
    told = [plain(clip(f"{error.type}: {error.message}".removesuffix(": "), longest), BAD)]
    told += [plain(error.where, MUTED), plain(error.explanation)]
    told += map(_fix if error.blocking_dims else _fix_without_cost, error.fixes)
    return [text for text in told if text]


def _fix(fix: Fix) -> Text:
    cost = (f"copies {units.size(fix.bytes)}", CAUTION) if fix.bytes else ("is free", GOOD)
    return Text.assemble(("→ ", MUTED), code_line(fix.code), " ", cost, (f", {fix.note}" if fix.note else "", MUTED))


def _fix_without_cost(fix: Fix) -> Text:
    return Text.assemble(("→ ", MUTED), code_line(fix.code), (f"  {fix.note}" if fix.note else "", MUTED))


def code_lines(step: Step) -> list[Text]:
    return [Text.assemble(" " * INDENT, code_line(line)) for line in step.code.split("\n")[1:]]


def worth_opening(step: Step) -> bool:
    """Whether the stages have something to show: a copy, a product or axis names."""
    ops = [stage for stage in step.stages if stage.effect]
    return (
        not (step.error or step.backward)
        and len(ops) > 1
        and any(op.effect is Effect.COPY or op.flops or op.tensor.axes for op in ops)
    )


def chain(step: Step) -> list[Text]:
    """The stages on one line, when a copy is among several."""
    ops = [stage for stage in step.stages if stage.effect]
    if (
        step.error
        or step.backward
        or not 2 <= len(ops) <= _LONGEST_CHAIN
        or not any(stage.effect is Effect.COPY for stage in ops)
    ):
        return []
    words = [
        plain(f"{op.name} (COPY {units.size(op.nbytes)})", CAUTION)
        if op.effect is Effect.COPY
        else plain(op.name, MUTED)
        for op in ops
    ]
    return [Text.assemble(" " * INDENT, Text(" → ", MUTED).join(words))]


def stage_table(step: Step, width: int, selected: int | None = None) -> list[Text]:
    """A heading, then one line a stage."""
    if not step.stages:
        return []
    rows = next((rows for rows in _table_forms(step) if _table_width(rows) <= width), None) or _table_forms(step)[-1]
    widths = _widths(rows)
    lines = []
    for number, row in enumerate(rows, start=-1):
        here = number == selected
        styles = (KEY if here else "", "magenta", "cyan", "", "") if number >= 0 else (MUTED,) * len(row)
        words = [(word.ljust(room + 2), style) for word, room, style in zip(row, widths, styles, strict=True) if room]
        left = Text.assemble((" " * (INDENT - 1) + ("▸" if here else " "), KEY), *words)
        stage = step.stages[number] if number >= 0 else None
        right = _effect(stage.effect if stage else None, stage.nbytes if stage else 0)
        if stage and stage.flops and len(left) + len(work := units.flops(stage.flops)) + len(right) + 2 <= width:
            left.append(work)
        left.rstrip()
        lines.append(spread(left, right, width - 1))
    if step.stages_left_out:
        lines.append(Text(f"{' ' * INDENT}… and at least {step.stages_left_out:,} more operations", MUTED))
    return lines


def _table_forms(step: Step) -> list[list[tuple[str, ...]]]:
    """From the roomiest to the tightest. The shapes and the strides are never cut."""
    heading = ("", "axes" * any(stage.tensor.axes for stage in step.stages), "dtype", "shape", "stride")
    rows: list[tuple[str, ...]] = [heading, *map(_stage_words, step.stages)]
    tight = [(*row[:2], _short_dtype(row[2]), *(word.replace(" ", "") for word in row[3:])) for row in rows]
    column = 2 if len({stage.tensor.dtype for stage in step.stages}) == 1 else 1
    fewer = [(*row[:column], "", *row[column + 1 :]) for row in tight]
    return [rows, tight, fewer, [(clip(row[0], 12), "", *row[2:]) for row in fewer]]


def _short_dtype(name: str) -> str:
    return name.replace("bfloat", "bf").replace("float", "fp")


def _table_width(rows: Sequence[Sequence[str]]) -> int:
    return INDENT + sum(width + 2 for width in _widths(rows) if width) + len(_effect(None, 0))


def table_width(step: Step) -> int:
    """With every column."""
    return _table_width(_table_forms(step)[1]) if step.stages else 0


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _stage_words(stage: Stage) -> tuple[str, ...]:
    facts = stage.tensor
    axes = " ".join(name or "_" for name in facts.axes)
    shape = "" if facts.shape is None else str(facts.shape)
    stride = str(facts.layout.stride) if facts.layout else ""
    return (
        clip(printable(stage.name.removeprefix("_scaled_dot_product_")), 24),
        printable(axes),
        facts.dtype,
        shape,
        stride,
    )


def preview_line(step: Step) -> Text:
    """What a line would do, before it is entered."""
    if step.error:
        # A half-typed line is wrong in many ways that are not worth a word.
        why = step.error.explanation or step.error.message.split("\n")[-1] * (step.error.type == "EinopsError")
        return plain(f"would fail: {why.strip()}" if why else "", BAD)
    if step.tensor is None:
        return plain(step.output.split("\n")[0], MUTED)
    words = {
        Effect.SAME: "the same tensor",
        Effect.VIEW: "a free view",
        Effect.COPY: f"would copy {units.size(step.copied)}",
    }.get(step.effect, f"would make {units.size(step.allocated)}")
    hidden = f"{units.size(step.copied)} copied on the way" if step.copied and step.effect is not Effect.COPY else ""
    outcome = Text.assemble((words, _EFFECT_STYLES[step.effect]), (" → ", MUTED), _shape_and_stride(step.tensor))
    return dotted([outcome, units.flops(step.flops) if step.flops else "", Text(hidden, CAUTION)])


def _shape_and_stride(facts: TensorFacts) -> str:
    return f"shape {facts.shape}" + (f", stride {facts.layout.stride}" if facts.layout else "")
