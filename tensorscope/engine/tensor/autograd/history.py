"""What the steps so far did to autograd's graphs. It holds no tensor and no node, and so keeps no memory alive."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakKeyDictionary

import torch

from tensorscope.core.text.names import clip
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.sites import Line
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.tensor.autograd import nodes

_MOST_REMEMBERED = 50_000
_MOST_PASSES = 16
_LONGEST_CODE = 48


@dataclass(frozen=True, slots=True)
class Place:
    step: int
    line: Line | None = None

    @property
    def code(self) -> str:
        return self.line.code if self.line else ""

    def __str__(self) -> str:
        return f"step {self.step}" + (f" ({clip(self.code, _LONGEST_CODE)})" if self.code else "")


@dataclass(frozen=True, slots=True)
class Write:
    place: Place
    by_optimizer: bool = False


class CutKind(Enum):
    """Why a result has no graph, though it was computed from a tensor that requires a gradient."""

    NO_GRAD = auto()
    DETACHED = auto()
    WHOLE_NUMBERS = auto()
    LEFT_TORCH = auto()


@dataclass(frozen=True, slots=True)
class Cut:
    kind: CutKind
    op: str
    place: Place


class AutogradHistory:
    def __init__(self) -> None:
        self.writes: WeakKeyDictionary[Storage, dict[int, Write]] = WeakKeyDictionary()
        """By the version that the tensor had before."""
        self.cuts: WeakKeyDictionary[Storage, Cut] = WeakKeyDictionary()
        self.passes: deque[tuple[Place, frozenset[int]]] = deque(maxlen=_MOST_PASSES)
        """The backward passes that freed their graphs, each with the numbers of its nodes."""
        self.saved_storages: set[Storage] | None = None
        """Those that the variables' graphs keep, once that has been asked since the last step."""
        self._steps: list[tuple[int, int]] = []
        """The number of each step's first node, and of the step."""
        self._lines: dict[int, Line] = {}
        self._names: dict[int, str] = {}

    def begin_step(self, step: int) -> None:
        self._steps.append((torch_private.nodes_made(), step))
        self.saved_storages = None
        for table in (self._lines, self._names):
            for number in list(table)[: -_MOST_REMEMBERED // 2] if len(table) > _MOST_REMEMBERED else ():
                del table[number]

    def note_line(self, node_number: int, line: Line) -> None:
        self._lines[node_number] = line

    def note_name(self, name: str, tensor: torch.Tensor) -> None:
        """The first name stays, since later ones are mostly a function's arguments."""
        if (node := nodes.grad_fn(tensor)) is not None:
            self._names.setdefault(torch_private.node_number(node), name)

    def name_of(self, node: nodes.Node) -> str:
        return self._names.get(torch_private.node_number(node), "")

    def place_of(self, node: nodes.Node) -> Place | None:
        """None for a leaf, and for a node that the caller of `explore()` made."""
        number = torch_private.node_number(node)
        after = bisect_right(self._steps, number, key=lambda step: step[0])
        is_ours = after > 0 and nodes.leaf_of(node) is None
        return Place(self._steps[after - 1][1], self._lines.get(number)) if is_ours else None

    def in_words(self, node: nodes.Node) -> str:
        """Such as "relu in step 3 (h = layer(x).relu())"."""
        place, op = self.place_of(node), nodes.op_name(node)
        return ("to()" if op == "to" else op) + (f" in {place}" if place else "")
