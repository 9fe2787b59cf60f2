"""Time real matmuls and memory-bound kernels, and print their FLOP/s, MFU and roofline.

example:
  tensorscope bench
  tensorscope bench --dtype bf16 --dtype fp32 --shape 1024 --shape 96x160x224 --against a100
  tensorscope bench --shape transformer --save server.json
  tensorscope bench --shape 4096 --kernel relu --sustain 30
  tensorscope bench --load server.json
  tensorscope bench --compare server.json
"""

import argparse

from tensorscope.cli.output import add_output_options, emit, progress_display
from tensorscope.core.bench.kinds import Kernel
from tensorscope.core.bench.plan import DEFAULTS, BenchPlan, parse_plan
from tensorscope.core.bench.results import BenchRun
from tensorscope.core.bench.shapes import PRESETS
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tensorscope.core.text.files import as_path, check_output
from tensorscope.protocol.bench import BenchProgress, RunBench
from tensorscope.protocol.bench_file import load_run, run_fields, save_run

_INTERRUPTED = 130


def describe(parser: argparse.ArgumentParser) -> None:
    presets = ", ".join(preset.name for preset in PRESETS)
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1 or mps; default: the best that is present")
    parser.add_argument(
        "--dtype", action="append", metavar="NAME", help="fp64, fp32, tf32, fp16, bf16 or fp8; may be repeated"
    )
    parser.add_argument(
        "--shape",
        action="append",
        metavar="SHAPE",
        help=f"N, MxKxN, BxMxKxN, a sweep like 64..2048, or one of {presets}",
    )
    parser.add_argument(
        "--kernel",
        action="append",
        metavar="NAME",
        help=f"{', '.join(Kernel)}, all or none, on an MxN tensor; may be repeated",
    )
    parser.add_argument("--layout", metavar="NAME", help="plain, or transposed for a @ w.T")
    parser.add_argument("--seconds", metavar="S", help="the time limit of all the rows; default: 10")
    parser.add_argument("--sustain", metavar="S", help="then repeat the fastest product for this many seconds")
    parser.add_argument("--against", default="h100", metavar="GPU", help="whose peak MFU is of; default: h100")
    parser.add_argument("--save", metavar="FILE", help="also write the results as JSON")
    parser.add_argument("--load", metavar="FILE", help="show saved results instead of measuring")
    parser.add_argument("--compare", metavar="FILE", help="draw a saved run under this one")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    against = find_gpu(args.against)
    options = {key: getattr(args, key) for key in DEFAULTS}
    given = {key: " ".join(v) if isinstance(v, list) else v for key, v in options.items() if v is not None}
    if args.load is not None and given:
        raise InputError(f"--load shows a finished run, so --{next(iter(given))} does not apply")
    saved = None if args.compare is None else load_run(as_path(args.compare))
    inputs = [as_path(name) for name in (args.load, args.compare) if name is not None]
    if args.save is not None:
        check_output(as_path(args.save), inputs)
    if args.load is None:
        results, finished = _measure(parse_plan(**given), args.ascii)
    else:
        results, finished = load_run(as_path(args.load)), True

    from tensorscope.render.bench.report import report

    # Either way round, a closed pipe or a file that cannot be written would lose the run.
    try:
        emit(args, run_fields(results, against), lambda width: report(results, against, width, saved))
    finally:
        if args.save is not None:
            save_run(as_path(args.save), results, against)
    return 0 if finished else _INTERRUPTED


def _measure(plan: BenchPlan, ascii_only: bool) -> tuple[BenchRun, bool]:
    """The run, and whether it finished. After ctrl+c, it has the rows so far."""
    from tensorscope.engine.router import Context, answer
    from tensorscope.render.bench.status import progress_line

    updates: list[BenchProgress] = []
    with progress_display(progress_line, ascii_only) as show:

        def note(update: BenchProgress) -> None:
            updates[:] = [update]
            show(update)

        try:
            return answer(RunBench(plan), Context(progress=note)), True
        except KeyboardInterrupt:
            if not updates:
                raise
            return updates[0].run, False
