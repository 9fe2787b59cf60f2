"""What a tensor inherits from the one it was made from: axis names, and the blame for its strides."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from types import FrameType

from tensorscope.core.layout.axes import Axes, EinopsStages
from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import Blocker
from tensorscope.engine.tensor.state.snapshot import StrideCause, StrideMismatch, TensorSnapshot

_KEEP_DIMS = {"slice", "split", "split_with_sizes", "clone", "_to_copy", "flip", "_softmax", "_log_softmax", "cat"}
_VERBS = {
    **dict.fromkeys(("t", "transpose", "t_", "transpose_"), "transposed it"),
    **dict.fromkeys(("slice", "select", "unbind"), "sliced it"),
    **dict.fromkeys(("split", "split_with_sizes"), "split it"),
    **dict.fromkeys(("clone", "_to_copy"), "copied it into this order"),
    "permute": "permuted it",
    "expand": "expanded it",
    "unfold": "unfolded it",
}
_DEEPEST_EINOPS_FRAME = 12


def _mismatches(layout: Layout) -> list[StrideMismatch]:
    """A view may split or merge other dims, but these two numbers stay the same through it."""
    dims = [(size, stride) for size, stride in zip(layout.shape, layout.stride, strict=True) if size != 1]
    return [(outer, size * stride) for (_, outer), (size, stride) in pairwise(dims) if outer != size * stride]


def inherit(
    child: TensorSnapshot, parent: TensorSnapshot | None, maker: StrideCause, pointwise: bool
) -> TensorSnapshot:
    if child.layout is None:
        return child
    earlier = parent.stride_causes if parent else {}
    unexplained = set(_mismatches(parent.layout)) - set(earlier) if parent and parent.layout else set()
    stride_causes = {
        mismatch: earlier.get(mismatch, maker) for mismatch in _mismatches(child.layout) if mismatch not in unexplained
    }
    axes = _inherited_axes(child, parent, pointwise or maker.op in _KEEP_DIMS) if parent and parent.axes else ()
    return replace(child, axes=axes, stride_causes=stride_causes) if axes or stride_causes else child


def _inherited_axes(child: TensorSnapshot, parent: TensorSnapshot, keeps_dims: bool) -> Axes:
    old, new = parent.layout, child.layout
    if old is None or new is None:
        return ()
    if keeps_dims:
        return parent.axes if old.rank == new.rank else ()
    if child.storage is not parent.storage:
        return ()
    unused = list(zip(old.shape, old.stride, parent.axes, strict=True))
    axes = []
    for size, stride in zip(new.shape, new.stride, strict=True):
        match = next((dim for dim in unused if dim[:2] == (size, stride)), None)
        if match:
            unused.remove(match)
        axes.append(match[2] if match else "")
    return tuple(axes) if any(axes) else ()


def explain(blocking: Sequence[Blocker], snapshot: TensorSnapshot, step: int) -> str:
    """Why dims cannot merge, and which step made it so."""
    sentences: list[str] = []
    blamed: set[StrideCause] = set()
    for blocker in blocking:
        sentence, cause = blocker.sentence(snapshot.axes), snapshot.stride_causes.get((blocker.found, blocker.needed))
        if cause and cause not in blamed:
            who = "this step" if cause.step == step else f"step {cause.step}"
            sentence = f"{sentence[:-1]}: {who} {_VERBS.get(cause.op, f'laid it out so ({cause.op})')}."
            blamed.add(cause)
        sentences.append(sentence)
    return " ".join(sentences)


@dataclass
class EinopsCall:
    """Names the stages of one einops call. They always come as split, permute, reduce, expand, merge."""

    frame: FrameType
    pattern: str
    recipe: EinopsStages | None = None
    latest: Axes = ()

    def name_input(self, rank: int) -> Axes:
        """Call it before the first stage."""
        if self.recipe:
            return ()
        self.recipe = EinopsStages.of(self.pattern, rank)
        return self.recipe.given if len(self.recipe.given) == rank else ()

    def name_stage(self, op: str, rank: int) -> Axes:
        recipe = self.recipe
        if recipe is None:
            return ()
        if op in ("view", "_unsafe_view", "_reshape_alias"):
            names = recipe.split if not self.latest and recipe.split != recipe.given else recipe.result
        else:
            by_op = {"permute": recipe.permuted, "expand": recipe.expanded, "clone": self.latest or recipe.given}
            names = by_op.get(op, recipe.expanded if op == "unsqueeze" else recipe.reduced)
        self.latest = names
        return names if len(names) == rank else ()


def running_einops_call(current: EinopsCall | None) -> EinopsCall | None:
    """The einops call that the present operation belongs to. `rearrange` and `repeat` go through `reduce` too."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEEPEST_EINOPS_FRAME):
        if frame is None:
            break
        if frame.f_code.co_name == "reduce" and frame.f_globals.get("__name__") == "einops.einops":
            if current and current.frame is frame:
                return current
            pattern = frame.f_locals.get("pattern")
            return EinopsCall(frame, pattern) if isinstance(pattern, str) else None
        frame = frame.f_back
    return None
