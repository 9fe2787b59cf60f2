"""tests/learn/test_check.py allows the built-in lessons no such note, so they get only the hints that they teach."""

LESSON = """\
@format 1
# Hints
## On purpose
text
    torch.zeros(1).log()
@claim last.hints == ["non-finite"]
## By mistake
text
    torch.ones(3, 1) - torch.ones(3)
    x = 1
"""


def test_checking_a_lesson_notes_a_hint_that_no_claim_names(cli, tmp_path):
    (tmp_path / "hints.txt").write_text(LESSON)
    (lesson,) = cli("learn", tmp_path / "hints.txt", "--check", "--json").json["lessons"]
    (note,) = lesson["notes"]
    assert note["line"] == 9 and "outer-broadcast" in note["message"]
    assert lesson["failures"] == []
