"""The screenshot command and function, as other people's snapshot tests use them."""

import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tensorscope
from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.ui.panes import PANES
from tests.harness import running, synchronous

MANUAL = Path(__file__).parents[2] / "docs/snapshots.md"


def test_the_function_gives_the_command_s_picture_even_inside_an_event_loop(cli, tmp_path, monkeypatch):
    code, keys = "-torch.randn(3, 3)", ["escape", "right"]
    assert cli("screenshot", tmp_path / "a.svg", "--size", "80x24", f"-c={code}", "--keys", *keys).code == 0

    async def inside():
        return tensorscope.screenshot(code, size=(80, 24), keys=keys, svg=True)

    monkeypatch.chdir(tmp_path)
    for name, value in {"NO_COLOR": "1", "TERM": "dumb", "COLUMNS": "33", "LC_ALL": "C"}.items():
        monkeypatch.setenv(name, value)
    svg = asyncio.run(inside())
    assert svg == (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert "[0,&#160;1]" in svg and 'url("http' not in svg


def test_check_accepts_a_golden_as_git_checks_it_out_and_prints_a_difference(cli, tmp_path):
    golden = tmp_path / "golden.txt"
    assert cli("screenshot", golden, "-c", "x = torch.eye(3)").code == 0
    golden.write_bytes(saved := b"\xef\xbb\xbf" + golden.read_bytes().replace(b"\n", b"\r\n"))
    golden.chmod(0o444)
    assert cli("screenshot", golden, "--check", "-c", "x = torch.eye(3)").code == 0
    done = cli("screenshot", golden, "--check", "-c", "x = torch.ones(2)")
    assert done.code == 1 and "differs" in done.err and golden.read_bytes() == saved
    assert re.search(r"(?m)^-.*torch.eye\(3\)", done.out) and re.search(r"(?m)^\+.*torch.ones\(2\)", done.out)


def test_strict_sees_a_failed_step_that_is_not_the_last_and_writes_nothing(cli, tmp_path):
    done = cli("screenshot", tmp_path / "a.txt", "--strict", "-c", "1", "-c", "x = nothing", "-c", "2")
    assert done.code == 1 and "step 2 failed: NameError" in done.err and not list(tmp_path.iterdir())


def test_the_manual_s_recipe_makes_checks_and_protects_a_golden(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    script, golden, names = tmp_path / "attention.py", tmp_path / "attention.txt", {"__file__": tmp_path / "test.py"}
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], names)
    script.write_text("import torch\nscores = torch.eye(3).t()\n")
    names["test_attention_layout"]()
    first = golden.read_text("utf-8")
    assert "scores" in first
    script.write_text("import torch\nscores = torch.eye(3)\n")
    with pytest.raises(AssertionError):
        names["test_attention_layout"]()
    script.write_text("import torch\nscores = torch.eye(3).view(4)\n")
    monkeypatch.setenv("UPDATE_GOLDENS", "1")
    with pytest.raises(UserCodeError, match="step 2 failed"):
        names["test_attention_layout"]()
    assert golden.read_text("utf-8") == first


def test_the_function_names_a_bad_option():
    with pytest.raises(InputError, match="unknown pane 'bnech'"):
        tensorscope.screenshot(pane="bnech")


@pytest.mark.parametrize("pane", PANES)
@synchronous
async def test_a_pane_opens_alike_with_a_gpu_and_with_other_cores(pane, monkeypatch):
    async with running(pane=pane) as ui:
        here = ui.text
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **options: torch.device("cuda"))
    # An optimizer asks the accelerator whether a graph is being captured.
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: SimpleNamespace(is_capturing=lambda: False))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 96)
    async with running(pane=pane) as ui:
        assert ui.app.shared.session.device == "cuda" and ui.text == here


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["a.png"], ".svg"),
        (["a.txt", "--size", "big"], "--size"),
        (["a.txt", "--set", "shwo=x"], "show"),
        (["a.txt", "absent.py"], "absent.py"),
        (["a.txt", "--check"], "without --check"),
    ],
)
def test_a_bad_screenshot_request_names_the_cause(cli, tmp_path, monkeypatch, args, words):
    monkeypatch.chdir(tmp_path)
    done = cli("screenshot", *args)
    assert done.code == 2 and words in done.err
    assert not list(tmp_path.iterdir())
