"""The lessons that come with the program, and finding one by its name or its file."""

import os
import re
from functools import cache
from pathlib import Path

from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path, read_text
from tensorscope.core.text.names import clip, fold, pick_word
from tensorscope.learn.model import Lesson, Place
from tensorscope.learn.parse import parse_lesson

_COURSE = (
    "napkin", "tensors", "dtypes", "devices", "strides", "views", "operations", "einops", "flops", "intensity",
    "gradients", "parameters", "data", "optimizers", "training", "precision", "profiling",
)  # fmt: skip
_BUILT_IN = Path(__file__).parent / "lessons"
NAMES = tuple(name for name in _COURSE if (_BUILT_IN / f"{name}.txt").exists())


def load(path: Path) -> Lesson:
    return parse_lesson(read_text(path), path)


@cache
def built_in(name: str) -> Lesson:
    return load(_BUILT_IN / f"{name}.txt")


def find(text: str) -> Place:
    """`views`, `views:4`, `mine.txt` or `mine.txt:4`. A lesson's name wins over a file or a folder of that name."""
    found = None if os.path.lexists(text) else re.fullmatch(r"(.+):\s*(-?\d{1,9}|[^:/\\.]*)\s*", text, re.DOTALL)
    name, number = (found[1], found[2]) if found else (text, "1")
    is_file = fold(name) not in NAMES and (re.search(r"[./\\]", name) or os.path.lexists(name))
    lesson = load(as_path(name)) if is_file else built_in(pick_word(name, NAMES, "lesson"))
    if not (re.fullmatch(r"[0-9]{1,9}", number) and 1 <= int(number) <= len(lesson.steps)):
        raise InputError(f"{lesson.name} has steps 1 to {len(lesson.steps)}, not {clip(number)!r}")
    return Place(lesson, int(number) - 1)


def reread(place: Place) -> Place:
    """The nearest place in the lesson as its file is now. Raises InputError if an edit has broken it."""
    old = place.lesson
    if old.path.parent == _BUILT_IN or not old.path.is_file() or (lesson := load(old.path)) == old:
        return place
    index = min(place.index, len(lesson.steps) - 1)
    return Place(lesson, index, place.revealed and lesson.steps[index].reveal is not None)


def onward(place: Place, by: int) -> Place | None:
    """The next place, or with -1 the one before. The built-in lessons run on into each other."""
    if neighbour := place.neighbour(by):
        return neighbour
    name = place.lesson.name
    if name not in NAMES or place.lesson is not built_in(name) or not 0 <= NAMES.index(name) + by < len(NAMES):
        return None
    places = list(built_in(NAMES[NAMES.index(name) + by]).places())
    return places[0 if by > 0 else -1]
