"""Count FLOPs by line, by step and by matmul shape."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import torch

from tensorscope.core.kinds import Phase
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.sites import Blame, blamed
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.protocol.trace import Compute, LineFlops, Matmul, StepSpeed

_LATE_STEPS = 5
_MOST_SHAPES, _SHAPES_REPORTED = 2000, 20
# Where each matmul's two operands start among its arguments.
_OPERANDS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm"), 0),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "_addmm_activation"), 1),
}
_Shape = tuple[torch.Size, int, torch.dtype]
"""The left operand's shape, the right one's columns, and the dtype."""


@dataclass(slots=True)
class StepFlops:
    by_rating: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    recomputed: int = 0

    @property
    def useful(self) -> int:
        return sum(self.by_rating.values())


class FlopCounts(Subscriber):
    needs_forward_lines = True

    def __init__(self) -> None:
        self._by_line: dict[tuple[Blame, str, Phase], int] = defaultdict(int)
        self._shapes: dict[_Shape, int] = defaultdict(int)
        self._uncounted: set[str] = set()
        self._step = StepFlops()
        self._late_steps: deque[StepFlops] = deque(maxlen=_LATE_STEPS)
        self._steps = 0

    def watches(self, info: OpInfo) -> bool:
        return info.is_heavy

    def after(self, event: OpEvent) -> None:
        flops, name = event.flops, event.info.name
        if flops is None:
            self._uncounted.add(name)
        if not flops or getattr(event.args[0] if event.args else None, "is_meta", False):
            return
        phase = event.phase
        self._by_line[event.blame, name, phase] += flops
        if phase is Phase.RECOMPUTE:
            self._step.recomputed += flops
        else:
            self._step.by_rating[event.rating] += flops
        if (first := _OPERANDS.get(name)) is not None:
            left, right = event.args[first : first + 2]
            if left.layout is right.layout is torch.strided:
                self._shapes[left.shape, right.shape[-1], left.dtype] += 1
            # Sequences of many lengths would otherwise fill the table.
            if len(self._shapes) > _MOST_SHAPES:
                self._shapes = defaultdict(int, self._largest_shapes(_MOST_SHAPES // 2))

    def end_step(self) -> None:
        # The first step often holds an evaluation too.
        if self._steps == 1:
            self._late_steps.clear()
        self._late_steps.append(self._step)
        self._step = StepFlops()
        self._steps += 1

    @property
    def late_step(self) -> StepFlops | None:
        """The middle one of the last few, since one of them may hold an evaluation."""
        ordered = sorted(self._late_steps, key=lambda step: step.useful)
        return ordered[(len(ordered) - 1) // 2] if ordered else None

    def findings(self, steps: int, speed: StepSpeed | None) -> Compute:
        by_op: dict[Blame, Counter[str]] = defaultdict(Counter)
        backward: Counter[Blame] = Counter()
        for (blame, name, phase), flops in self._by_line.items():
            by_op[blame][name.removesuffix("_backward")] += flops
            backward[blame] += flops if phase in (Phase.BACKWARD, Phase.RECOMPUTE) else 0
        lines = [
            LineFlops(*blamed(blame), ops.total(), backward[blame], ops.most_common(1)[0][0])
            for blame, ops in by_op.items()
        ]
        late = self.late_step
        return Compute(
            steps,
            flops=sum(line.flops for line in lines),
            flops_per_step=late.useful if late else None,
            recomputed_per_step=late.recomputed if late else None,
            lines=sorted(lines, key=lambda row: (-row.flops, row.file, row.line)),
            matmuls=[_matmul(*each) for each in self._largest_shapes(_SHAPES_REPORTED)],
            uncounted=sorted(self._uncounted),
            speed=speed,
        )

    def _largest_shapes(self, most: int) -> list[tuple[_Shape, int]]:
        return sorted(self._shapes.items(), key=lambda each: -_matmul(*each).flops)[:most]


def _matmul(shape: _Shape, count: int) -> Matmul:
    left, n, dtype = shape
    flops = 2 * left.numel() * n * count
    return Matmul(left[:-2].numel(), left[-2], left[-1], n, str(dtype).removeprefix("torch."), count, flops)
