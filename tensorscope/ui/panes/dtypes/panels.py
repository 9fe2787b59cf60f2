"""Panels with a row for each format. They show the most used ones that fit, and a click chooses one."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events

from tensorscope.core.formats import FORMATS, Format, RealFormat, codec
from tensorscope.core.formats.blocks import BlockFormat
from tensorscope.core.formats.targets import TargetFormat
from tensorscope.render.dtypes import ranges
from tensorscope.render.dtypes.comparison import elsewhere
from tensorscope.render.dtypes.limits import GLOSSARY, limits_table, torch_notes
from tensorscope.render.dtypes.tables import REAL_FORMATS, inset, most_used
from tensorscope.render.styles import MUTED
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.widgets.canvas import Canvas


class FormatPanel(Canvas):
    FORMATS: ClassVar[Sequence[Format | BlockFormat]] = FORMATS
    """Those that the mouse wheel goes through."""

    def __init__(self, selection: Selection) -> None:
        super().__init__(self.lines, "")
        self.selection = selection
        self.format_at: Sequence[TargetFormat | None] = ()
        """For each line drawn, from the top."""

    def lines(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def fitting(self, rows: int, heading: int = 0, among: Sequence[RealFormat] = REAL_FORMATS) -> list[RealFormat]:
        formats = most_used(among, self.selection.real_format, rows - heading)
        self.format_at = [*[None] * heading, *formats]
        return formats

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.y < len(self.format_at) and (fmt := self.format_at[offset.y]):
            self.selection.choose(fmt)

    def on_mouse_scroll_down(self) -> None:
        self.selection.turn(1, self.FORMATS)

    def on_mouse_scroll_up(self) -> None:
        self.selection.turn(-1, self.FORMATS)


def how_many(shown: Sequence[TargetFormat], among: Sequence[TargetFormat] = REAL_FORMATS) -> str:
    return "" if len(shown) == len(among) else f"{len(shown)} of {len(among)} formats · [ and ] reach the rest"


class Elsewhere(FormatPanel):
    def lines(self, width: int, height: int) -> list[Text]:
        selection, heading = self.selection, height >= 9 and height not in (19, 20)
        formats = self.fitting(height, heading)
        self.caption(f"The same number, {selection.number_name}, in other formats", how_many(formats))
        return elsewhere(selection.number, formats, selection.real_format, selection.stores, width, heading)


class RangeBars(FormatPanel):
    def lines(self, width: int, height: int) -> list[Text]:
        selection = self.selection
        self.caption("Range", ranges.RANGE_LEGEND)
        return ranges.range_bars(self.fitting(height - 1), selection.real_format, selection.number, width)


class PrecisionPanel(FormatPanel):
    def lines(self, width: int, height: int) -> list[Text]:
        selection = self.selection
        formats = most_used(REAL_FORMATS, selection.real_format, height - 1, ranges.precision_rows)
        self.format_at = [fmt for fmt in formats for _ in range(ranges.precision_rows(fmt))]
        where = f"at ┃ {selection.number_name}" if selection.number and codec.is_finite(selection.number) else "at most"
        self.caption("Precision: the bits kept at each magnitude", f"▁ is one bit · the figures are {where}")
        lines = ranges.precision_chart(formats, selection.real_format, selection.number, width)
        return lines[-height:]


class LimitsTable(FormatPanel):
    def lines(self, width: int, height: int) -> list[Text]:
        selection = self.selection
        notes = torch_notes(REAL_FORMATS, selection.reported, width)
        below = [Text(), *notes, *inset(GLOSSARY, width, MUTED)]
        if len(REAL_FORMATS) + 1 + len(below) > height:
            below = notes[:1]
        formats = self.fitting(height - len(below), heading=1)
        self.caption("torch.finfo and torch.iinfo", how_many(formats))
        return limits_table(formats, selection.real_format, selection.reported, width) + below
