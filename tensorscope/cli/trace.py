"""Run a script as `python` would, and report by line its peak memory, its leaks, its FLOPs and its copies.

The report goes to stderr. Everything after SCRIPT or MODULE is passed on to it.

example:
  tensorscope trace --steps 5 --report run.json train.py --batch 8
  tensorscope trace --fake --gpu a100 train.py
  torchrun --nproc-per-node 2 -m tensorscope trace --max-memory 40GB train.py
"""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tensorscope.cli.option_flags import add_options, given_texts
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path, check_output, write_text
from tensorscope.core.text.quantities import parse_count, parse_size
from tensorscope.core.train.trace_options import TRACE_OPTIONS, read_trace_options
from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import report_json
from tensorscope.render.console import print_to
from tensorscope.render.trace.printed import ROWS_SHOWN, printed_report
from tensorscope.render.trace.report import limits_passed

if TYPE_CHECKING:
    from tensorscope.engine.trace.tracer import Tracer

_SECONDS_BETWEEN_PROGRESS = 10


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION]... (SCRIPT | -m MODULE) [ARG]..."
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    add_options(parser, TRACE_OPTIONS)
    parser.add_argument("--report", metavar="OUT.json", help="write it all as JSON; each rank writes its own")
    parser.add_argument("--max-memory", metavar="SIZE", help="exit with 1 if the peak is higher, such as 40GB")
    parser.add_argument("--max-copied", metavar="SIZE", help="exit with 1 if more is copied, such as 100MB")
    parser.add_argument("--top", default=str(ROWS_SHOWN), metavar="N", help="rows in each list (default %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the JSON, and send the script's output to stderr")
    parser.add_argument("--quiet", action="store_true", help="print no report, as when --report is enough")
    parser.add_argument("--ascii", action="store_true", help="print no box or block characters")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise InputError("name the script to run, or a module after -m (see tensorscope trace --help)")
    given = {"--max-copied": args.max_copied, "--max-memory": args.max_memory}
    limits = [None if text is None else parse_size(text, flag) for flag, text in given.items()]
    most = parse_count(args.top, "--top", least=0)
    rank = _rank()
    path = None if args.report is None else _report_path(args.report, rank, command)
    title = "tensorscope trace" + ("" if rank is None else f", rank {rank}")
    process = os.getpid()
    with ExitStack() as streams:
        stdout = streams.enter_context(_kept(sys.stdout)) if args.json else None
        stderr = streams.enter_context(_kept(sys.stderr))
        report = _traced(args, command, rank, lambda told: print(f"{title}: {told}", file=stderr, flush=True))
        if os.getpid() != process:
            # A child that the script forked ends here too.
            return report.exit_code
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        findings, passed = report.findings, limits_passed(report.findings, *limits)
        with suppress(BrokenPipeError):
            if stdout:
                print(report_json(report), file=stdout, flush=True)
            elif not args.quiet:
                stderr.write("\n")
                print_to(stderr, lambda width: printed_report(findings, width, title, most, "; see --top"), args.ascii)
            for flag, told in passed.items():
                print(f"\n{title}: {told} ({flag})", file=stderr, flush=True)
    if path:
        write_text(path, report_json(report) + "\n")
    return report.exit_code or int(bool(passed))


def _traced(args: argparse.Namespace, command: list[str], rank: int | None, tell: Callable[[str], None]) -> TraceReport:
    from tensorscope.engine.trace.script import trace_script

    options = read_trace_options(given_texts(args, TRACE_OPTIONS))
    ended, started = threading.Event(), time.monotonic()

    def tell_progress(tracer: "Tracer") -> None:
        while not ended.wait(_SECONDS_BETWEEN_PROGRESS):
            tell(f"{time.monotonic() - started:.0f} s, {tracer.progress()}; ctrl+c gives the report")

    def make_tracer() -> "Tracer":
        from tensorscope.engine.trace.tracer import Tracer

        tracer = Tracer(options)
        # A real run's own output shows how it gets on. A fake one may spend minutes on a silent evaluation.
        if options.fake:
            threading.Thread(target=tell_progress, args=(tracer,), daemon=True).start()
        return tracer

    if args.json:
        os.dup2(2, 1)
    try:
        code, findings = trace_script(command[0], command[1:], args.module, make_tracer)
    finally:
        ended.set()
    return TraceReport(findings, command[0], rank, code)


@contextmanager
def _kept(stream: TextIO) -> Iterator[TextIO]:
    """A stream that still works after the script has closed or redirected the original."""
    try:
        descriptor = os.dup(stream.fileno())
    except OSError:
        yield stream
        return
    duplicate = os.fdopen(descriptor, "w", encoding=stream.encoding, errors="backslashreplace")
    try:
        yield duplicate
    finally:
        # A reader that has gone must not change the exit code.
        with suppress(BrokenPipeError):
            duplicate.close()


def _rank() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


def _report_path(typed: str, rank: int | None, command: list[str]) -> Path:
    """Checked before a long run, and absolute, since the script may change directory."""
    path = as_path(typed).absolute()
    if path.suffix == ".py":
        raise InputError(f"--report would overwrite the script {typed}; give it a name such as report.json")
    if rank is not None and (path.is_file() or not path.exists()):
        path = path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
    named = {part for word in command for part in (word, word.partition("=")[2]) if os.path.isfile(part)}  # noqa: PTH113
    check_output(path, map(Path, named))
    return path
