"""The framed panels of the pane, and which of them a view shows at each size."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.widget import Widget

from tensorscope.core.bench.plan import Machine, Plan
from tensorscope.core.bench.results import Result, Row, Run
from tensorscope.core.gpus import REFERENCE
from tensorscope.render.bench.plan import plan_summary
from tensorscope.render.bench.plots import rate_plot, roofline_caption, roofline_plot
from tensorscope.render.bench.reference import memory_rating, reference, reference_title
from tensorscope.render.bench.report import provenance
from tensorscope.render.bench.sentences import explain, memory_text, row_title
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.sheet import Entry, fit
from tensorscope.render.styles import MUTED
from tensorscope.render.text import wrapped
from tensorscope.ui.widgets.canvas import Canvas, Drawing
from tensorscope.ui.widgets.rows import Rows

VIEWS = ("table", "rates", "roofline", "reference")
_SHORT, _TALL, _TWO_PLOTS, _VERY_WIDE = 17, 30, 100, 180


class Board(Widget):
    """Set its attributes, then call `redraw`."""

    DEFAULT_CSS = """
    Board { height: 1fr; }
    Board Canvas { padding: 0 1; }
    Board Rows { padding: 0; }
    Board #top, Board #plots { height: 1fr; }
    Board #plots > Canvas { width: 1fr; }
    Board.beside #top { layout: horizontal; }
    Board.beside #top > Canvas { width: 5fr; }
    Board.beside #top > #reference { width: 4fr; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.view = VIEWS[0]
        self.against = REFERENCE
        self.plan: Plan | None = None
        self.machine: Machine | None = None
        self.run: Run | None = None
        self.rows = Rows(self._row, "", self._heading)
        self.rows.can_focus = False  # The pane moves the selection, so that it also moves in the plots.
        self._table: ResultTable | None = None
        self._planned = Canvas(self._draw_plan, "Plan")
        self._reference = Canvas(lambda width, height: reference(self.against, width), "", id="reference")
        self._rates = Canvas(self._draw_rates, "FLOP/s against size")
        self._roofline = Canvas(self._draw_roofline, "Roofline: FLOP/s against FLOPs a byte")
        self._detail = Canvas(self._draw_detail, "")
        self._top, self._plots = Container(id="top"), Horizontal(id="plots")

    def compose(self) -> ComposeResult:
        with self._top:
            yield from (self._planned, self.rows, self._reference)
        with self._plots:
            yield from (self._rates, self._roofline)
        yield self._detail

    @property
    def selected(self) -> Row | None:
        return self.run.rows[self.rows.index] if self.run and self.run.rows else None

    def on_resize(self) -> None:
        self.redraw()

    def on_rows_moved(self) -> None:
        self.redraw()

    def redraw(self, index: int | None = None) -> None:
        self.rows.show(len(self.run.rows) if self.run else 0, index)
        self._arrange()
        self._reference.caption(reference_title(self.against), memory_rating(self.against))
        self._roofline.caption("Roofline: FLOP/s against FLOPs a byte", roofline_caption(self.run, self.against))
        if self.run:
            self.rows.caption(provenance(self.run), memory_text(self.run))
            self._rates.caption("FLOP/s against size", "" if self.rows.display else provenance(self.run))
        if self.run and self.selected:
            self._detail.caption(row_title(self.selected.case), f"row {self.rows.index + 1} of {self.rows.count}")
        for canvas in (self._planned, self._reference, self._rates, self._roofline, self._detail):
            if canvas.display:
                canvas.redraw()

    def _arrange(self) -> None:
        width, height = self.size
        overview, tall = self.view == "table", height >= _TALL
        beside = overview and tall and width >= _VERY_WIDE
        self.set_class(beside, "beside")
        self._planned.display = overview and not self.run
        self.rows.display = overview and bool(self.run)
        self._reference.display = self.view == "reference" or beside or (self._planned.display and height >= _SHORT)
        self._reference.styles.height = "auto" if not beside and (overview or tall) else "1fr"
        self._rates.display = self.view == "rates" or (overview and tall and bool(self.run) and width >= _TWO_PLOTS)
        self._roofline.display = self.view == "roofline" or (self.view != "rates" and tall)
        self._top.display = overview or self.view == "reference"
        self._top.styles.height = "auto" if self.view == "reference" and tall else "1fr"
        self._plots.display = self._rates.display or self._roofline.display
        self._plots.styles.height = "1fr" if not overview else height * (42 if self.run or beside else 36) // 100
        self._detail.display = bool(self.selected) and height > 9 + 6 * (self.view == "reference")
        self._detail.styles.height = 2 + (2 + overview if height < _SHORT else 5 if overview or tall else 3)

    def _heading(self, width: int) -> list[Text]:
        self._table = ResultTable(self.run, self.against, width - 1) if self.run else None
        return [self._table.heading()] if self._table else []

    def _row(self, index: int, width: int) -> Text:
        assert self.run and self._table
        rows = self.run.rows
        repeats = index > 0 and index != self.rows.index and rows[index - 1].case.shape == rows[index].case.shape
        return self._table.line(rows[index], repeats)

    def _selected_result(self) -> Result | None:
        return self.selected if isinstance(self.selected, Result) else None

    def _draw_plan(self, width: int, height: int) -> Drawing:
        if self.plan is None:
            return Text("The plan appears once the marked field can be read.", MUTED)
        return plan_summary(self.plan, self.machine, self.against, width, height)

    def _draw_rates(self, width: int, height: int) -> Drawing:
        if not (self.run and self.run.results):
            return Text("Nothing has been measured yet. Each dtype will get a curve here.", MUTED)
        return rate_plot(self.run, self._selected_result(), width, height)

    def _draw_roofline(self, width: int, height: int) -> Drawing:
        return roofline_plot(self.run, self._selected_result(), self.against, width, height)

    def _draw_detail(self, width: int, height: int) -> Drawing:
        """Whole paragraphs only, and the most important first."""
        if not (self.run and self.selected):
            return []
        ranked = explain(self.selected, self.run, self.against)
        return fit([Entry(rank, wrapped(text, width)) for rank, text in ranked], height)
