"""Everything that a trace watches for, behind one observer."""

from tensorscope.core.kinds import WarningKind
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.lost_writes import LostWrites
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.storages import StorageTable
from tensorscope.engine.trace.copies import Copies
from tensorscope.engine.trace.failures import LastFailure
from tensorscope.engine.trace.totals import LineTotals
from tensorscope.protocol.trace import Findings

_COMPILED = (
    "torch.compile was used. Copies inside its fused kernels are not listed; "
    "to see them as eager code makes them, run with TORCHDYNAMO_DISABLE=1."
)


class Tracer:
    """Enter `observer` around the code to trace."""

    def __init__(self) -> None:
        storages = StorageTable()
        self._totals = totals = LineTotals()
        self._lost_writes = LostWrites(storages, lambda line, told: totals.warn(line, WarningKind.LOST_WRITE, told))
        self._failure = LastFailure()
        self.observer = Observer(Copies(totals), self._lost_writes, self._failure, storages=storages)

    def findings(self, ending: BaseException | None = None) -> Findings:
        """`ending` is the exception that ended the traced code."""
        self._lost_writes.settle()
        notes = [_COMPILED] if torch_private.compiler_was_used() else []
        warnings = (*self._totals.warnings(), *self._failure.explain(ending))
        return Findings(self._totals.copies(), warnings, (*notes, *self.observer.bugs))
