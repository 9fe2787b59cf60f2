"""Bytes and FLOPs by module, with repeated layers added together."""

import re
from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.text.units import prefixed, size
from tensorscope.protocol.train import ModuleCost
from tensorscope.render.bars import bar
from tensorscope.render.styles import MUTED, SERIES, STRONG
from tensorscope.render.text import plain

_COLUMNS = {
    "parameters": "weights",
    "gradients": "grads",
    "optimizer": "optimizer",
    "activations": "saved",
    "forward_flops": "fwd FLOPs",
}
_COLUMN = 10
_WIDEST_NAME = 44


def _grouped(modules: Sequence[ModuleCost]) -> list[tuple[str, list[int]]]:
    groups: dict[object, list[ModuleCost]] = {}
    for module in modules:
        pattern = re.sub(r"(?<![^.])\d+(?![^.])", "*", module.name)
        groups.setdefault((pattern, module.type, module.parameters), []).append(module)
    rows = []
    for members in groups.values():
        parts = zip(*(member.name.split(".") for member in members), strict=True)
        name = ".".join(part[0] if len(set(part)) == 1 else "*" for part in parts)
        sums = [sum(getattr(member, column) for member in members) for column in _COLUMNS]
        rows.append((name + (f" ×{len(members)}" if members[1:] else ""), sums))
    return rows


def module_lines(modules: Sequence[ModuleCost], width: int) -> list[Text]:
    rows = _grouped(modules)
    totals = [sum(sums[column] for _, sums in rows) for column in range(len(_COLUMNS))]
    free = width - _COLUMN * len(_COLUMNS)
    room = max(4, min(free, _WIDEST_NAME, max(len("module"), *(len(name) for name, _ in rows))))
    saved, track = list(_COLUMNS).index("activations"), free - room - 2
    shares = "  share of saved" if track >= len("share of saved") else ""

    def row(name: str, sums: Sequence[int]) -> Text:
        text = plain(name if len(name) <= room else "…" + name[1 - room :])
        text.truncate(room, pad=True)
        cells = [*map(size, sums[:-1]), prefixed(sums[-1])]
        for amount, cell in zip(sums, cells, strict=True):
            text.append((cell if amount else "·").rjust(_COLUMN), "" if amount else MUTED)
        return text

    lines = [Text("module".ljust(room) + "".join(name.rjust(_COLUMN) for name in _COLUMNS.values()) + shares, MUTED)]
    lines.append(Text.assemble(row("all", totals), style=STRONG))
    for name, sums in rows:
        share = [Text("  "), bar(sums[saved] / max(1, totals[saved]), track, SERIES[saved])] if shares else []
        lines.append(Text.assemble(row(name, sums), *share))
    return lines
