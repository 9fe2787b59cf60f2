"""Run a script as `python` would, and list the lines that copy memory, and why.

The table goes to stderr. Everything after SCRIPT or MODULE is passed on to it.

example:
  tensorscope trace --max-copied 100MB --report copies.json train.py --steps 3
  torchrun --nproc-per-node 2 -m tensorscope trace --report copies.json train.py
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO

from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path, write_text
from tensorscope.core.text.quantities import parse_count, parse_size
from tensorscope.protocol.json_output import to_json
from tensorscope.render.console import print_to
from tensorscope.render.trace import LINES_SHOWN, draw_findings, over_limit


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION]... (SCRIPT | -m MODULE) [ARG]..."
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("--report", metavar="OUT.json", help="write every line as JSON; each rank writes its own")
    parser.add_argument("--max-copied", metavar="SIZE", help="exit with 1 if more is copied, such as 100MB")
    parser.add_argument("--top", default=str(LINES_SHOWN), metavar="N", help="rows in the table (default %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the JSON, and send the script's output to stderr")
    parser.add_argument("--ascii", action="store_true", help="print no box or block characters")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from tensorscope.engine.trace.script import trace_script

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise InputError("name the script to run, or a module after -m (see tensorscope trace --help)")
    limit = None if args.max_copied is None else parse_size(args.max_copied, "--max-copied")
    most = parse_count(args.top, "--top", least=0)
    rank = _rank()
    report = None if args.report is None else _report_path(args.report, rank, command[0])
    process = os.getpid()
    with _kept(sys.stdout) if args.json else nullcontext() as stdout, _kept(sys.stderr) as stderr:
        if stdout:
            os.dup2(2, 1)
        code, findings = trace_script(command[0], command[1:], args.module)
        if os.getpid() != process:
            # A child that the script forked ends here too.
            return code
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        fields = {"copies": findings.copies, "warnings": findings.warnings, "notes": findings.notes}
        as_json = to_json({"total_bytes": findings.total_bytes, "rank": rank, "exit_code": code, **fields})
        title = "tensorscope trace" + ("" if rank is None else f", rank {rank}")
        exceeded = limit is not None and findings.total_bytes > limit
        with suppress(BrokenPipeError):
            if stdout:
                print(as_json, file=stdout, flush=True)
            else:
                stderr.write("\n")
                print_to(stderr, lambda _: draw_findings(findings, title, most, "; --top shows more"), args.ascii)
            if exceeded:
                print(f"\n{title}: {over_limit(findings, limit or 0)} (--max-copied)", file=stderr, flush=True)
    if report:
        write_text(report, as_json + "\n")
    return code or int(exceeded)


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


def _report_path(typed: str, rank: int | None, script: str) -> Path:
    """Checked before a long run, and absolute, since the script may change directory."""
    path = as_path(typed).absolute()
    if path.is_dir():
        raise InputError(f"--report: {path} is a folder")
    if path.suffix == ".py" or path.resolve() == Path(script).resolve():
        raise InputError(f"--report would overwrite the script {typed}; give it a name such as copies.json")
    if path.exists() and not path.is_file():
        return path
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"--report: the folder {path.parent} is missing or cannot be written to")
    return path if rank is None else path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
