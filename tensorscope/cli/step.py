"""Run real training steps, and set what they cost beside the prediction.

example:
  tensorscope step cruncher --dim 64 --layers 2 --optimizer adagrad
  tensorscope step llama-3-8b --fake --precision bf16 --checkpointing
  tensorscope step my_model.py:build
"""

import argparse
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from rich.text import Text

from tensorscope.cli.option_flags import add_options, given_texts
from tensorscope.cli.output import add_output_options, emit
from tensorscope.core.train.job import MODELS, OPTIONS, read_job
from tensorscope.protocol.train import Measurement, Train
from tensorscope.render.train.page import printed_page
from tensorscope.render.train.run import Prediction, TrainRun


def describe(parser: argparse.ArgumentParser) -> None:
    model, *flags = OPTIONS
    parser.add_argument("model", metavar="MODEL", help=model.help)
    add_options(parser, flags)
    add_output_options(parser)
    parser.epilog = "models:\n  " + "\n  ".join(MODELS)


def run(args: argparse.Namespace) -> int:
    job = read_job(given_texts(args, OPTIONS))
    from tensorscope.engine.router import Context, answer

    # What the user's model prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        done = TrainRun(job, answer(Train(job), Context()))
    emit(args, _fields(done), lambda width: Text("\n").join(printed_page(done, width)))
    return 0


def _side(side: Prediction | Measurement | None) -> dict[str, object] | None:
    if side is None:
        return None
    return {"flops": side.flops.total, "flops_by_phase": side.flops, "memory": side.memory.fields()}


def _speed(done: TrainRun) -> dict[str, object] | None:
    speed = done.report.speed
    return {**asdict(speed), "tokens_per_s": done.tokens / speed.seconds} if speed else None


def _fields(done: TrainRun) -> dict[str, object]:
    report, measured = done.report, done.report.measured
    assert measured is not None
    return {
        "model": done.job.model.name,
        "resized": done.job.resized,
        "precision": done.precision,
        "device": report.device,
        "fake": done.job.fake,
        "parameters": report.parameters,
        "tokens": report.tokens,
        "predicted": _side(done.predicted),
        "measured": _side(measured),
        "uncounted": measured.uncounted,
        "alive_at_peak": measured.alive_at_peak,
        "modules": measured.modules,
        "timeline": [{"phase": moment.phase, **asdict(moment.held)} for moment in measured.timeline],
        "speed": _speed(done),
        "losses": report.losses,
        "diverged_at": report.diverged_at,
        "scales": report.scales,
        "notes": report.notes,
    }
