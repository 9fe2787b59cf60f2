"""What the user's own tensors would weigh and lose: one in every format, or all in one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.formats.targets import Target
from tensorscope.core.text.names import short_name
from tensorscope.core.text.units import count, plural, size
from tensorscope.protocol.cast import CastReport, CastWorkspace, Survey
from tensorscope.render.dtypes import losses
from tensorscope.render.dtypes.tables import TARGET_FORMATS, inset, most_used
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.dtypes.measuring_view import MeasuringView
from tensorscope.ui.panes.dtypes.panels import FormatPanel, how_many
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, split
from tensorscope.ui.widgets.rows import Rows

_HOW_TO_CHOOSE = "Choose the format with ← →, with a click below, or by its name with d."


class TensorTable(FormatPanel):
    FORMATS = TARGET_FORMATS
    PLACE = "Tensor view"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open_block", "block", tooltip="show the block that holds the tensor's largest magnitude")
    ]

    def __init__(self, selection: Selection, view: "TensorView", open_block: Callable[[str], None]) -> None:
        super().__init__(selection)
        self._view = view
        self._open_block = open_block

    def action_open_block(self) -> None:
        if self._view.report and self._view.report.tensors:
            self._open_block(self._view.report.tensors[0].name)

    def lines(self, width: int, height: int) -> list[Text]:
        report, status, current = self._view.report, self._view.status(width), self.selection.target
        if not report or not report.tensors:
            self.caption("The current tensor in each format")
            return status
        survey, formats = report.tensors[0], most_used(TARGET_FORMATS, current, height - len(status) - 2)
        self.format_at = [None, None, *formats]
        facts = f" · {survey.dtype} · {count(survey.values)} values · {size(survey.nbytes)}"
        self.caption(
            short_name(survey.name, max(12, width - 4 - len(facts))) + facts, how_many(formats, TARGET_FORMATS)
        )
        targets = [Target(fmt, self.selection.scale) for fmt in formats]
        return losses.tensor_table(survey, targets, current, width) + status


class TensorView(MeasuringView):
    NAME = "tensor"

    def __init__(self, selection: Selection, pane: Pane, open_block: Callable[[str], None]) -> None:
        super().__init__(selection, pane, TensorTable(selection, self, open_block))
        self.chosen: str | None = None
        """A tensor to show instead of the Tensor pane's."""

    @property
    def question(self) -> CastWorkspace:
        name = self.chosen or self._pane.shared.current_tensor or ""
        return CastWorkspace(tuple(fmt.name for fmt in TARGET_FORMATS), name, self.selection.scale)

    def pictured(self, report: CastReport) -> CastReport | None:
        return report if report.measured else None

    def heights(self, room: int) -> Sequence[int]:
        measured = self.report and self.report.measured
        picture = max(room // 3 + 1, room - FRAME - 3 - len(TARGET_FORMATS)) if measured and room >= 15 else 0
        return room - picture, picture


class CastRows(Rows):
    PLACE = "Cast view"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "open", tooltip="show this tensor in every format; from the total, the worst one"),
        Binding("left,h", "turn(-1)", "choose the dtype to cast to", key_display="←→", show=False),
        Binding("right,l", "turn(1)", show=False),
        Binding("m", "matrices", "matrices", tooltip="leave out vectors such as norms and biases, or bring them back"),
    ]

    def __init__(self, view: "CastView") -> None:
        super().__init__(view.row, "", view.heading)
        self._view = view

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("choose", "matrices") or self.count > 0

    def action_matrices(self) -> None:
        self._view.toggle_matrices()

    def action_turn(self, by: int) -> None:
        self._view.selection.turn(by, TARGET_FORMATS)


class CastView(MeasuringView):
    NAME = "cast"

    def __init__(self, selection: Selection, pane: Pane, open_tensor: Callable[[str], None]) -> None:
        self._rows = CastRows(self)
        self._open_tensor = open_tensor
        self._notes: list[str] = []
        self._unread: CastReport | None = None
        """The last report that waited. Its sizes hold for every format."""
        self._surveys: list[Survey] = []
        super().__init__(selection, pane, self._rows)

    @property
    def question(self) -> CastWorkspace:
        return CastWorkspace(tuple(target.name for target in self.rivals), scale=self.selection.scale)

    @property
    def unmeasured(self) -> Survey | None:
        return self._listed(self._unread).total() if self._unread and not self._surveys else None

    def pictured(self, report: CastReport) -> CastReport | None:
        if not self._surveys:
            return None
        row = self._rows.index
        return CastReport((replace(self._surveys[row], same_as=None),)) if row else self._listed(report)

    def forget(self) -> None:
        super().forget()
        self._unread = None

    def toggle_matrices(self) -> None:
        self.selection.only_matrices = not self.selection.only_matrices
        self.redraw()

    def heights(self, room: int) -> Sequence[int]:
        if self._unread and not self._surveys:
            return split(room, FRAME + 2, FRAME + 3)
        table = min(room - room // 3 - 1, max(room // 2, FRAME + 5 + len(self._surveys)))
        return [table, room - table] if self._surveys and room >= 15 else [room, 0]

    def redraw(self) -> None:
        target, report = self.target, self._listed(self.report or CastReport(()))
        self._unread = self.report if report.waiting else self._unread
        self._surveys = [report.total(), *report.worst_first(target)] if report.measured else []
        self._notes = [_HOW_TO_CHOOSE] if self._unread else []
        if self._surveys:
            self._notes = [losses.dilution(report, target), losses.short_rows(self._surveys[0], target)]
            title = f"{plural(len(self._surveys) - 1, 'tensor')} as {target.name}"
            if vectors := len(self.report.measured if self.report else ()) - len(report.measured):
                title += f" · without {plural(vectors, 'vector')}"
            self._rows.caption(title, losses.summary(self._surveys[0], target))
        else:
            self._rows.caption(f"Every tensor as {target.name}")
        self._rows.show(len(self._surveys))
        self.refresh_bindings()
        super().redraw()

    def heading(self, width: int) -> list[Text]:
        titles = losses.Ranking(self.target, width).heading() if self._surveys else []
        notes = self.status(width) + [line for note in self._notes if note for line in inset(note, width)]
        return [*(line[1:] for line in notes), *titles]

    def row(self, index: int, width: int) -> Text:
        return losses.Ranking(self.target, width).row(self._surveys[index], is_total=not index)

    def on_rows_chosen(self) -> None:
        self._open_tensor(self._surveys[max(1, self._rows.index)].name)

    def on_rows_moved(self) -> None:
        self._picture.redraw()

    def _listed(self, report: CastReport) -> CastReport:
        """Where there is nothing but vectors, they stay."""
        matrices = report.matrices() if self.selection.only_matrices else report
        return matrices if any(not survey.skipped for survey in matrices.tensors) else report
