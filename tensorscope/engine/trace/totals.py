"""Running totals by line. Their size depends on the code, and not on how long it runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tensorscope.core.kinds import WarningKind
from tensorscope.engine.observe.sites import Line, Site
from tensorscope.engine.trace.causes import CopyFacts, explain
from tensorscope.protocol.trace import CopyPart, LineCopies, LineWarning


@dataclass(slots=True)
class _Total:
    largest: CopyFacts
    count: int = 0
    nbytes: int = 0

    def part(self) -> CopyPart:
        copy, why = self.largest, explain(self.largest)
        shape, stride = copy.source.shape, copy.source.stride
        return CopyPart(why.kind, copy.op, self.count, self.nbytes, shape, stride, copy.dtypes[0], why.cause, why.fix)


class LineTotals:
    def __init__(self) -> None:
        self._totals: dict[tuple[Line, bool], dict[object, _Total]] = defaultdict(dict)
        self._warned: Counter[tuple[Line, WarningKind, str]] = Counter()

    def add(self, site: Site, copy: CopyFacts) -> None:
        kind = copy.op, copy.call, copy.dtypes, copy.devices, copy.parameter and copy.autocast
        total = self._totals[site.line, site.backward].setdefault(kind, _Total(copy))
        total.count += 1
        total.nbytes += copy.nbytes
        if copy.nbytes > total.largest.nbytes:
            total.largest = copy

    def warn(self, line: Line, kind: WarningKind, message: str) -> None:
        self._warned[line, kind, message] += 1

    def copies(self) -> tuple[LineCopies, ...]:
        # Ctrl+c in the middle of `add` can leave an entry that is still empty.
        filled = {key: [total for total in totals.values() if total.nbytes] for key, totals in self._totals.items()}
        rows = [_row(line, backward, totals) for (line, backward), totals in filled.items() if totals]
        return tuple(sorted(rows, key=lambda row: (-row.bytes, row.file, row.line, row.backward)))

    def warnings(self) -> tuple[LineWarning, ...]:
        return tuple(
            LineWarning(line.file, line.number, line.code, kind, message, count)
            for (line, kind, message), count in self._warned.items()
        )


def _row(line: Line, backward: bool, totals: list[_Total]) -> LineCopies:
    parts = tuple(sorted((total.part() for total in totals), key=lambda part: -part.bytes))
    count, nbytes = sum(part.count for part in parts), sum(part.bytes for part in parts)
    return LineCopies(line.file, line.number, line.code, backward, count, nbytes, parts[0].cause, parts[0].fix, parts)
