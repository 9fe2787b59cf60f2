"""Remember which operation gave a tensor strides that stop two of its dims from merging."""

from collections.abc import Sequence
from itertools import pairwise

from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import Blocker
from tensorscope.engine.tensor.state.snapshot import StrideCause, StrideMismatch, TensorSnapshot

_VERBS = {
    **dict.fromkeys(("t", "transpose", "t_", "transpose_"), "transposed it"),
    **dict.fromkeys(("slice", "select", "unbind"), "sliced it"),
    **dict.fromkeys(("split", "split_with_sizes"), "split it"),
    **dict.fromkeys(("clone", "_to_copy"), "copied it into this order"),
    "permute": "permuted it",
    "expand": "expanded it",
    "unfold": "unfolded it",
}


def _mismatches(layout: Layout) -> list[StrideMismatch]:
    """A mismatch stays the same through views that split or merge other dims, so it can be followed back."""
    dims = [(size, stride) for size, stride in zip(layout.shape, layout.stride, strict=True) if size != 1]
    return [(outer, size * stride) for (_, outer), (size, stride) in pairwise(dims) if outer != size * stride]


def inherited(layout: Layout, parent: TensorSnapshot | None, maker: StrideCause) -> dict[StrideMismatch, StrideCause]:
    """A mismatch that the parent already had keeps its cause, or its lack of one. Any other is blamed on `maker`."""
    earlier = parent.stride_causes if parent else {}
    unexplained = set(_mismatches(parent.layout)) - set(earlier) if parent and parent.layout else set()
    return {each: earlier.get(each, maker) for each in _mismatches(layout) if each not in unexplained}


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
