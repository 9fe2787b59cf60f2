"""The framed panels of the pane, and which of them a view shows at each size."""

from collections.abc import Callable
from functools import partial

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container, Horizontal

from tensorscope.core.bench.plan import BenchPlan, Machine
from tensorscope.core.bench.results import BenchRun, Result, Row
from tensorscope.core.gpus import REFERENCE
from tensorscope.render.bench.plan import plan_summary
from tensorscope.render.bench.plots import rate_plot, roofline_caption, roofline_plot
from tensorscope.render.bench.reference import memory_rating, reference, reference_title
from tensorscope.render.bench.report import provenance
from tensorscope.render.bench.sentences import explain, memory_text, row_title
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.sheet import SheetEntry, fit
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import dotted, plain, wrapped
from tensorscope.ui.widgets.canvas import Canvas, Drawing
from tensorscope.ui.widgets.rows import Rows
from tensorscope.ui.widgets.worksheet import Tabbed

VIEWS = ("table", "rates", "roofline", "reference")
_SHORT, _TALL, _TWO_PLOTS, _VERY_WIDE = 17, 28, 100, 180
_RATES, _ROOFLINE = "FLOP/s against size", "Roofline: FLOP/s against FLOPs a byte"


class Board(Tabbed, can_focus=True):
    """Set its attributes, then call `redraw`."""

    DEFAULT_CSS = """
    Board { height: 1fr; }
    Board Canvas { padding: 0 1; }
    Board .tabbed { border: round $border-blurred; }
    Board .tabbed { border-title-color: $foreground; border-subtitle-color: $text-muted; }
    Board:focus .tabbed { border: round $primary; border-title-color: $primary; border-title-style: bold; }
    Board Rows { padding: 0; }
    Board #top, Board #plots { height: 1fr; }
    Board #plots > Canvas { width: 1fr; }
    Board.beside #top { layout: horizontal; }
    Board.beside #top > Canvas { width: 5fr; }
    Board.beside #top > #reference { width: 4fr; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.names, self.view = VIEWS, VIEWS[0]
        self.against = REFERENCE
        self.plan: BenchPlan | None = None
        self.machine: Machine | None = None
        self.run: BenchRun | None = None
        self.rows = Rows(self._row, "", self._heading)
        self.rows.can_focus = False  # The pane moves the selection, so that it also moves in the plots.
        self._table: ResultTable | None = None
        self._planned = Canvas(self._draw_plan, "")
        self._reference = Canvas(self._draw_reference, "", id="reference")
        self._rates = Canvas(self._draw_rates, "")
        self._roofline = Canvas(self._draw_roofline, "")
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
        facts = [provenance(self.run), memory_text(self.run)] if self.run else []
        self._frame(self._planned, "table")
        self._frame(self.rows, "table", subtitle=dotted(facts).plain)
        # In the other order, since a narrow frame cuts off the end.
        self._frame(self._rates, "rates", _RATES, "" if self.rows.display else dotted(reversed(facts)).plain)
        self._frame(self._roofline, "roofline", _ROOFLINE, roofline_caption(self.run, self.against))
        self._frame(self._reference, "reference", reference_title(self.against), memory_rating(self.against))
        if self.run and self.selected:
            self._detail.caption(row_title(self.selected.case), f"row {self.rows.index + 1} of {self.rows.count}")
        for canvas in (self._planned, self._reference, self._rates, self._roofline, self._detail):
            if canvas.display:
                canvas.redraw()

    def _frame(self, panel: Canvas, view: str, title: str = "", subtitle: str = "") -> None:
        """In its own view a panel comes first, so its frame lists the views and shows the focus."""
        panel.set_classes("tabbed" if view == self.view else "framed")
        panel.caption(self.tabs if view == self.view else title, subtitle)

    def _titled(self, view: str, title: str, draw: Callable[[int], list[Text]], height: int) -> list[Text]:
        """A title that the list of views has pushed off the frame goes inside."""
        return [Text(title, STRONG), *draw(height - 1)] if view == self.view else draw(height)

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
        self._detail.display = bool(self.selected) and height > {"table": 9, "reference": 17}.get(self.view, 13)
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
        return self._titled("rates", _RATES, partial(rate_plot, self.run, self._selected_result(), width), height)

    def _draw_roofline(self, width: int, height: int) -> Drawing:
        draw = partial(roofline_plot, self.run, self._selected_result(), self.against, width)
        return self._titled("roofline", _ROOFLINE, draw, height)

    def _draw_reference(self, width: int, height: int) -> Drawing:
        title = [plain(reference_title(self.against), STRONG)] * (self.view == "reference")
        return Group(*title, reference(self.against, width))

    def _draw_detail(self, width: int, height: int) -> Drawing:
        """Whole paragraphs only, and the most important first."""
        if not (self.run and self.selected):
            return []
        ranked = explain(self.selected, self.run, self.against)
        return fit([SheetEntry(rank, wrapped(text, width)) for rank, text in ranked], height)
