"""Running totals of the copies by line. Their size depends on the code, and not on how long it runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tensorscope.core.kinds import WarningKind
from tensorscope.engine.observe.sites import Line, Site
from tensorscope.engine.trace.causes import CopyFacts, explain
from tensorscope.protocol.memory import SourceLine
from tensorscope.protocol.trace import CopyPart, LineCopies, LineWarning

_FEW_BYTES = 1000


@dataclass(slots=True)
class CopyTotal:
    """The copies that one line makes in one way."""

    largest: CopyFacts | None = None
    caller: Line | None = None
    """The user's own line that led to the largest, if it was made in a library."""
    count: int = 0
    nbytes: int = 0
    by_first_step: int = 0
    by_last_step: int = 0
    """These two are `nbytes` as it was when that step ended."""


class LineTotals:
    def __init__(self) -> None:
        self._totals: dict[tuple[Line, bool], dict[object, CopyTotal]] = defaultdict(lambda: defaultdict(CopyTotal))
        self._warned: Counter[tuple[Line, WarningKind, str]] = Counter()
        self._steps = 0

    def count(self, site: Site, way: object, nbytes: int) -> CopyTotal:
        total = self._totals[site.line, site.backward][way]
        total.count += 1
        total.nbytes += nbytes
        return total

    def warn(self, line: Line, kind: WarningKind, message: str) -> None:
        self._warned[line, kind, message] += 1

    def end_step(self) -> None:
        self._steps += 1
        for totals in self._totals.values():
            for total in totals.values():
                total.by_last_step = total.nbytes
                if self._steps == 1:
                    total.by_first_step = total.nbytes

    def copies(self) -> tuple[LineCopies, ...]:
        rows = []
        for (line, backward), totals in self._totals.items():
            # Ctrl+c can leave a total that has no facts yet.
            if described := [(total, total.largest) for total in totals.values() if total.largest]:
                rows.append(self._row(line, backward, described))
        return tuple(sorted(rows, key=lambda row: (-row.bytes, row.file, row.line, row.backward)))

    def warnings(self) -> tuple[LineWarning, ...]:
        return tuple(
            LineWarning(line.file, line.number, line.code, kind, message, count)
            for (line, kind, message), count in sorted(self._warned.items())
        )

    def _row(self, line: Line, backward: bool, totals: list[tuple[CopyTotal, CopyFacts]]) -> LineCopies:
        parts = tuple(sorted((_part(*each) for each in totals), key=lambda part: -part.bytes))
        count, nbytes = sum(part.count for part in parts), sum(part.bytes for part in parts)
        repeated = sum(total.by_last_step - total.by_first_step for total, _ in totals)
        caller = max(totals, key=lambda each: each[0].nbytes)[0].caller
        return LineCopies(
            *(line.file, line.number, line.code, backward, count, nbytes, parts[0].cause, parts[0].fix, parts),
            bytes_per_step=repeated // (self._steps - 1) if self._steps > 1 else None,
            minor=all(self._is_minor(*each) for each in totals),
            caller=caller and SourceLine(*caller, caller.code),
        )

    def _is_minor(self, total: CopyTotal, copy: CopyFacts) -> bool:
        converts = copy.dtypes[0] != copy.dtypes[1] or copy.devices[0] != copy.devices[1]
        is_one_off = total.count == 1 or total.nbytes == total.by_first_step
        is_setup = is_one_off if self._steps > 1 else copy.parameter and not copy.autocast
        is_few_inside_torch = copy.inside_torch and copy.nbytes < _FEW_BYTES
        return (converts and is_setup) or copy.op == "embedding" or is_few_inside_torch


def _part(total: CopyTotal, copy: CopyFacts) -> CopyPart:
    why, shape, stride = explain(copy), copy.source.shape, copy.source.stride
    return CopyPart(why.kind, copy.op, total.count, total.nbytes, shape, stride, copy.dtypes[0], why.cause, why.fix)
