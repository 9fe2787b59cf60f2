"""Find the lines whose allocations pile up.

From step to step, a line grows if it keeps having more storages alive than ever before. Outside an optimizer's steps,
it grows if a name holds many of one size, made over several passes through the model.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.fake.tensors import device_name
from tensorscope.engine.observe.ledger import Allocation, Allocations
from tensorscope.engine.observe.sites import Blame, blamed
from tensorscope.engine.trace.holders import Holder, find_holder
from tensorscope.protocol.trace import Growth

SELF_JOINS = 3
"""After this many in a row, a `cat` of its own last result is taken to grow step by step."""
_SMALLEST_PILE = 5
_RISES_ALL_COUNTED = 256
_RISES_TO_SEARCH_AT = (2, 4, 16, 128)
_LASTING = (MemoryKind.PARAMETERS, MemoryKind.OPTIMIZER)


class TracedAllocation(Allocation):
    """`GrowthFinder.add` fills these fields."""

    __slots__ = ("joins", "model_pass", "siblings", "step", "uses")
    siblings: dict["TracedAllocation", None]
    """The living allocations of its line, itself among them."""
    step: int
    model_pass: int
    uses: int
    """Of a weight: how many forward operations have read it."""
    joins: int
    """How many times in a row its line has joined something to its own last result."""


@dataclass(slots=True)
class _LineHistory:
    alive: dict[TracedAllocation, None] = field(default_factory=dict)
    most: tuple[int, int] = (0, 0)
    """The highest count of storages, and then of joins, at the end of any step."""
    rises: int = 0
    first_rise: tuple[int, int] = (0, 0)
    """The step, and the line's bytes at its end."""
    last_rise: int = 0
    longest_pause: int = 1
    holder: Holder | None = None
    found: Growth | None = None
    pile: list[TracedAllocation] | None = None
    """What has piled up since the last step ended."""
    next_look: int = _SMALLEST_PILE
    """The count at which to look for a pile again. A function's variables are gone by the end of the script."""


class GrowthFinder:
    def __init__(self, storages: Allocations) -> None:
        self._storages = storages
        self._lines: dict[Blame, _LineHistory] = defaultdict(_LineHistory)
        self._steps = 0
        self._passes = 0
        self.has_run_a_model = False

    def note_use(self, weight: TracedAllocation) -> None:
        """Each pass through a model reads its weights again, which is how passes are told apart."""
        weight.uses += 1
        if weight.uses > self._passes:
            self._passes = weight.uses

    def add(self, allocation: TracedAllocation, event: OpEvent | None) -> None:
        line = self._lines[allocation.blame]
        allocation.siblings = alive = line.alive
        allocation.step, allocation.model_pass = self._steps, self._passes
        allocation.uses = allocation.joins = 0
        alive[allocation] = None
        if event is not None and event.info.name == "cat":
            pieces = (each for tensor in event.inputs for each in self._storages.within(tensor) if each in alive)
            allocation.joins = 1 + max((piece.joins for piece in pieces), default=-1)
        if line.pile and 2 * len(alive) < len(line.pile):
            line.pile = None  # It was let go of, and the line runs again: a steady loop.
        if len(alive) >= line.next_look:
            line.next_look *= 2
            self._look_for_pile(line)

    def end_step(self, step: int) -> None:
        self._steps = step
        for line in list(self._lines.values()):
            line.pile = None
            newest = next(reversed(line.alive), None)
            now = len(line.alive), newest.joins if newest else 0
            if step > 1 and now > line.most:
                self._note_rise(line, step)
            line.most = max(now, line.most)

    def findings(self) -> list[Growth]:
        """Largest first. Call it while the traced code's variables still exist."""
        found = []
        for line in list(self._lines.values()):
            # A line that grows every step must have grown in the last. One that pauses may be in a pause.
            if (
                line.found
                and line.found.device != "meta"
                and self._steps - line.last_rise <= 2 * (line.longest_pause - 1)
            ):
                found.append(line.found)
                continue
            if len(line.alive) >= max(_SMALLEST_PILE, len(line.pile or ())):
                self._look_for_pile(line)
            if line.pile and line.holder and self._is_pile(line.pile):
                found.append(_growth(line.pile, None, line.holder))
        return sorted(found, key=lambda row: (-(row.bytes_per_step or 0), -row.bytes, row.file, row.line))

    def _note_rise(self, line: _LineHistory, step: int) -> None:
        """A long leak would make each step slower than the last, so the storages are only counted now and then."""
        line.rises += 1
        line.longest_pause = max(line.longest_pause, step - line.last_rise) if line.rises > 1 else 1
        line.last_rise = step
        if line.rises % (1 + line.rises // _RISES_ALL_COUNTED):
            return
        piled = [each for each in list(line.alive) if each.kind not in _LASTING]
        nbytes = sum(each.nbytes for each in piled)
        # Of this step's storages, such as the line's gradients, only those like the older ones are part of the leak.
        older = [each for each in piled if 0 < each.step < step - 1]
        shapes = {each.shape for each in older}
        piled = [each for each in piled if each.shape in shapes] or piled
        if line.rises == 1:
            line.first_rise = step, nbytes
        elif nbytes > line.first_rise[1]:
            if line.rises in _RISES_TO_SEARCH_AT:
                line.holder = find_holder(piled) or line.holder
            line.found = _growth(piled, (nbytes - line.first_rise[1]) // (step - line.first_rise[0]), line.holder)

    def _look_for_pile(self, line: _LineHistory) -> None:
        recent = [each for each in list(line.alive) if each.step == self._steps and each.phase is Phase.FORWARD]
        sizes = Counter(each.nbytes for each in recent if each.nbytes and each.kind not in _LASTING)
        pile = [each for each in recent if sizes[each.nbytes] >= _SMALLEST_PILE]
        if self._is_pile(pile):
            holder = find_holder(pile)
            line.pile, line.holder = (
                (pile, holder) if holder and holder.count >= _SMALLEST_PILE else (None, line.holder)
            )

    def _is_pile(self, allocations: list[TracedAllocation]) -> bool:
        """One pass through a deep model, or a list of its inputs, also leaves many storages of one size."""
        if not allocations or allocations[0].kind in _LASTING or allocations[0].device.type == "meta":
            return False
        return not self.has_run_a_model or len({each.model_pass for each in allocations}) >= _SMALLEST_PILE


def _growth(piled: list[TracedAllocation], per_step: int | None, holder: Holder | None) -> Growth:
    largest = max(reversed(piled), key=lambda each: each.nbytes)
    return Growth(
        *blamed(largest.blame),
        bytes_per_step=per_step,
        bytes=sum(each.nbytes for each in piled),
        count=len(piled),
        shape=tuple(largest.shape),
        dtype=str(largest.dtype).removeprefix("torch."),
        device=device_name(largest.device),
        holder=holder.name if holder else None,
        through_graph=bool(holder and holder.through_graph),
        through_view=bool(holder and holder.through_view),
    )
