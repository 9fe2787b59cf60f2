"""Carry axis names from a tensor to what is made from it, and name the stages of an einops call."""

import sys
from dataclasses import dataclass
from types import FrameType

from tensorscope.core.layout.axes import Axes, EinopsStages
from tensorscope.engine.observe.events import OpInfo
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot

_KEEP_DIMS = {"slice", "split", "split_with_sizes", "clone", "_to_copy", "flip", "_softmax", "_log_softmax", "cat"}
_DEEPEST_EINOPS_FRAME = 14


def inherited(child: TensorSnapshot, parent: TensorSnapshot, op: OpInfo) -> Axes:
    """A view's dim takes the name of the parent's dim that has the same size and stride."""
    old, new = parent.layout, child.layout
    if old is None or new is None or not parent.axes:
        return ()
    if op.is_pointwise or op.writes or op.name in _KEEP_DIMS:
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


@dataclass
class EinopsCall:
    """Names the stages of one call. They always come as stack (for a list), split, permute, reduce, expand, merge."""

    frame: FrameType
    pattern: str
    stages: EinopsStages | None = None
    latest: Axes = ()

    def name_input(self, op: str, tensor: TensorSnapshot) -> Axes:
        """Call it before each stage. It names the input of the first."""
        if self.stages or tensor.layout is None:
            return ()
        added = 1 if op == "stack" else 0
        rank = tensor.layout.rank + added
        self.stages = EinopsStages.of(self.pattern, rank, ("",) * added + tensor.axes)
        return self.stages.given[added:] if len(self.stages.given) == rank else ()

    def name_stage(self, op: str, rank: int) -> Axes:
        stages = self.stages
        if stages is None:
            return ()
        if op == "stack":
            return stages.given if len(stages.given) == rank else ()
        if op in ("view", "_unsafe_view", "_reshape_alias"):
            names = stages.split if not self.latest and stages.split != stages.given else stages.result
        else:
            by_op = {"permute": stages.permuted, "expand": stages.expanded, "clone": self.latest or stages.given}
            names = by_op.get(op, stages.expanded if op == "unsqueeze" else stages.reduced)
        # A split that has to copy runs as a clone and then a view, and that view is still the split.
        self.latest = self.latest if op == "clone" else names
        return names if len(names) == rank else ()


def running_einops_call(current: EinopsCall | None) -> EinopsCall | None:
    """The einops call that the present operation belongs to, found on the stack."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEEPEST_EINOPS_FRAME):
        if frame is None:
            break
        if current and current.frame is frame:
            return current
        if pattern := _pattern_of(frame):
            return EinopsCall(frame, pattern)
        frame = frame.f_back
    return None


def _pattern_of(frame: FrameType) -> str | None:
    match frame.f_code.co_name, frame.f_globals.get("__name__"):
        # `rearrange` and `repeat` go through `reduce` too.
        case "reduce", "einops.einops":
            pattern = frame.f_locals.get("pattern")
        case "forward", "einops.layers.torch" if not hasattr(frame.f_locals["self"], "weight_shape"):
            pattern = getattr(frame.f_locals["self"], "pattern", None)
        case _:
            return None
    return pattern if isinstance(pattern, str) else None
