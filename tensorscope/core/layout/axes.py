"""Axis names, from einops patterns and jaxtyping annotations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

Axes = tuple[str, ...]
Groups = tuple[Axes, ...]
_ELLIPSIS = "..."


def _groups(side: str, hidden: Axes) -> Groups:
    """One group a dim. An ellipsis becomes the `hidden` axes."""
    found = re.findall(r"\(([^()]*)\)|([^\s()]+)", side.replace("…", _ELLIPSIS).replace(_ELLIPSIS, " ... "))
    groups: list[Axes] = []
    for inside, alone in found:
        words = [word for word in (inside or alone).split() if word != "1"]
        names = tuple(name for word in words for name in (hidden if word == _ELLIPSIS else [word]))
        groups += [(name,) for name in names] if alone == _ELLIPSIS else [names]
    return tuple(groups)


def _hidden(side: str, rank: int, known: Axes = ()) -> Axes:
    """The names of the dims that a side's ellipsis stands for: those they already have, or else …0, …1 and so on."""
    marked = _groups(side, (_ELLIPSIS,))
    if (_ELLIPSIS,) not in marked:
        return ()
    start, count = marked.index((_ELLIPSIS,)), max(0, rank - len(marked) + 1)
    had = known[start : start + count] if len(known) == rank else ("",) * count
    taken = {name for group in marked for name in group}
    return tuple(name if name and name not in taken and had.count(name) == 1 else f"…{n}" for n, name in enumerate(had))


def dims_of_side(side: str, rank: int) -> Groups:
    """The axes in each dim. There are more or fewer than `rank` when the side does not fit.

    >>> dims_of_side("... (h d) 1", 3)
    (('…0',), ('h', 'd'), ())
    """
    return _groups(side, _hidden(side, rank))


def _labels(groups: Groups) -> Axes:
    return tuple(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


def name_dims(side: str, rank: int, hidden: Axes | None = None) -> Axes:
    """The label of each dim under one side of a pattern; empty when the side does not fit the rank.

    >>> name_dims("b ... (h d)", 4)
    ('b', '…0', '…1', '(h d)')
    >>> name_dims("(a ...)", 1)
    ('(a …)',)
    """
    if hidden is None:
        hidden = (
            _hidden(side, rank) if (_ELLIPSIS,) in _groups(re.sub(r"\([^()]*\)", "g", side), (_ELLIPSIS,)) else ("…",)
        )
    labels = _labels(_groups(side, hidden))
    return labels if len(labels) == rank else ()


def result_dims(pattern: str, rank: int, operands: Sequence[Axes | None]) -> Axes:
    """The labels of the result of an einops pattern, or of torch's einsum equation of single letters.

    `operands` has the names of each operand's dims, with "" for a dim that has none, or None if its rank is unknown.
    """
    for text in (pattern, re.sub(r"(\w)", r" \1 ", pattern)):
        left, _, right = text.partition("->")
        sides = left.split(",")
        hidden = None
        if len(sides) == len(operands) and None not in operands:
            found = [_hidden(side, len(axes or ()), axes or ()) for side, axes in zip(sides, operands, strict=True)]
            hidden = max(found, key=lambda names: (len(names), sum("…" not in name for name in names)))
        if labels := name_dims(right, rank, hidden):
            return labels
    return ()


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
    def of(cls, pattern: str, rank: int, known: Axes = ()) -> "EinopsStages":
        """`known` are the names that the input's dims already have."""
        left_side, _, right_side = pattern.partition("->")
        hidden = _hidden(left_side, rank, known)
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
