"""The script takes over its process, so these run the command in one of its own."""

import json
import os
import subprocess
import sys

import pytest

from tensorscope.engine.trace import script as script_runner
from tests.harness import without_chart

ATTENTION = """\
import os, sys
os.environ["OMP_NUM_THREADS"] = "1"
import torch
print(sys.argv[1:], __name__, torch.get_num_threads())
q = torch.ones(2, 8, 4, 16, requires_grad=True).transpose(1, 2)
scores = q @ q.mT
merged = scores.transpose(1, 2).reshape(2, 8, -1).half()
merged.sum().backward()
x = torch.ones(4, 6)
x[x[:, 0] > 0][:, 1] = 0
x.t().contiguous()
x.t().view(-1)
"""


@pytest.fixture
def run(tmp_path):
    def python(script, *args, **variables):
        (tmp_path / "train.py").write_text(script)
        environment = {**os.environ, "PYTHONUTF8": "1", "COLUMNS": "100", **variables}
        command = [sys.executable, *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")

    return python


@pytest.fixture
def traced(run):
    return lambda script, *args, **variables: run(script, "-m", "tensorscope", "trace", *args, **variables)


def test_a_script_that_fails_still_gives_the_report(traced, tmp_path, assert_snapshot):
    done = traced(ATTENTION, "--report", "out.json", "train.py", "--report", "-m", "--", "x")
    assert (done.returncode, done.stdout) == (1, "['--report', '-m', '--', 'x'] __main__ 1\n")
    traceback, title, table = done.stderr.partition("tensorscope trace")
    assert traceback.count('File "') == 1 and "RuntimeError: view size" in traceback
    assert_snapshot("trace/report.txt", without_chart(title + table))
    report = json.loads((tmp_path / "out.json").read_text())
    assert set(report) > {"schema", "total_bytes", "rank", "exit_code", "copies", "warnings", "notes"}
    first = report["copies"][0]
    assert set(first) > {"file", "line", "code", "backward", "count", "bytes", "cause", "fix", "parts"}
    assert list(first["parts"][0]) == ["kind", "op", "count", "bytes", "shape", "stride", "dtype", "cause", "fix"]
    assert (first["line"], first["count"], first["bytes"]) == (6, 2, 8192)
    assert [(w["line"], w["kind"]) for w in report["warnings"]] == [
        (10, "lost-write"),
        (11, "dropped-result"),
        (12, "failed-view"),
    ]


@pytest.mark.parametrize(
    "script",
    [
        "import sys; print(__file__, sys.path[0], sys.modules['__main__'].__dict__ is globals()); sys.exit(3)",
        "raise SystemExit('no data')",
        "def broken(:",
        "import sys; sys.stdout.close(); sys.stderr.close()",
        "import os\nif os.fork(): os.wait()",
    ],
)
def test_output_and_exit_code_are_pythons(run, traced, script):
    want, got = run(script, "train.py"), traced(script, "train.py")
    before, report = got.stderr.split("\ntensorscope trace")
    assert (got.returncode, got.stdout, before) == (want.returncode, want.stdout, want.stderr)
    assert "never imported torch" in report


def test_ctrl_c_in_a_module_on_one_rank_with_json_and_a_limit(traced, tmp_path):
    script = "import os, signal, time, torch\nprint(torch.ones(3).clone().sum())\nos.chdir('/')\n"
    script += "signal.signal(2, signal.default_int_handler)\nos.kill(os.getpid(), 2)\ntime.sleep(60)"
    options = "--report", "out.json", "--json", "--max-copied", "11", "-m", "train"
    done = traced(script, *options, RANK="1", WORLD_SIZE="2")
    assert done.returncode == 130 and "KeyboardInterrupt" in done.stderr and "tensor(3.)" in done.stderr
    assert "trace, rank 1: 12 B copied, over the limit of 11 B" in done.stderr
    report = json.loads((tmp_path / "out.rank1.json").read_text())
    assert (report["rank"], report["total_bytes"]) == (1, 12) and report == json.loads(done.stdout)


@pytest.mark.parametrize("flag", ["--max-copied", "--max-memory"])
def test_a_limit_decides_the_exit_code_of_a_script_that_ends_well(cli, profile, monkeypatch, flag):
    found = profile("torch.ones(100).clone()")
    monkeypatch.setattr(script_runner, "trace_script", lambda *args: (0, found))
    kept, passed = (cli("trace", flag, limit, "--ascii", "train.py") for limit in ("1kB", "399"))
    assert (kept.code, passed.code) == (0, 1) and f"over the limit of 399 B ({flag})" in passed.err
    assert "Alive at the peak" in kept.err and kept.err.isascii()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "name the script"),
        (["gone.py"], "cannot read gone.py"),
        (["python", "train.py"], "write: tensorscope trace SCRIPT"),
        (["-m", "torch.distributed.run"], "-m tensorscope trace"),
        (["--max-copied", "lots", "train.py"], "--max-copied"),
        (["--report", "train.py", "data.txt"], "overwrite"),
        (["--report", "gone/out.json", "train.py"], "there is no folder"),
    ],
)
def test_refusals(cli, args, words):
    done = cli("trace", *args)
    assert done.code == 2 and words in done.err


@pytest.mark.parametrize("module", ["no_such_module", "json.no_such_module"])
def test_a_missing_module(traced, module):
    done = traced("", "-m", module)
    assert done.returncode == 2 and "no_such_module" in done.stderr and "Traceback" not in done.stderr
