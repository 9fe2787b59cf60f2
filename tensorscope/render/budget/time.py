"""From parameters and tokens to days and money."""

from rich.text import Text

from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.passes import keys_met
from tensorscope.core.budget.run_cost import DAY, Budget
from tensorscope.core.budget.stages import adapter_sides
from tensorscope.core.text import units
from tensorscope.core.text.units import count, figures, percent, tflops
from tensorscope.render.sheet import SheetEntry, answer
from tensorscope.render.styles import KEY
from tensorscope.render.text import dotted, plain


def _money(amount: float) -> str:
    return f"${amount:,.2f}" if amount < 1000 else f"${count(amount)}"


def _hours(amount: float) -> str:
    return figures(amount) if amount < 1000 else count(amount)


def time_headline(budget: Budget) -> Text:
    plan, best = budget.plan, budget.best
    took = plain(f"{units.duration(best.days * DAY)} on {plan.gpus:,} × {plan.gpu.name}", KEY)
    return dotted([took, f"{_hours(best.gpu_hours)} GPU-hours", "" if best.cost is None else _money(best.cost)])


def time_entries(budget: Budget, width: int) -> list[SheetEntry]:
    plan, best = budget.plan, budget.best
    division = f"{figures(best.flops)} FLOPs ÷ {figures(best.flop_per_s)} FLOP/s"
    if budget.exact and not plan.tokens_per_second:
        division += f"; 6ND: {units.duration(budget.six_nd.days * DAY)}"
    rows = [
        *_flops(budget),
        *_speed(budget),
        ("time", units.duration(best.days * DAY), division),
        ("GPU-hours", _hours(best.gpu_hours), f"{figures(best.days)} days × 24 × {units.plural(plan.gpus, 'GPU')}"),
    ]
    if best.cost is not None:
        rows.append(("cost", _money(best.cost), f"{_hours(best.gpu_hours)} GPU-hours × ${plan.price:g}"))
    if plan.model:
        recipe = plan.recipe
        each = recipe.tokens * recipe.accumulate * plan.gpus
        batches = f" × accumulate {recipe.accumulate:,}" * (recipe.accumulate > 1)
        product = f"batch {recipe.batch:,} × seq {recipe.seq:,}{batches} × {units.plural(plan.gpus, 'GPU')}"
        rows.append(("updates", count(-(-plan.tokens // each)), f"of {count(each)} tokens: {product}"))
    span = f"{figures(plan.days)} day{'s' * (plan.days != 1)}"
    given = f"FLOPs: {figures(best.flop_per_s)} FLOP/s × {figures(plan.days)} × {DAY:,} s"
    ids = f"ids up to {plan.passes.vocabulary:,}" if plan.passes else "twice that beyond 65,536 ids"
    file = f"{count(plan.tokens)} × {budget.token_bytes} B ({ids})"
    rows.append((f"in {span}", figures(budget.cluster_flops), given))
    rows.append(("token file", units.size(plan.tokens * budget.token_bytes), file))
    return [answer(0, *row, width) for row in rows]


def _flops(budget: Budget) -> list[tuple[str, str, str]]:
    plan, model, step = budget.plan, budget.plan.model, budget.step
    active = "active " * (plan.active_parameters < plan.parameters)
    napkin = f"6 × {count(plan.active_parameters)} {active}parameters × {count(plan.tokens)} tokens"
    rows = [("FLOPs by 6ND", figures(budget.six_nd.flops), napkin)]
    if not (budget.exact and step):
        return rows
    if isinstance(model, Transformer):
        weights, named = f"6 × {count(model.matmul_weights)}", "6 × matmul weights"
        if plan.recipe.lora:
            met = model.layers * plan.recipe.lora * adapter_sides(model, model.active_experts)
            weights = f"4 × {count(model.matmul_weights)} + 6 × {count(met)}"
            named = "4 × frozen weights + 6 × adapters"
        keys = keys_met(model, plan.recipe) / model.layers
        each = f"{weights} + 12 × {model.layers} × {model.q_dim:,} × {figures(keys)}"
        words = f"{named} + 12 × layers × heads × head size × {'seq' if keys == plan.recipe.seq else 'window'}"
    else:
        each = f"{count(step.forward / plan.recipe.tokens)} + {count(step.backward / plan.recipe.tokens)}"
        words = "forward + backward, as counted"
    rows.append(("FLOPs exactly", figures(budget.exact.flops), f"{count(plan.tokens)} × ({each})"))
    rows.append(("", "", f"tokens × ({words})"))
    if step.recomputed:
        extra = ("+" if isinstance(model, Transformer) else "≤ +") + percent(step.recomputed / step.useful)
        rows.append(("recomputed", extra, "by checkpointing; expect a lower MFU for it"))
    return rows


def _speed(budget: Budget) -> list[tuple[str, str, str]]:
    plan, best = budget.plan, budget.best
    peak = f"{plan.gpus:,} × {tflops(plan.peak_rate)} dense {plan.rating}"
    if not plan.tokens_per_second:
        return [("FLOP/s", figures(best.flop_per_s), f"{peak} × {percent(best.mfu)} MFU")]
    work = f"{figures(plan.tokens_per_second)} tokens/s × {figures(best.flops / plan.tokens)} FLOPs a token"
    by_napkin = f"; by 6ND {percent(budget.six_nd.mfu)}" if budget.exact else ""
    return [
        ("FLOP/s", figures(best.flop_per_s), work),
        ("MFU", percent(best.mfu), f"{figures(best.flop_per_s)} ÷ ({peak}){by_napkin}"),
    ]
