"""Where a model's parameters and FLOPs are, and how they were found."""

from rich.text import Text

from tensorscope.core.budget.measured import MeasuredModel, NotMeasured, measurement_of
from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.plan import TrainingPlan
from tensorscope.core.budget.source import TYPED
from tensorscope.core.text.units import count, flops, percent, plural
from tensorscope.render.bars import bar
from tensorscope.render.sheet import paragraph
from tensorscope.render.styles import KEY, MUTED, STRONG
from tensorscope.render.text import plain, wrapped

_NAME, _PARAMETERS, _FLOPS, _SHARE = 10, 8, 12, 7
_SHORTEST_BAR = 4


def method(plan: TrainingPlan) -> str:
    """Which way the answer came."""
    if plan.model is None:
        return "From the parameter count alone."
    if isinstance(plan.model, Transformer):
        return f"By formula, for {'the ' * (plan.model.name == TYPED)}{plan.model.name}."
    measured = measurement_of(plan.model, plan.recipe)
    repeats = [block.repeats for block in measured.blocks if block.input_each]
    return f"Measured for {plan.model.name}, by a dry run of {plural(len(repeats), 'layer')} in {sum(repeats)}."


def measuring(missing: NotMeasured, doing: str) -> Text:
    variant = missing.variant
    lora = f" with LoRA {variant.lora}" if variant.lora else ""
    return Text.assemble(plain(f"Measuring {missing.name} at seq {variant.seq:,}{lora}: "), (f"{doing}…", KEY))


def measuring_page(missing: NotMeasured, doing: str, width: int) -> list[Text]:
    why = (
        "transformers' own model is run on tensors that have shapes but no data, and the result is kept for next "
        "time. If the run lacks room, other lengths and settings are measured too, to find a fix."
    )
    return [*wrapped(measuring(missing, doing), width), Text(), *paragraph(0, why, width, MUTED).lines]


def model_lines(plan: TrainingPlan, width: int) -> list[Text]:
    if plan.model is None:
        advice = "A parameter count has no components. Give a preset or a config.json, or type a shape."
        return [*paragraph(0, advice, width).lines]
    headline = Text.assemble(plain(plan.model.name, KEY), f": {plan.parameters:,} parameters")
    if plan.active_parameters < plan.parameters:
        headline += f", {count(plan.active_parameters)} of them for each token"
    if isinstance(plan.model, MeasuredModel):
        measured = measurement_of(plan.model, plan.recipe)
        about = (
            f"{measured.model_class} of transformers {measured.version} ran one layer of each kind on tensors "
            "that have shapes but no data, and the counts were scaled to the model's depth and to the batch."
        )
    else:
        about = _shape(plan.model)
    return [
        headline,
        *component_table(plan, width),
        Text(),
        *paragraph(0, f"{method(plan)} {about}", width, MUTED).lines,
    ]


def _shape(model: Transformer) -> str:
    facts = [
        f"{plural(model.layers, 'layer')} of width {model.dim:,}",
        f"{plural(model.heads, 'head')} ({model.kv_heads:,} for keys and values)",
        f"{plural(model.experts, 'expert') if model.experts else 'an MLP'} of width {model.ffn:,}",
        *[f"a sliding window of {model.window:,}"] * bool(model.window),
    ]
    tied = " Its head shares the embedding's weights." * model.tied
    return f"It has {', '.join(facts)}, and a vocabulary of {model.vocabulary:,}.{tied}"


def component_table(plan: TrainingPlan, width: int) -> list[Text]:
    if plan.passes is None:
        return []
    parts = plan.passes.components
    all_parameters, all_flops = sum(part.parameters for part in parts), sum(part.forward_flops for part in parts)
    cells = (width - _NAME - _PARAMETERS - _FLOPS - 2 * (_SHARE + 1)) // 2
    cells = cells if cells >= _SHORTEST_BAR else 0

    def share(text: str, room: int, fraction: float) -> Text:
        words = "<0.1 %" if 0 < fraction < 0.001 else percent(round(fraction, 3))
        return Text.assemble((text.rjust(room), STRONG), words.rjust(_SHARE), " ", bar(fraction, cells))

    left = "parameters".rjust(_NAME + _PARAMETERS).ljust(_NAME + _PARAMETERS + _SHARE + 1 + cells)
    lines = [Text(f"{left}  forward, for {plural(plan.recipe.tokens, 'token')}", MUTED)]
    for part in parts:
        held = share(count(part.parameters), _PARAMETERS, part.parameters / all_parameters)
        work = share(flops(part.forward_flops), _FLOPS, part.forward_flops / all_flops) if part.forward_flops else ""
        lines.append(Text.assemble(part.name.ljust(_NAME), held, work))
    return lines
