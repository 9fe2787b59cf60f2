"""The lesson format, version 1. docs/lessons.md describes it."""

import ast
import re
import shlex
import textwrap
import warnings
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from tensorscope.core.errors import InputError
from tensorscope.core.steps import statements
from tensorscope.core.text.names import advice, clip
from tensorscope.learn.model import CODE_PANE, Lesson, LessonCode, LessonStep, Scene
from tensorscope.learn.sentences import Mistake, is_expression, read_sentence
from tensorscope.learn.settings import PANES

FORMAT = 1
LARGEST_LESSON, LONGEST_LINE, MOST_CHOICES = 200_000, 1_000, 5
_TAKE_TEXT = ("@pane", "@claim", "@choices", "@answer", "@task")
_SECTIONS = ("@reveal", "@without-gpu")
_DIRECTIVES = (*_TAKE_TEXT, *_SECTIONS, "@fails", "@fresh")
_OF_THE_STEP = ("@choices", "@answer", "@task", "@fresh", *_SECTIONS)
Line = tuple[int, str]


@dataclass
class _Draft:
    """The lines of one scene, by kind."""

    line: int
    text: list[Line] = field(default_factory=list)
    statements: list[LessonCode] = field(default_factory=list)
    claims: list[LessonCode] = field(default_factory=list)
    directives: dict[str, Line] = field(default_factory=dict)


def parse_lesson(text: str, path: Path) -> Lesson:
    """Raises InputError, with the line."""
    if len(text) > LARGEST_LESSON:
        raise InputError(f"{path} is over {LARGEST_LESSON:,} characters, the limit for a lesson")
    try:
        return _lesson(text, path)
    except Mistake as mistake:
        raise InputError(f"{path}, line {mistake.line}: {mistake}") from None


def _lesson(text: str, path: Path) -> Lesson:
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if not line.startswith("//")]
    sections: list[list[Line]] = [[]]
    for number, line in lines:
        if len(line) > LONGEST_LINE:
            raise Mistake(number, f"the line is over {LONGEST_LINE:,} characters")
        if re.match(r"##(?!#)", line):
            sections.append([])
        sections[-1].append((number, line))
    title, summary = _heading([(number, line) for number, line in sections[0] if line])
    if len(sections) == 1:
        raise Mistake(lines[-1][0], "the lesson has no step; start one with ## and its title")
    return Lesson(path.stem, path, title, summary, tuple(map(_step, sections[1:])))


def _heading(lines: list[Line]) -> tuple[str, str]:
    (number, first), *rest = lines or [(1, "")]
    if not (version := re.fullmatch(r"@format\s+(\d{1,9})", first)):
        raise Mistake(number, f"a lesson starts with @format {FORMAT}")
    if int(version[1]) != FORMAT:
        raise Mistake(number, f"this is format {version[1]}, and this version of tensorscope reads format {FORMAT}")
    if not rest or not re.match(r"#\s+\S", rest[0][1]):
        raise Mistake(rest[0][0] if rest else number, "after @format comes # and the lesson's title")
    for number, line in rest[1:]:
        if line[0] in "@#" or line[0].isspace():
            raise Mistake(number, "only a summary can follow the title; start a step with ## and its title")
    return rest[0][1][1:].strip(), " ".join(line for _, line in rest[1:])


def _step(lines: list[Line]) -> LessonStep:
    start, title = lines[0][0], lines[0][1][2:].strip()
    if not title:
        raise Mistake(start, "the step has no title")
    drafts = [_Draft(start)]
    said: dict[str, Line] = {}
    for is_code, group in groupby(_without_outer_blanks(lines[1:]), key=lambda line: line[1][:1].isspace()):
        if is_code:
            drafts[-1].statements += _statements(list(group))
            continue
        for number, line in group:
            if line.startswith("@"):
                _direct(number, line, drafts, said)
            elif line.startswith(("#", "```", ">>>")):
                raise Mistake(number, "a step starts with ##, code is indented, and a comment starts with //")
            else:
                drafts[-1].text.append((number, line))
    _check_kind(said)
    first = _scene(drafts[0], None)
    second = _scene(drafts[1], first if "@reveal" in said else None) if drafts[1:] else None
    return LessonStep(
        title,
        first,
        reveal=second if "@reveal" in said else None,
        choices=_choices(*said["@choices"]) if "@choices" in said else (),
        answer=read_sentence([said["@answer"]]) if "@answer" in said else None,
        task=_condition(*said["@task"]) if "@task" in said else None,
        fresh="@fresh" in said,
        without_gpu=second if "@without-gpu" in said else None,
    )


