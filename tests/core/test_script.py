from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorscope.core.errors import InputError
from tensorscope.core.steps import script, statements
from tensorscope.core.steps.script import ScriptEntry

FORMAT_1 = Path(__file__).parents[1] / "samples" / "steps-format-1.txt"
ENTRIES = [
    ScriptEntry("x = torch.arange(6).view(2, 3)"),
    ScriptEntry("x.t()", gives_last_result=True),
    ScriptEntry("_.view(6)", "failed"),
    ScriptEntry("while True: pass", "not run"),
    ScriptEntry("def twice(é):\n    return 2 * é"),
    ScriptEntry("from jaxtyping import Float"),
    ScriptEntry("y = twice(_)"),
]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("a = 'é'; b = 2  # note", ["a = 'é'", "b = 2"]),
        ("@cache\ndef f():\n    pass\nf()", ["@cache\ndef f():\n    pass", "f()"]),
        ("    a = 1\n    b = 2", ["a = 1", "b = 2"]),
        ("a = 1\n1 +* 2\nif a:\n    b\nelse:\n    c", ["a = 1", "1 +* 2", "if a:\n    b\nelse:\n    c"]),
        ("a = (1,\nb = 2\nc = '''\nd\n'''", ["a = (1,", "b = 2", "c = '''\nd\n'''"]),
        ("a = 1\n\x0c\nb = 2", ["a = 1", "b = 2"]),
        ("# only a comment", []),
    ],
)
def test_statements_are_split_even_around_a_syntax_error(code, expected):
    assert statements.split(code) == expected


@given(st.text("ab=():'\"\\#;@\n \t1é\0", max_size=30))
def test_any_text_splits_and_survives_saving(text):
    parts = statements.split(text)
    assert [entry.code for entry in script.load(script.dump([ScriptEntry(part) for part in parts]), "s.py")] == parts


@pytest.mark.parametrize(
    ("code", "unfinished"),
    [
        ("x = 1", False),
        ("f(1,", True),
        ("if x:", True),
        ("if x:\n    y", True),
        ("if x:\n    y\n    ", False),
        ("1 +* 2", False),
    ],
)
def test_the_prompt_knows_when_a_block_is_open(code, unfinished):
    assert statements.is_unfinished(code) == unfinished


@pytest.mark.parametrize("text", [script.dump(ENTRIES), FORMAT_1.read_text(encoding="utf-8")], ids=["now", "format 1"])
def test_saved_steps_reopen_whole(text):
    loaded = script.load(text, "steps.py")
    assert [entry.code for entry in loaded] == [entry.code for entry in ENTRIES]
    assert [entry.code for entry in loaded if entry.outcome == "not run"] == ["while True: pass"]


def test_a_saved_script_runs_by_itself(capsys):
    names = {}
    exec(script.dump(ENTRIES), names)
    assert names["y"].tolist() == [[0, 6], [2, 8], [4, 10]]
    assert "view size is not compatible" in capsys.readouterr().out


def test_an_import_added_to_the_header_is_kept():
    text = script.dump([ScriptEntry("math.pi")]).replace("import random\n", "import math\nimport random\n")
    assert [entry.code for entry in script.load(text, "steps.py")] == ["import math", "math.pi"]


def test_a_later_format_is_refused_by_name():
    with pytest.raises(InputError, match=r"steps\.py has steps in format 2"):
        script.load(script.dump([]).replace("format 1", "format 2"), "steps.py")
