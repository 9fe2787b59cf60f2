"""The commands, code and links in the manual work."""

import argparse
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.cli import app, screenshot, show
from tensorscope.cli.main import COMMANDS
from tensorscope.core.gpus import GPUS
from tensorscope.learn import library
from tests.harness import InlineEngine

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
SHORTER = {"bench": ["--seconds", "0.2"], "step": ["--layers", "1", "--steps", "2", "--batch", "2"]}


def example_in(page, words):
    return next(
        code for code in re.findall(r"```\w*\n(.*?)```", TEXTS[ROOT / "docs" / page], re.DOTALL) if words in code
    )


def quoted_commands():
    for text in TEXTS.values():
        blocks = "\n".join(re.findall(r"```\w*\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
        yield from re.findall(r"(?m)^(?:\$ )?tensorscope (?!.*·)(.*)$", blocks)
    yield from re.findall(r"\| `tensorscope (.*?)` \|", TEXTS[PAGES[0]])


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The files that the manual supposes its reader to have."""
    monkeypatch.chdir(tmp_path)
    weights = {"w": torch.randn(4, 4), "h.attn.bias": torch.ones(2)}
    Path("path/to/gpt2").mkdir(parents=True)
    for name in ("model.safetensors", "path/to/gpt2/model.safetensors"):
        save_file(weights, name)
    torch.save(weights, "run.pt")
    for name in ("tokens.bin", "train.bin"):
        np.arange(300, 4096, dtype="uint16").tofile(name)
    for name in ("train.py", "attention.py"):
        Path(name).write_text("import torch\nx = torch.eye(3).t().reshape(9)\n")
    Path("path/to/config.json").write_text('{"model_type": "gpt2"}')
    Path("my_model.py").write_text(example_in("train.md", "def build"))
    Path("mine.txt").write_text(example_in("lessons.md", "@format"))
    Path("run.json").write_bytes((ROOT / "tests/bench/cpu-run.json").read_bytes())


# The lessons' own tests run `learn --check`.
@pytest.mark.parametrize("line", sorted({line for line in quoted_commands() if not line.startswith("learn --check")}))
def test_a_quoted_command_works(line, cli, users_folder, monkeypatch):
    # An engine in a process of its own would import torch again for each command.
    if "lesson=" not in line:  # A lesson changes its engine's working folder.
        monkeypatch.setattr(screenshot, "EngineProcess", lambda: None)
        for command in (screenshot, show):
            monkeypatch.setattr(command, "EngineClient", lambda *process: InlineEngine())
    words = shlex.split(line, comments=True)
    words += SHORTER.get(words[0], [])
    if words[0] not in COMMANDS:
        words = ["screenshot", "app.txt", *words]
    if words[0] == "screenshot" and "--check" in words:
        assert cli(*(word for word in words if word != "--check")).code == 0
    opened = []
    monkeypatch.setattr(app, "open_app", lambda startup: opened.append(startup) or 0)
    done = cli(*words)
    shows_a_failure = "view(9)" in line
    assert (done.code, "Traceback" in done.err) == (shows_a_failure, False), done.err
    assert done.out or done.err or opened or Path(words[1]).stat().st_size


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_an_example_that_parses(name, cli):
    done = cli(*name.split(), "--help")
    example = shlex.split(re.search(r"examples?:\n +tensorscope (.*)", done.out)[1].removeprefix(name), comments=True)
    command, parser = import_module(f"tensorscope.cli.{name or 'app'}"), argparse.ArgumentParser()
    command.describe(parser)
    assert getattr(command, "parse", argparse.ArgumentParser.parse_args)(parser, example)


def test_the_python_examples_run(capsys):
    for code in re.findall(r"```python\n(.*?)```", TEXTS[ROOT / "docs/python.md"], re.DOTALL):
        exec(code, {})
        assert ("Copies" if "trace()" in code else "Storage") in capsys.readouterr().out


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/trace.md"], ids=lambda page: page.name)
def test_the_quoted_report_is_the_real_one(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(example_in("trace.md", "history.append"))
    command, *quoted = example_in(page, "$ tensorscope trace").splitlines()
    real = cli(*command.split()[2:]).err.splitlines()
    assert [line for line in quoted if line not in [*real, "…"]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", TEXTS[page])
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("gpu", GPUS, ids=lambda gpu: gpu.name)
def test_the_table_of_gpus_is_the_program_s(gpu):
    rates = (gpu.dense_tflops.get(rating) for rating in ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8"))
    cells = [f"{number:,g}" if number else "–" for number in (gpu.memory_gb, gpu.bandwidth_gb_s, *rates)]
    line = f"| {gpu.name} | {' | '.join(cells)} |"
    assert line in TEXTS[ROOT / "docs/gpus.md"].splitlines(), line


def test_every_lesson_file_is_in_the_course():
    assert {file.stem for file in (ROOT / "tensorscope/learn/lessons").iterdir()} == set(library.NAMES)
