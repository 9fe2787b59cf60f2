import random
from pathlib import Path

import pytest

from tensorscope.core.errors import InputError
from tensorscope.learn import library
from tensorscope.learn.model import Code, Place
from tensorscope.learn.parse import parse_lesson
from tensorscope.protocol.learn import Expression

SAMPLE = Path(__file__).with_name("format-1.txt")
HEAD = "@format 1\n# Title\n## Step\n"


def test_the_sample_of_format_1_loads():
    lesson = library.load(SAMPLE)
    first, question, task, failing, on_gpu = lesson.steps
    assert (lesson.name, lesson.title) == ("format-1", "Squeezing")
    assert first.scene.text.parts[:3] == (Code("x"), " has shape ", Expression("x.shape"))
    assert Expression("x.nbytes", "bytes") in first.scene.text.parts
    assert first.scene.statements[0].code.endswith("# the middle dim is the odd one")
    assert first.scene.settings == {"cursor": "1, 0, 2"}
    assert (question.choices, task.kind, failing.scene.fails) == (("view", "copy"), "task", True)
    assert [scene.pane for gpu in (True, False) for scene in on_gpu.scenes(gpu)] == ["tensor", "dtypes"]


def test_the_documented_example_is_the_start_of_the_sample():
    page = (Path(__file__).parents[2] / "docs" / "lessons.md").read_text(encoding="utf-8")
    documented = parse_lesson(page[page.index("@format 1") :].partition("```")[0], SAMPLE)
    assert [(step.title, step.kind) for step in documented.steps] == [
        (step.title, step.kind) for step in library.load(SAMPLE).steps[:3]
    ]


def test_a_place_holds_the_solutions_before_it_and_nothing_from_before_a_fresh_start():
    lesson = library.load(SAMPLE)
    assert Place(lesson, 2).statements(gpu=False)[1:] == ["y = x.squeeze()"]
    assert Place(lesson, 3).statements(gpu=False)[2:] == ["z = y.unsqueeze(-1)", "x.squeeze(5)"]
    assert Place(lesson, 4).statements(gpu=True) == ['t = torch.ones(2, device="cuda")']


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    path = tmp_path / SAMPLE.name
    text = SAMPLE.read_text(encoding="utf-8").replace("    ", "\t").replace("\n", " \r\n")
    path.write_bytes(text.encode(encoding))
    assert library.load(path).steps == library.load(SAMPLE).steps


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "starts with @format 1"),
        ("\n@format 2\n# T", 2, "reads format 1"),
        ("@format 1\nTitle", 2, "title"),
        ("@format 1\n# T\n@claim True\n## S\ntext", 3, "only a summary"),
        ("@format 1\n# T", 2, "no step"),
        (HEAD, 3, "no text"),
        (HEAD + "text\n@clam True", 5, "did you mean @claim"),
        (HEAD + "text\n@claim x = 1", 5, "not a Python expression"),
        (HEAD + "text\n\n    x = 1\n\n    y = (\n", 8, "never closed"),
        (HEAD + "one\ntwo {x +}", 5, "no {expression}"),
        (HEAD + "{x:byts}", 4, "did you mean bytes"),
        (HEAD + "{x:999999999}", 4, "unknown format"),
        (HEAD + "a `b", 4, "not closed"),
        (HEAD + "text\n```python", 5, "code is indented"),
        (HEAD + "text\n@pane budgit", 5, "did you mean budget"),
        (HEAD + "text\n@pane tensor cursor=1, 2", 5, "quotes"),
        (HEAD + "text\n@pane tensor cursor='1", 5, "quote is not closed"),
        (HEAD + "text\n@pane code\n@pane code", 6, "already given on line 5"),
        (HEAD + "text\n@choices a | b\n@reveal\ntext", 5, "needs @answer"),
        (HEAD + "text\n@choices a | a\n@answer a\n@reveal\ntext", 5, "different choices"),
        (HEAD + "text\n@task True", 5, "needs @reveal"),
        (HEAD + "text\n@fails", 5, "needs code"),
        (HEAD + "text\n@reveal now", 5, "alone"),
        (HEAD + "word " * 100 + "\n" + "word " * 100, 5, "split it"),
    ],
)
def test_a_mistake_is_reported_with_its_line(text, line, words):
    with pytest.raises(InputError) as caught:
        parse_lesson(text, Path("mine.txt"))
    assert str(caught.value).startswith(f"mine.txt, line {line}: ") and words in str(caught.value)


def test_a_damaged_lesson_loads_or_is_refused_with_a_line():
    chance, text = random.Random(0), SAMPLE.read_text(encoding="utf-8")
    pieces = [*"{}`@#|:\"'\\\n\t (;é\x0c\xa0\u2028", "## ", "    ", "@reveal\n", "\n@pane ''\n", "\n  \\\n"]
    outcomes = set()
    for _ in range(1500):
        damaged = text
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(damaged))
            damaged = damaged[:at] + chance.choice(pieces) + damaged[at + chance.choice((0, 0, 1, 30)) :]
        try:
            outcomes.add(bool(parse_lesson(damaged, SAMPLE).steps))
        except InputError as error:
            assert ", line " in str(error)
            outcomes.add(False)
    assert outcomes == {True, False}


def test_finding_a_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("week:2.txt").write_text(HEAD + "text")
    assert [library.find(name).address for name in ("Views:4", "data", f"{SAMPLE}:5", "week:2.txt")] == [
        "views:4", "data:1", "format-1:5", "week:2:1",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("strydes", "did you mean strides"),
        ("views:0", "steps 1 to"),
        ("views:99", "steps 1 to"),
        ("views:x", "steps 1 to"),
        ("missing.txt", "cannot read"),
        ("", "unknown lesson"),
    ],
)
def test_the_command_refuses_what_is_not_there(cli, asked, words):
    done = cli("learn", asked)
    assert done.code == 2 and words in done.err
