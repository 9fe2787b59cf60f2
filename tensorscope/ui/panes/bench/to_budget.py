"""A measured row as settings for the Budget pane."""

from tensorscope.core.bench.results import BenchRun, Result
from tensorscope.core.gpus import Gpu
from tensorscope.core.text.units import flop_rate


def budget_handover(result: Result, run: BenchRun, against: Gpu) -> tuple[dict[str, str], str]:
    """Settings under which each of Budget's GPUs works at the row's rate, and a caution that fits two short lines."""
    gpu = run.gpu or against
    precision = "fp32" if result.case.rating == "fp32" else "master"
    mfu = result.flop_per_s / ((precision == "fp32" and gpu.peak("fp32")) or gpu.training_peak)
    if mfu > 1:
        caution = "That row is above Budget's peak: MFU is 100 %."
    elif run.gpu:
        caution = "A lone matmul's MFU: a whole step gets less."
    else:
        caution = (
            f"As if each GPU ran at this {'CPU' if run.machine.is_cpu else 'device'}'s {flop_rate(result.flop_per_s)}."
        )
    speed = {"mfu": f"{100 * min(mfu, 1):.3g}%", "tokens-per-second": ""}
    return speed | {"gpu": gpu.name, "precision": precision, "view": "overview"}, caution
