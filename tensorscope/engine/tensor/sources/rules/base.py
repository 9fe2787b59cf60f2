"""What the rules have in common."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed, Picks, whole
from tensorscope.engine.tensor.sources.tape import Entry, Operand


class Read(NamedTuple):
    operand: Operand
    picks: Picks
    selects: bool = False
    """It is an index or a mask: it chose what was read, and takes no part in the arithmetic."""
    weights: NDArray[Any] | None = None
    """What a linear operation multiplied each element by, when one element of its result is followed."""


Rule = Callable[[Entry, int, Indices], Iterable[Read]]
"""Takes the call, the number of one of its outputs, and some elements of that output."""


def broadcast(operand: Operand, at: Indices, selects: bool = False) -> Read:
    """The elements that broadcasting lines up with `at`."""
    own = at[len(at) - len(operand.shape) :]
    return Read(operand, tuple(i * (size > 1) for i, size in zip(own, operand.shape, strict=True)), selects)


def all_of(operand: Operand) -> Read:
    return Read(operand, whole(operand.shape))


def present(entry: Entry, *names: str) -> list[Operand]:
    """Those of the optional tensor arguments that were given."""
    return [operand for name in names if isinstance(operand := entry.args.get(name), Operand)]


def only_first_output(entry: Entry, output: int) -> None:
    if output:
        raise NotFollowed(f"Only the first result of {entry.info.name} has a rule.")


def chosen(at: Indices, keep: NDArray[np.bool_]) -> Indices:
    return tuple(index[keep] for index in at)