def _without_outer_blanks(lines: list[Line]) -> list[Line]:
    """An empty line stays only after code, as part of it."""
    kept: list[Line] = []
    for number, line in lines:
        if line or (kept and kept[-1][1][:1].isspace()):
            kept.append((number, line or " "))
    return kept


def _direct(number: int, line: str, drafts: list[_Draft], said: dict[str, Line]) -> None:
    word, rest = [*line.split(maxsplit=1), ""][:2]
    if word not in _DIRECTIVES:
        raise Mistake(number, f"unknown directive {clip(word)}; {advice(word, _DIRECTIVES)}")
    if bool(rest) != (word in _TAKE_TEXT):
        raise Mistake(number, f"{word} stands alone on its line" if rest else f"{word} needs more on its line")
    if word == "@claim":
        drafts[-1].claims.append(_condition(number, rest))
        return
    known = said if word in _OF_THE_STEP else drafts[-1].directives
    if word in known:
        raise Mistake(number, f"{word} was already given on line {known[word][0]}")
    known[word] = number, rest
    if word in _SECTIONS:
        drafts.append(_Draft(number))


def _check_kind(said: dict[str, Line]) -> None:
    for one, other in (("@choices", "@task"), _SECTIONS):
        if one in said and other in said:
            raise Mistake(max(said[one], said[other])[0], f"a step cannot have both {one} and {other}")
    for word, needed in (
        ("@choices", "@answer"),
        ("@answer", "@choices"),
        ("@choices", "@reveal"),
        ("@task", "@reveal"),
    ):
        if word in said and needed not in said:
            raise Mistake(said[word][0], f"{word} needs {needed} in the same step")


def _scene(draft: _Draft, earlier: Scene | None) -> Scene:
    if not draft.text:
        raise Mistake(draft.line, "there is no text to show here")
    if "@fails" in draft.directives and not draft.statements:
        raise Mistake(draft.directives["@fails"][0], "@fails needs code that fails")
    text, fails = read_sentence(draft.text), "@fails" in draft.directives
    scene = Scene(draft.line, text, tuple(draft.statements), tuple(draft.claims), fails, pane_line=draft.line)
    if "@pane" in draft.directives:
        number, words = draft.directives["@pane"]
        pane, settings = _pane(number, words)
        return replace(scene, pane=pane, settings=settings, pane_line=number)
    # The Tensor pane follows the newest result unless it is told otherwise.
    if earlier and earlier.pane != "tensor":
        return replace(scene, pane=earlier.pane, settings=earlier.settings, pane_line=earlier.pane_line)
    return scene


def _pane(number: int, text: str) -> tuple[str, dict[str, str]]:
    reader = shlex.shlex(text, posix=True)
    # A Windows path keeps its backslashes.
    reader.whitespace_split, reader.commenters, reader.escape = True, "", ""
    try:
        name, *words = reader
    except ValueError:
        raise Mistake(number, "a quote is not closed") from None
    if name.lower() not in PANES:
        raise Mistake(number, f"unknown pane {clip(name)!r}; {advice(name, PANES)}")
    for word in words:
        if "=" not in word:
            raise Mistake(number, f"a setting is KEY=VALUE, with quotes around spaces; not {clip(word)!r}")
    if words and name.lower() == CODE_PANE:
        raise Mistake(number, f"the {CODE_PANE} listing has no settings")
    return name.lower(), dict(word.split("=", 1) for word in words)


def _choices(number: int, text: str) -> tuple[str, ...]:
    choices = tuple(choice.strip() for choice in text.split("|"))
    if not (2 <= len(set(choices)) == len(choices) <= MOST_CHOICES and all(choices)):
        raise Mistake(number, f"give 2 to {MOST_CHOICES} different choices, with | between them")
    return choices


def _condition(number: int, code: str) -> LessonCode:
    if not is_expression(code):
        raise Mistake(number, f"{clip(code)} is not a Python expression")
    return LessonCode(number, code)


def _statements(lines: list[Line]) -> list[LessonCode]:
    code = textwrap.dedent("\n".join(line.replace("\xa0", " ").expandtabs(4) for _, line in lines))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except statements.UNPARSABLE as error:
        at = min(getattr(error, "lineno", None) or 1, len(lines))
        cause = getattr(error, "msg", "it is nested too deeply")
        raise Mistake(lines[at - 1][0], f"an indented line is Python, and this is not valid: {cause}") from None
    found, rows = [], code.split("\n")
    for node, text in zip(tree.body, statements.split(code), strict=True):
        # A comment at the end of a statement is part of the teaching.
        rest = rows[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :].decode()
        found.append(LessonCode(lines[node.lineno - 1][0], text + rest * rest.lstrip().startswith("#")))
    return found
