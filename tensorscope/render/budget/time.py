"""From parameters and tokens to days and money."""

from rich.text import Text

from tensorscope.core.budget.run_cost import DAY, Budget
from tensorscope.core.text import units
from tensorscope.core.text.units import count, figures, percent, tflops
from tensorscope.render.sheet import SheetEntry, answer, line
from tensorscope.render.styles import KEY
from tensorscope.render.text import dotted, plain


def _money(amount: float) -> str:
    return f"${amount:,.2f}" if amount < 1000 else f"${count(amount)}"


def _hours(amount: float) -> str:
    return figures(amount) if amount < 1000 else count(amount)


def time_entries(budget: Budget, width: int) -> list[SheetEntry]:
    plan, best = budget.plan, budget.best
    took = units.duration(best.days * DAY)
    headline: list[str | Text] = [
        plain(f"{took} on {plan.gpus:,} × {plan.gpu.name}", KEY),
        f"{_hours(best.gpu_hours)} GPU-hours",
    ]
    division = f"{figures(best.flops)} FLOPs ÷ {figures(best.flop_per_s)} FLOP/s"
    if budget.exact and not plan.tokens_per_second:
        division += f"; 6ND: {units.duration(budget.six_nd.days * DAY)}"
    entries = [
        line(0, dotted([*headline, "" if best.cost is None else _money(best.cost)])),
        *_flops(budget, width),
        *_speed(budget, width),
        answer(2, "time", took, division, width),
        answer(6, "GPU-hours", _hours(best.gpu_hours), f"{figures(best.days)} days × 24 × {plan.gpus:,} GPUs", width),
    ]
    if best.cost is not None:
        entries.append(
            answer(4, "cost", _money(best.cost), f"{_hours(best.gpu_hours)} GPU-hours × ${plan.price:g}", width)
        )
    span = f"{figures(plan.days)} day{'s' * (plan.days != 1)}"
    given = f"FLOPs: {figures(best.flop_per_s)} FLOP/s × {figures(plan.days)} × {DAY:,} s"
    ids = f"ids up to {plan.model.vocabulary:,}" if plan.model else "twice that beyond 65,536 ids"
    file = f"{count(plan.tokens)} × {budget.token_bytes} B ({ids})"
    return [
        *entries,
        answer(5, f"in {span}", figures(budget.cluster_flops), given, width),
        answer(7, "token file", units.size(plan.tokens * budget.token_bytes), file, width),
    ]


def _flops(budget: Budget, width: int) -> list[SheetEntry]:
    plan, model = budget.plan, budget.plan.model
    napkin = f"6 × {count(plan.active_parameters)} parameters × {count(plan.tokens)} tokens"
    six_nd = answer(4 if model else 1, "FLOPs by 6ND", figures(budget.six_nd.flops), napkin, width)
    if not (model and budget.exact and budget.step):
        return [six_nd]
    layers = f"{model.layers} layers × {count(model.layer_parameters)}"
    tables = f"{count(model.parameters - model.layers * model.layer_parameters)} outside them"
    entries = [answer(3, "parameters", f"{model.parameters:,}", f"{layers} + {tables}", width)]
    if model.experts:
        used = f"each token meets {model.active_experts} of {model.experts} experts"
        entries.append(answer(6, "active", f"{model.active_parameters:,}", used, width))
    attention = f"12 × {model.layers} × {model.q_dim:,} × {plan.recipe.seq:,}"
    exact = f"{count(plan.tokens)} × (6 × {count(model.matmul_weights)} + {attention})"
    words = "tokens × (6 × matmul weights + 12 × layers × heads × head size × seq)"
    entries += [
        six_nd,
        answer(1, "FLOPs exactly", figures(budget.exact.flops), exact, width),
        answer(8, "", "", words, width),
    ]
    if budget.step.recomputed:
        extra = f"+{percent(budget.step.recomputed / budget.step.useful)}"
        entries.append(answer(7, "recomputed", extra, "by checkpointing; expect a lower MFU for it", width))
    return entries


def _speed(budget: Budget, width: int) -> list[SheetEntry]:
    plan, best = budget.plan, budget.best
    peak = f"{plan.gpus:,} × {tflops(plan.peak_rate)} dense {plan.rating}"
    if not plan.tokens_per_second:
        return [
            answer(3 + bool(plan.model), "FLOP/s", figures(best.flop_per_s), f"{peak} × {percent(best.mfu)} MFU", width)
        ]
    work = f"{figures(plan.tokens_per_second)} tokens/s × {figures(best.flops / plan.tokens)} FLOPs a token"
    by_napkin = f"; by 6ND {percent(budget.six_nd.mfu)}" if budget.exact else ""
    return [
        answer(4, "FLOP/s", figures(best.flop_per_s), work, width),
        answer(1, "MFU", percent(best.mfu), f"{figures(best.flop_per_s)} ÷ ({peak}){by_napkin}", width),
    ]
