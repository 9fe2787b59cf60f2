"""The frame under the form, and what each view shows in it at each size."""

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content

from tensorscope.core.bench.plan import BenchPlan, Machine
from tensorscope.core.bench.results import BenchRun, Result, Row
from tensorscope.core.bench.roofline import at_best, plan_rating, stand_in
from tensorscope.core.gpus import REFERENCE
from tensorscope.render.bench.headline import headline, sustained_sentence
from tensorscope.render.bench.plan import plan_summary
from tensorscope.render.bench.plots import rate_plot, sustained_plots
from tensorscope.render.bench.reference import memory_rating, reference, reference_title
from tensorscope.render.bench.report import provenance
from tensorscope.render.bench.roofline import SHADE, expected_roofline, roofline_plot
from tensorscope.render.bench.sentences import explain, memory_text, row_title
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.sheet import SheetEntry, fit
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted, plain, printable, wrapped
from tensorscope.ui.widgets.canvas import Canvas, Drawing
from tensorscope.ui.widgets.rows import Rows
from tensorscope.ui.widgets.worksheet import Tabbed

VIEWS = ("table", "roofline", "rates", "sustained", "reference")
_SHORT, _ROOMY, _TALL, _WIDE = 14, 20, 28, 160
_MOST_NOTE_LINES = 3


