"""Work out the FLOPs, days and memory of a training run, and show the working.

example:
  tensorscope budget --model llama-3-8b --tokens 15T --gpus 64 --gpu h100 --mfu 40% --zero 3 --price 2
  tensorscope budget --model gpt2-xl --gpus 1 --gpu 4090 --tokens '400e3*1024' --batch max
  tensorscope budget --model qwen3-8b --lora 16 --gpus 1 --seq 2048 --tokens 50M

--model also takes any config.json. One without a formula is measured, which needs transformers.
"""

import argparse
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from tensorscope.cli.option_flags import add_options, given_texts
from tensorscope.cli.output import add_output_options, emit, progress_display
from tensorscope.core.budget.measured import MeasuredModel, NotMeasured, Variant, remember
from tensorscope.core.budget.models import PRESETS
from tensorscope.core.budget.plan import OPTIONS, RATE, read_plan
from tensorscope.core.budget.published import PUBLISHED
from tensorscope.core.budget.run_cost import Budget, work_out
from tensorscope.core.budget.source import SHAPE_OPTIONS, read_parameters
from tensorscope.core.errors import InputError

if TYPE_CHECKING:
    from rich.text import Text


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--params", metavar="N", help="a parameter count, in place of --model")
    add_options(parser, OPTIONS)
    add_output_options(parser)
    groups = {"presets": list(PRESETS), "measured on first use": list(PUBLISHED)}
    parser.epilog = "\n\n".join("\n  ".join([f"{title}:", *names]) for title, names in groups.items())


def run(args: argparse.Namespace) -> int:
    for one, other in (("params", "model"), ("mfu", RATE), *(("params", option.key) for option in SHAPE_OPTIONS)):
        if getattr(args, one) is not None and getattr(args, other) is not None:
            raise InputError(f"give --{one} or --{other}, not both")
    texts = given_texts(args, OPTIONS)
    if args.params is not None:
        texts["model"] = str(read_parameters(args.params))
    budget = _work_out(texts, args.ascii)
    emit(args, _fields(budget), lambda width: _draw(budget, width))
    return 0


def _work_out(texts: Mapping[str, str], ascii_only: bool) -> Budget:
    refused: dict[Variant, InputError] = {}
    while True:
        try:
            return work_out(read_plan(texts), refused)
        except NotMeasured as missing:
            if missing.variant in refused:
                raise refused[missing.variant] from None
            try:
                _measure(missing, ascii_only)
            except InputError as error:
                refused[missing.variant] = error


def _measure(missing: NotMeasured, ascii_only: bool) -> None:
    from tensorscope.protocol.budget import MeasureModel
    from tensorscope.render.budget.model import measuring

    with progress_display(lambda doing, width: measuring(missing, doing), ascii_only) as progress:
        progress("loading torch")
        from tensorscope.engine.router import Context, answer

        # What transformers prints must not end up in the JSON.
        with redirect_stdout(sys.stderr):
            remember(missing.variant, answer(MeasureModel(missing.name, missing.variant), Context(progress)))


def _draw(budget: Budget, width: int) -> "Text":
    from rich.text import Text

    from tensorscope.render.budget.page import printed_page

    return Text("\n").join(printed_page(budget, width))


def _fields(budget: Budget) -> dict[str, object]:
    plan = budget.plan
    both_ways = {
        key: {"six_nd": getattr(budget.six_nd, key), "exact": budget.exact and getattr(budget.exact, key)}
        for key in ("flops", "days", "gpu_hours", "cost", "mfu")
    }
    card = {"name": plan.gpu.name, "memory": plan.gpu.memory, "usable": plan.gpu.usable, "capacity": plan.capacity}
    return {
        "model": plan.model and plan.model.name,
        "method": "measured" if isinstance(plan.model, MeasuredModel) else "formula" if plan.model else "count",
        "parameters": plan.parameters,
        "active_parameters": plan.active_parameters,
        "trainable_parameters": plan.trained_parameters,
        "components": plan.passes.components if plan.passes else (),
        "tokens": plan.tokens,
        "batch": plan.model and plan.recipe.batch,
        "seq": plan.model and plan.recipe.seq,
        "gpus": plan.gpus,
        "gpu": {**card, "dtype": plan.rating, "flop_per_s": plan.peak_rate},
        **both_ways,
        "memory": budget.memory.fields(),
        "fits": budget.fits,
        "tight": budget.tight,
        "verdict": budget.verdict,
        "needs_fused_update": budget.needs_fused_update,
        "largest_batch": budget.largest_batch,
        "fixes": budget.fixes,
        "notes": budget.notes,
        "max_parameters": budget.max_parameters,
        "cluster": {"days": plan.days, "flops": budget.cluster_flops},
        "token_file_bytes": plan.tokens * budget.token_bytes,
    }
