"""Axis names, from einops patterns and jaxtyping annotations."""

import re
from dataclasses import dataclass

Axes = tuple[str, ...]
Groups = tuple[Axes, ...]
_ELLIPSIS = "..."


def _groups(side: str, hidden: int) -> Groups:
    """One group a dim. An ellipsis becomes `hidden` axes, named …0, …1 and so on."""
    side = side.replace("…", _ELLIPSIS).replace(_ELLIPSIS, " ".join(f"…{n}" for n in range(hidden)))
    found = re.findall(r"\(([^()]*)\)|([^\s()]+)", side)
    return tuple(tuple(name for name in (inside or alone).split() if name != "1") for inside, alone in found)


def _hidden(side: str, rank: int) -> int:
    return max(0, rank - len(_groups(side, 0)))


def _labels(groups: Groups) -> Axes:
    return tuple(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


def name_dims(side: str, rank: int) -> Axes:
    """The label of each dim under one side of a pattern; empty when the side does not fit the rank."""
    labels = _labels(_groups(side, _hidden(side, rank)))
    return labels if len(labels) == rank else ()


def annotated_dims(spec: str, rank: int) -> Axes:
    """The same for jaxtyping's "batch seq d", where `*batch` stands for any number of dims."""
    words = [_ELLIPSIS if word.lstrip("#").startswith("*") else word.lstrip("#_?") or "1" for word in spec.split()]
    named = name_dims(" ".join(word.partition("=")[0] for word in words), rank)
    return tuple("" if name == "()" or name.isdigit() else name for name in named)


@dataclass(frozen=True)
class EinopsStages:
    """The axes after each stage that einops goes through."""

    given: Axes
    split: Axes
    permuted: Axes
    reduced: Axes
    expanded: Axes
    result: Axes

    @classmethod
    def of(cls, pattern: str, rank: int) -> "EinopsStages":
        left_side, _, right_side = pattern.partition("->")
        hidden = _hidden(left_side, rank)
        left, right = _groups(left_side, hidden), _groups(right_side, hidden)
        before, after = (tuple(name for group in side for name in group) for side in (left, right))
        kept = tuple(name for name in after if name in before and not name.isdigit())
        dropped = tuple(name for name in before if name not in kept)
        return cls(_labels(left), before, kept + dropped, kept, after, _labels(right))


def pattern_side(axes: Axes, rank: int) -> str:
    """A left side for `rearrange`: the known names where they are usable, and letters for the rest."""
    names = [re.sub(r"\W+", "_", name).strip("_") for name in axes or [""] * rank]
    spare = (name for name in (*"abcdefghijk", *(f"d{n}" for n in range(2 * rank))) if name not in names)
    usable = [name.isidentifier() and name not in names[:dim] for dim, name in enumerate(names)]
    return " ".join(name if good else next(spare) for name, good in zip(names, usable, strict=True))
