"""Look up a name as people type it, or say which valid one it misspells."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tensorscope.core.errors import InputError

T = TypeVar("T")
_LONGEST_NAME, _SHORTEST_WORD = 200, 6
_MOST_LISTED = 12
_MOST_TYPOS = 2
_LONG_WORD = 8
YES_OR_NO = dict.fromkeys(("yes", "on", "true", "1"), True) | dict.fromkeys(("no", "off", "false", "0"), False)


def fold(name: str) -> str:
    """Drop what spellings of one name differ in: letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def clip(text: str, most: int = 60) -> str:
    """Shorten user text that a message quotes."""
    return text if len(text) <= most else text[: most - 1] + "…"


def short_name(name: str, most: int) -> str:
    """Shorten a dotted name, keeping the numbers and the ends of the words that tell one layer from another."""
    if len(name) <= most:
        return name
    parts = name[-_LONGEST_NAME:].split(".")
    numbered = next((place for place, part in enumerate(parts) if part.isdecimal()), 0)
    for dropped in range(1, numbered + 1):
        if len(short := "…" + ".".join(parts[dropped:])) <= most:
            return short
    lead, parts = "…" * (numbered > 0), parts[numbered:]
    while (excess := len(lead + ".".join(parts)) - most) > 0:
        longest, *others = sorted(range(len(parts)), key=lambda place: -len(parts[place]))
        if len(parts[longest]) <= _SHORTEST_WORD:
            return "…" + name[len(name) - most + 1 :]
        room = max(len(parts[longest]) - excess, _SHORTEST_WORD, len(parts[others[0]]) - 1 if others else 0)
        parts[longest] = parts[longest][: room // 2] + "…" + parts[longest][-((room - 1) // 2) :]
    return lead + ".".join(parts)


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
    listed = list({fold(choice): choice for choice in choices}.values())
    if meant := misspelt(name, listed):
        return f"did you mean {meant}?"
    return f"choose from {', '.join(listed[:_MOST_LISTED])}{', …' if listed[_MOST_LISTED:] else ''}"


def misspelt(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is a slip of the keys for, and never one that merely looks like it.

    Numbers and the short codes around them tell things apart, so 4080 is no slip for 4090, nor A100 for H100, nor
    uint4 for int4. Only a word can be misspelt.
    """
    typed = _words(clip(name))
    typos = {choice: sum(map(_typos, typed, words)) for choice in choices if len(words := _words(choice)) == len(typed)}
    return min((choice for choice in typos if typos[choice] <= _MOST_TYPOS), key=typos.__getitem__, default=None)


def _words(name: str) -> list[str]:
    """Runs of digits and runs of letters. A name without a number is one word."""
    return re.findall(r"\d+|[^\W\d_]+", name.casefold()) if re.search(r"\d", name) else [fold(name)]


def _typos(typed: str, word: str) -> float:
    """How many letters are wrong, missing, extra or out of place; inf if that makes it another word."""
    from difflib import SequenceMatcher

    if typed == word:
        return 0
    longest, same_letters = max(len(typed), len(word)), sorted(typed) == sorted(word)
    if word.isdecimal() or not (same_letters or (longest > 2 and typed[:1] == word[:1])):
        return math.inf
    wrong = longest - sum(match.size for match in SequenceMatcher(None, typed, word).get_matching_blocks())
    return wrong if wrong == 1 or longest >= _LONG_WORD else math.inf
