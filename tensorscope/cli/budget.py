"""Work out the FLOPs, days and memory of a training run, and show the working.

example:
  tensorscope budget --model llama-3-8b --tokens 15T --gpus 64 --gpu h100 --mfu 40% --zero 3 --price 2
"""

import argparse
from typing import TYPE_CHECKING

from tensorscope.cli.option_flags import add_options, given_texts
from tensorscope.cli.output import add_output_options, emit
from tensorscope.core.budget.models import PRESETS
from tensorscope.core.budget.plan import OPTIONS, RATE, read_parameters, read_plan
from tensorscope.core.budget.run_cost import Budget, work_out
from tensorscope.core.errors import InputError

if TYPE_CHECKING:
    from rich.text import Text


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--params", metavar="N", help="a parameter count, in place of --model")
    add_options(parser, OPTIONS)
    add_output_options(parser)
    parser.epilog = "presets:\n  " + "\n  ".join(PRESETS)


def run(args: argparse.Namespace) -> int:
    for one, other in (("params", "model"), ("mfu", RATE)):
        if getattr(args, one) is not None and getattr(args, other) is not None:
            raise InputError(f"give --{one} or --{other}, not both")
    texts = given_texts(args, OPTIONS)
    if args.params is not None:
        texts["model"] = str(read_parameters(args.params))
    budget = work_out(read_plan(texts))
    emit(args, _fields(budget), lambda width: _draw(budget, width))
    return 0


def _draw(budget: Budget, width: int) -> "Text":
    from rich.text import Text

    from tensorscope.render.budget.page import budget_page

    return Text("\n").join(budget_page(budget, "overview", width))


def _fields(budget: Budget) -> dict[str, object]:
    plan = budget.plan
    both_ways = {
        key: {"six_nd": getattr(budget.six_nd, key), "exact": budget.exact and getattr(budget.exact, key)}
        for key in ("flops", "days", "gpu_hours", "cost", "mfu")
    }
    return {
        "model": plan.model and plan.model.name,
        "parameters": plan.parameters,
        "active_parameters": plan.active_parameters,
        "tokens": plan.tokens,
        "batch": plan.model and plan.recipe.batch,
        "seq": plan.model and plan.recipe.seq,
        "gpus": plan.gpus,
        "gpu": {"name": plan.gpu.name, "memory": plan.capacity, "dtype": plan.rating, "flop_per_s": plan.peak_rate},
        **both_ways,
        "memory": budget.memory.fields(),
        "fits": budget.fits,
        "tight": budget.tight,
        "fixes": budget.fixes,
        "max_parameters": budget.max_parameters,
        "cluster": {"days": plan.days, "flops": budget.cluster_flops},
        "token_file_bytes": plan.tokens * budget.token_bytes,
    }
