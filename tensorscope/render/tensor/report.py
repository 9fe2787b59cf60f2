"""The Tensor pane on paper: the steps, the last tensor beside its storage, and the variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from tensorscope.core.text.names import clip
from tensorscope.protocol.base import Reply, Request
from tensorscope.protocol.tensor import Inspect, ListVariables, Read, Step, TensorRef
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import facts, graph, grid, steps, strip, variables
from tensorscope.render.tensor.grid import Grid
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.strip import Strip
from tensorscope.render.text import plain

_GRID_HEIGHT = 20
_STRIP_HEIGHT = 13
_GRAPH_HEIGHT = 24
_MOST_VARIABLES = 200
_MOST_PICTURES = 4


def _frame(title: str, lines: Sequence[Text], width: int, subtitle: str = "", height: int | None = None) -> Panel:
    body = Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
    return Panel(
        body,
        box.ROUNDED,
        title=plain(clip(title, width - 6)),
        title_align="left",
        subtitle=plain(subtitle) if subtitle else None,
        subtitle_align="right",
        border_style=MUTED,
        width=width,
        height=height,
        padding=0,
    )


class Ask(Protocol):
    def __call__(self, request: Request[Reply], /) -> Reply: ...


@dataclass(frozen=True)
class PrintedSteps:
    ask: Ask
    history: Sequence[Step] = ()
    names: Sequence[str] = ()
    """The variables to draw; without any, the last result."""

    def draw(self, width: int) -> RenderableType:
        page = self.ask(ListVariables(count=_MOST_VARIABLES))
        rows = list(page.rows.values())
        refs = [TensorRef(name) for name in self.names[:_MOST_PICTURES]]
        refs = (
            refs
            or [TensorRef(step=n, stage=step.operand) for n, step in enumerate(self.history, 1) if step.has_picture][
                -1:
            ]
        )
        parts: list[RenderableType] = [self._steps(width)] if self.history else []
        for ref in refs or [TensorRef(row.name) for row in rows[:1]]:
            if details := self.ask(Inspect(ref)):
                parts += self._picture(Picture(details), width)
        if step := next((each for each in reversed(self.history) if each.drawn_graph), None):
            assert step.drawn_graph is not None
            nodes = graph.lines(step.drawn_graph, step.backward, width - 2, _GRAPH_HEIGHT)
            parts.append(_frame(graph.title(step.drawn_graph, step.backward), nodes, width))
        if rows:
            widths = variables.column_widths(rows)
            lines = [Text.assemble(" ", variables.variable_line(row, width - 3, widths)) for row in rows]
            more = f"{page.total - len(rows):,} more" if page.total > len(rows) else ""
            parts.append(_frame("Variables", lines, width, more))
        return Group(*parts) if parts else Text("No tensors.")

    def _steps(self, width: int) -> Panel:
        lines = []
        for number, step in enumerate(self.history, start=1):
            lines += [steps.step_line(step, number, width - 2), *steps.code_lines(step)]
            lines += steps.stage_table(step, width - 2) if steps.worth_opening(step) else []
            lines += steps.details(step, width - 2)
        return _frame("Steps", lines, width)

    def _picture(self, picture: Picture, width: int) -> list[RenderableType]:
        picture.show_cursor = False
        right = facts.panel_width(picture, width)
        left = width - right
        storage = Strip(picture, width - 2, _STRIP_HEIGHT)
        table = Grid.plan(picture, left - 2, _GRID_HEIGHT, roomy=False) if picture.layout.numel else None
        picture.add(
            self.ask(Read(picture.details.ref, picture.missing([*storage.slots(), *(table.slots() if table else ())])))
        )
        cells = table.lines() if table else grid.without_elements(picture, left - 2)
        about = facts.lines(picture, right - 2, _GRID_HEIGHT)
        height = max(len(cells), len(about)) + 2
        top = Table.grid()
        top.add_row(
            _frame(grid.title(picture), cells, left, table.pickers() if table else "", height),
            _frame("Layout", about, right, height=height),
        )
        return [top, _frame(strip.title(picture), storage.lines(), width)] if picture.facts.layout else [top]
