"""The Tensor pane on paper: the steps, the last tensor beside its storage, and the variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.segment import SegmentLines
from rich.text import Text

from tensorscope.core.layout.strides import Index
from tensorscope.core.text.names import clip
from tensorscope.protocol.base import Reply, Request
from tensorscope.protocol.tensor import Inspect, ListVariables, Step, TensorRef
from tensorscope.render.styles import FRAME
from tensorscope.render.tensor import steps, variables
from tensorscope.render.tensor.graph import GraphDrawing
from tensorscope.render.tensor.needs import Urgency, next_need
from tensorscope.render.tensor.page import Heights, Page
from tensorscope.render.tensor.scene import Scene
from tensorscope.render.text import plain

_TALLEST = Heights(grids=22, working=1, storage=15)
_LARGEST_CELL = (6, 1)
_GRAPH_HEIGHT = 24
_ABOUT_HEIGHT = 13
_MOST_VARIABLES = 200
_MOST_PICTURES = 4


def _frame(title: str, lines: Sequence[Text], width: int, subtitle: str = "") -> Panel:
    body = Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
    return Panel(
        body,
        box.ROUNDED,
        title=plain(clip(title, width - 6)),
        title_align="left",
        subtitle=plain(subtitle) if subtitle else None,
        subtitle_align="right",
        border_style=FRAME,
        width=width,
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
    cursor: Index | None = None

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
        graphs = []
        for ref in refs or [TensorRef(row.name) for row in rows[:1]]:
            if details := self.ask(Inspect(ref)):
                parts.append(self._picture(Scene(details), width))
                graphs.append(GraphDrawing.of(details))
        of_last_step = [GraphDrawing.of(step) for step in self.history[-1:] if not self.names]
        for graph in filter(None, of_last_step if any(of_last_step) else graphs):
            size = width - 2, _GRAPH_HEIGHT
            parts.append(_frame(graph.title, graph.lines(*size), width, graph.left_out(*size)))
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

    def _picture(self, scene: Scene, width: int) -> RenderableType:
        for picture in scene.pictures:
            picture.show_cursor, picture.zoom = False, 0
        if self.cursor is not None:
            scene.result.show_cursor = True
            scene.result.go_to_index(self.cursor)
        page = Page(scene, width, _TALLEST._replace(working=self.cursor is not None), _LARGEST_CELL)
        while need := next_need(page, Urgency.SLOW):
            need.take(self.ask(need.request))
        lines = page.lines() + ([] if page.shows_layout else page.about(width, _ABOUT_HEIGHT))
        return SegmentLines([line for line in lines if "".join(part.text for part in line).strip(" │")], new_lines=True)
