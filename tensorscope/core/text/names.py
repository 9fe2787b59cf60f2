"""Look up a name as people type it, or say which valid one is nearest."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tensorscope.core.errors import InputError

T = TypeVar("T")
_MOST_LISTED = 12
YES_OR_NO = dict.fromkeys(("yes", "on", "true", "1"), True) | dict.fromkeys(("no", "off", "false", "0"), False)


def fold(name: str) -> str:
    """Drop what spellings of one name differ in: letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def clip(text: str, most: int = 60) -> str:
    """Shorten user text that a message quotes."""
    return text if len(text) <= most else text[: most - 1] + "…"


def pick(name: str, choices: Mapping[str, T], kind: str) -> T:
    """The value whose key is `name`. Aliases are further keys; put the usual spellings first."""
    wanted = fold(name)
    for spelling, value in choices.items():
        if fold(spelling) == wanted:
            return value
    raise InputError(f"unknown {kind} {clip(name)!r}; {advice(name, choices)}")


def pick_word(name: str, words: Iterable[str], kind: str) -> str:
    return pick(name, {word: word for word in words}, kind)


def advice(name: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    spellings = {fold(choice): choice for choice in choices}
    if close := get_close_matches(fold(clip(name)), spellings, n=1):
        return f"did you mean {spellings[close[0]]}?"
    listed = list(spellings.values())
    return f"choose from {', '.join(listed[:_MOST_LISTED])}{', …' if listed[_MOST_LISTED:] else ''}"
