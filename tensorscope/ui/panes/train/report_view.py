"""A trace's report: one section's list of lines, and the source around the selected one."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.errors import InputError
from tensorscope.core.text.files import read_source
from tensorscope.protocol.memory import SourceLine
from tensorscope.protocol.trace import TraceReport
from tensorscope.render.sheet import paragraph
from tensorscope.render.styles import BAD, GOOD, KEY, MUTED
from tensorscope.render.text import dotted, plain, wrapped
from tensorscope.render.trace.entries import Entry, Section, column_widths, entry_row, place, short_path
from tensorscope.render.trace.page import detail_lines, summary_lines
from tensorscope.render.trace.report import headline, sections_of
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.rows import Rows
from tensorscope.ui.widgets.worksheet import Tabbed

OUTPUT = "output"
_INTERRUPTED = 130
"""The exit code after ctrl+c, which is the usual way to end a long script."""
_WELCOME = (
    "Name a training script, with its arguments, and press enter. It runs as it is, and the report shows by line what "
    "holds the peak memory, what leaks, where the FLOPs go and what is copied.",
    "With fake on, tensors have shapes and no data, so a script that was written for a GPU runs on any machine and is "
    "told whether it fits. ctrl+o opens a script, or a report from tensorscope trace --report.",
)


def _ending(exit_code: int) -> Text:
    if exit_code == _INTERRUPTED:
        return Text("stopped early", MUTED)
    return Text(f"✗ exit code {exit_code}" * bool(exit_code), BAD)


def _advice(note: str) -> Text:
    return plain(f"→ {note}", GOOD)


class ReportLines(Rows, Tabbed):
    """Until there is a report, it shows the script's output. `source` is a panel for its owner to lay out."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "line", key_display="↑ ↓", tooltip="choose a line"),
        Binding("enter", "choose", "source", tooltip="enlarge the source, or shrink it again"),
        Binding("u", "caller", "your line", tooltip="switch between a library's line and yours that called it"),
    ]

    def __init__(self) -> None:
        self.names, self.view = (OUTPUT,), OUTPUT
        super().__init__(self._row_at, self.tabs, self._summary)
        self.source = Canvas(self._details, "Source", id="source")
        self.report: TraceReport | None = None
        self.output: Sequence[str] = ()
        self.failure = self.status = ""
        self.file: Path | None = None
        """The report's file, if it has one. The source of a report that was made elsewhere is looked for beside it."""
        self._sections: dict[str, Section] = {}
        self._shows_caller = False
        self._widths = (0, 0, 0)
        self._files: dict[str, list[str]] = {}

    def take(self, report: TraceReport | None, view: str = "") -> None:
        """Shows `view` if the report has it, and otherwise the NaN that it found, or its first part."""
        self.report, self._files = report, {}
        self._sections = {section.name: section for section in sections_of(report.findings)} if report else {}
        self.names = (*self._sections, *[OUTPUT] * (any(self.output) or not report))
        has_nan = report and report.findings.non_finite and "nan" in self.names
        self.show(view if view in self.names else "nan" if has_nan else self.names[0])

    def show(self, view: str | int, index: int | None = None) -> None:
        """A word names a view. `Rows` calls it with a count, when the cursor moves."""
        if isinstance(view, str):
            Tabbed.show(self, view)
            view, index = len(self._entries), 0
        Rows.show(self, view, index)
        self._shows_caller = False
        self.update()

    def update(self) -> None:
        # A narrow footer has no room for these keys.
        keys = ["v next part", "e options" * (self.file is None)] if self.report else []
        self.caption(self.tabs, " · ".join(filter(None, [self.status, *keys])))
        self.redraw()
        entry = self._selected
        self.source.display = entry is not None
        self.source.set_class(self.view in ("memory", "compute"), "brief")
        if entry:
            shown = self._shown(entry)
            self.source.caption(place(shown, name_only=Path(short_path(shown.file)).is_absolute()))
            self.source.redraw()
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        entry = self._selected
        return bool(entry and entry.caller) if action == "caller" else entry is not None

    def action_caller(self) -> None:
        self._shows_caller = not self._shows_caller
        self.update()

    def action_choose(self) -> None:
        self.source.toggle_class("enlarged")

    @property
    def _entries(self) -> Sequence[Entry]:
        return self._sections[self.view].entries if self.view in self._sections else ()

    @property
    def _selected(self) -> Entry | None:
        return next(iter(self._entries[self.index : self.index + 1]), None)

    def _shown(self, entry: Entry) -> SourceLine:
        return entry.caller if entry.caller and self._shows_caller else entry.source

    def _row_at(self, index: int, width: int) -> Text:
        return entry_row(self._entries[index], self._widths) if index < len(self._entries) else Text()

    def _summary(self, width: int) -> list[Text]:
        if self.report is None or self.view == OUTPUT:
            return self._output_lines(width)
        self._widths = column_widths(self._entries, width)
        rank = f"rank {self.report.rank}" * (self.report.rank is not None)
        title = dotted([plain(Path(self.report.script).name or "trace", KEY), rank, _ending(self.report.exit_code)])
        top = headline(self.report.findings, title, width)
        return summary_lines(self._sections[self.view], top, width, self.size.height)

    def _output_lines(self, width: int) -> list[Text]:
        lines = list(paragraph(0, self.failure, width, BAD, Text("✗ ", BAD)).lines) if self.failure else []
        if printed := "\n".join(self.output).rstrip().replace("\r", ""):
            *earlier, last = map(plain, printed.split("\n"))
            # The last line is often an error's message, and the notes may say what to do about it.
            notes = self.report.findings.notes if self.report and self.report.exit_code else ()
            ending = wrapped(last, width) + [line for note in notes for line in wrapped(_advice(note), width)]
            return lines + [*earlier, *ending][-max(1, self.size.height - len(lines)) :]
        if lines or self.status:
            return lines or [Text("The script has printed nothing yet.", MUTED)]
        return [line for text in _WELCOME for line in (*paragraph(0, text, min(width, 100)).lines, Text())]

    def _details(self, width: int, height: int) -> list[Text]:
        entry = self._selected
        if entry is None:
            return []
        shown = self._shown(entry)
        lines = self._lines_of(shown.file)
        is_current = 0 < shown.line <= len(lines) and lines[shown.line - 1].strip().startswith(shown.code)
        return detail_lines(entry, shown, lines if is_current else None, width, height)

    def _lines_of(self, file: str) -> list[str]:
        """Empty for a file that cannot be read, which the panel then says."""
        if file not in self._files:
            try:
                folder = self.file.parent if self.file else Path()
                places = (Path(file), folder / file, folder / Path(file).name)
                found = next((path for path in places if path.is_file()), None)
                self._files[file] = read_source(found).split("\n") if found else []
            except (InputError, OSError):
                self._files[file] = []
        return self._files[file]