class Board(Tabbed, can_focus=True):
    """Set its attributes, then call `redraw`."""

    DEFAULT_CSS = """
    Board { height: 1fr; }
    Board Canvas { padding: 0 1; }
    Board Rows { padding: 0 1 0 0; }
    Board #headline { height: auto; }
    Board #body { height: 1fr; }
    Board #detail { border-top: solid $border-blurred; border-title-color: $foreground; }
    Board.roomy #headline { margin-bottom: 1; }
    Board.stacked Rows { margin-bottom: 1; }
    Board.beside #body { layout: horizontal; }
    Board.beside #body > Canvas { width: 1fr; }
    """

    def __init__(self) -> None:
        super().__init__(classes="framed")
        self.names, self.view = VIEWS, VIEWS[0]
        self.against = REFERENCE
        self.plan: BenchPlan | None = None
        self.machine: Machine | None = None
        self.run: BenchRun | None = None
        self.saved: BenchRun | None = None
        """Drawn under the run, to compare two machines."""
        self.rows = Rows(self._row, heading=self._heading)
        self.rows.can_focus = False  # The pane moves the selection, so that it also moves in the plots.
        self._table: ResultTable | None = None
        self._tabulated: object = None
        self._captions = ("", "")
        self._headline = Canvas(self._draw_headline, id="headline")
        self._picture = Canvas(self._draw_picture)
        self._detail = Canvas(self._draw_detail, id="detail")

    def compose(self) -> ComposeResult:
        yield self._headline
        with Container(id="body"):
            yield from (self.rows, self._picture)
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
        # Setting a caption repaints the whole board.
        if (captions := (self.tabs, self._source())) != self._captions:
            self._captions = captions
            self.border_title, self.border_subtitle = map(Content, captions)
        if self.selected:
            self._detail.caption(f" {row_title(self.selected.case)} · row {self.rows.index + 1} of {self.rows.count} ")
        for canvas in (self._headline, self._picture, self._detail):
            if canvas.display:
                canvas.redraw()

    def _source(self) -> str:
        """Where the figures on show come from."""
        if self.view == "reference":
            return memory_rating(self.against)
        if self.run is None:
            return f"The {self.against.name}'s rated figures; nothing here is measured"
        wordings = [dotted([provenance(self.run), memory_text(self.run)]).plain, provenance(self.run)]
        return printable(
            next((one for one in wordings if len(one) + 4 <= self.size.width), provenance(self.run, brief=True))
        )

    def _arrange(self) -> None:
        width, height = self.size
        table, measured = self.view == "table", bool(self.run) and self.view != "reference"
        beside = table and measured and width >= _WIDE and height >= _ROOMY
        self.set_class(beside, "beside")
        self.set_class(height >= _ROOMY, "roomy")
        self._headline.display = measured and (table or height >= _ROOMY)
        self.rows.display = measured and table
        self._picture.display = not self.rows.display or beside or height >= _TALL
        stacked = self.rows.display and self._picture.display and not beside
        self.set_class(stacked, "stacked")
        self.rows.styles.height = min(self.rows.count + 1, height // 4) if stacked else "1fr"
        self._detail.display = measured and bool(self.selected) and self.view != "sustained" and height > 8
        short = height < (_SHORT if table else _ROOMY)
        self._detail.styles.height = 1 + (2 if short else 3 if height < _TALL + 6 else 5)

    def _heading(self, width: int) -> list[Text]:
        if self.run is None:
            return []
        # Sizing the columns reads every row, which a move of the cursor need not do.
        if (state := (self.run, self.against, width, self.saved)) != self._tabulated or self._table is None:
            self._tabulated, self._table = state, ResultTable(*state)
        return [self._table.heading()]

    def _row(self, index: int, width: int) -> Text:
        assert self.run and self._table
        rows = self.run.rows
        repeats = index > 0 and index != self.rows.index and rows[index - 1].case.shape == rows[index].case.shape
        return self._table.line(rows[index], repeats)

    def _draw_headline(self, width: int, height: int) -> Drawing:
        if self.run is None:
            return []
        notes = [line for note in self.run.notes for line in wrapped(plain(note, CAUTION), width)]
        return [*headline(self.run, self.against, self.saved, width), *notes[:_MOST_NOTE_LINES]]

    def _draw_picture(self, width: int, height: int) -> Drawing:
        run, selected = self.run, self.selected if isinstance(self.selected, Result) else None
        if self.view == "reference":
            return Group(plain(reference_title(self.against), STRONG), reference(self.against, width))
        if self.view == "sustained":
            return self._sustained(width, height)
        if self.view == "rates":
            if run and run.results:
                return rate_plot(run, selected, self.saved, width, height)
            return Text("Nothing has been measured yet. Each dtype will get a curve of FLOP/s against size.", MUTED)
        if run is None:
            return self._planned(width, height)
        below: list[Text] = []
        if self.has_class("beside") and height >= _TALL + 4 and run.results:
            room = height * 2 // 5
            sizes = rate_plot(run, selected, self.saved, width, room)
            below = [Text(), *(self._sustained(width, room) if run.sustained else sizes)]
        return [*roofline_plot(run, selected, self.against, self.saved, width, height - len(below), SHADE), *below]

    def _sustained(self, width: int, height: int) -> list[Text]:
        if not (self.run and self.run.sustained):
            advice = "Rows are timed in short bursts. To see whether the rate lasts, set sustain to 30 and press r."
            return wrapped(Text(advice, MUTED), width)
        sentence = wrapped(sustained_sentence(self.run, self.run.sustained), width)
        return [*sentence, *sustained_plots(self.run, self.run.sustained, width, height - len(sentence), SHADE)]

    def _planned(self, width: int, height: int) -> list[Text]:
        """Before a run: the plan, and where its cases would lie on the reference GPU's roof."""
        if self.plan is None:
            return [Text("The plan appears once the marked field can be read.", MUTED)]
        summary: list[Text] = []
        if self.view == "table":
            room = height if height < _SHORT else 4 if height < _ROOMY else height * 2 // 5
            summary = plan_summary(self.plan, self.machine, self.against, width, room) + [Text()] * (height >= _ROOMY)
            if height < _SHORT:
                return summary
        expected = at_best(self.plan.cases(self.machine or stand_in(self.against)), self.plan, self.against)
        rating = plan_rating(self.plan, self.against)
        return [*summary, *expected_roofline(expected, self.against, rating, width, height - len(summary), SHADE)]

    def _draw_detail(self, width: int, height: int) -> Drawing:
        """Whole paragraphs only, and the most important first."""
        if not (self.run and self.selected):
            return []
        ranked = explain(self.selected, self.run, self.against, self.saved)
        return fit([SheetEntry(rank, wrapped(text, width)) for rank, text in ranked], height)
