"""A measured row as settings for the Budget pane."""

from tensorscope.core.bench.results import Result, Run
from tensorscope.core.gpus import Gpu
from tensorscope.core.units import flop_rate


def budget_handover(result: Result, run: Run, against: Gpu) -> tuple[dict[str, str], str]:
    """Settings under which each of Budget's GPUs works at the row's rate, and what they mean."""
    gpu = run.gpu or against
    precision = "fp32" if result.case.rating == "fp32" else "master"
    mfu = result.flop_per_s / ((precision == "fp32" and gpu.peak("fp32")) or gpu.training_peak)
    rate = f"{flop_rate(result.flop_per_s)} in {result.case.rating}"
    if mfu > 1:
        caution = f"{rate} is above the peak that Budget works with, so the MFU is set to 100 %."
    elif run.gpu:
        caution = f"Each GPU now runs at {rate}, the rate of a lone matmul. A whole training step gets less."
    else:
        device = "CPU" if run.machine.is_cpu else "device"
        caution = f"Each GPU now runs at this {device}'s {rate}. That is not what a real {gpu.name} would take."
    return {"mfu": f"{min(mfu, 1):.3g}", "gpu": gpu.name, "precision": precision, "tokens-per-second": ""}, caution
