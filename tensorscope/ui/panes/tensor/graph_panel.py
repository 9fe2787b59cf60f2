"""The autograd graph of what the picture shows. It lies under the picture, or takes its place and scrolls."""

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.text.units import plural
from tensorscope.protocol.tensor import Step, TensorDetails
from tensorscope.render.tensor.graph import LARGE_GRAPH_BYTES, GraphDrawing
from tensorscope.ui.widgets.canvas import Canvas

_FRAME = 2


class GraphPanel(Canvas, can_focus=True):
    PLACE = "Graph"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "scroll_by(-1)", "scroll", tooltip="scroll the graph", key_display="↑↓"),
        Binding("down,j", "scroll_by(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__(self._lines, "Graph")
        self.drawing: GraphDrawing | None = None
        self.is_in_front = False
        self.leads = False
        """It has more to tell than the storage, as the graph of a loss has."""
        self._skipped = 0
        self.display = False

    def follow(self, step: Step | None, shown: TensorDetails | None) -> None:
        """Show the step's graph if it has one, and otherwise that of the tensor in the picture."""
        of_step = GraphDrawing.of(step) if step else None
        drawing = of_step or (GraphDrawing.of(shown) if shown else None)
        self.leads = drawing is not None and bool(
            drawing.backward
            or drawing.graph.keeps_bytes >= LARGE_GRAPH_BYTES
            or (step and of_step and step.error)
            or (shown and shown.facts.shape == ())
        )
        if drawing != self.drawing:
            self.drawing, self._skipped = drawing, 0
            self.redraw()
            self.refresh_bindings()

    def height_wanted(self, width: int) -> int:
        return self.drawing.height_wanted(width - _FRAME) + _FRAME if self.drawing else 0

    def action_scroll_by(self, lines: int) -> None:
        self._skipped = max(
            0, min(self._skipped + lines, self.height_wanted(self.outer_size.width) - self.outer_size.height)
        )
        self.redraw()

    def action_page(self, by: int) -> None:
        self.action_scroll_by(by * max(1, self.size.height - 1))

    def on_mouse_scroll_down(self) -> None:
        self.action_scroll_by(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_scroll_by(-1)

    def _lines(self, width: int, height: int) -> list[Text]:
        if (drawing := self.drawing) is None:
            return []
        if not self.is_in_front:
            left_out = drawing.left_out(width, height)
            self.caption(drawing.title, left_out and f"{left_out} · esc, u shows all")
            return drawing.lines(width, height)
        whole = drawing.height_wanted(width)
        below = whole - self._skipped - height
        self.caption(drawing.title, "↓ " + plural(below, "more line") if below > 0 else drawing.left_out(width, whole))
        return drawing.lines(width, whole)[self._skipped :]
