"""Bit layouts, ranges and rounding. Everything but torch's own answers is worked out here, so it needs no engine."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input

from tensorscope.core.errors import InputError
from tensorscope.core.formats.stored import part_format
from tensorscope.protocol.cast import ReadBlock
from tensorscope.protocol.dtypes import ReadLimits, StoreNumber
from tensorscope.render.dtypes.limits import GLOSSARY
from tensorscope.ui.pane import Pane, Shared
from tensorscope.ui.panes.dtypes import number_views
from tensorscope.ui.panes.dtypes.block_selection import Origin
from tensorscope.ui.panes.dtypes.block_view import BlockView
from tensorscope.ui.panes.dtypes.cast_views import CastView, TensorView
from tensorscope.ui.panes.dtypes.measuring_view import MeasuringView
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.settings import KEYS, Settings, read_settings
from tensorscope.ui.panes.dtypes.sum_view import SUM_DEFAULTS, SumView
from tensorscope.ui.panes.dtypes.value_field import ValueField
from tensorscope.ui.panes.dtypes.view import View, ViewNames, until_idle
from tensorscope.ui.widgets.dialogs import AskText

_TIME_FOR_TORCH = 0.03
_TIME_FOR_PAINT = 0.02


class DtypesPane(Pane):
    DEFAULT_CSS = """
    DtypesPane > Horizontal { height: 1; }
    DtypesPane ViewNames { width: 1fr; height: 1; }
    """
    HELP = (
        "How each number format stores a number, bit by bit, and what rounding does to it. Type a value such as 0.1,"
        " -1e-8, 1/3, 2^-14, inf, max, 1+2j, 0x3dcd or 0b101. The formats' own answers are exact; where the installed"
        " torch stores something else, both are shown.\n\n"
        "The views: bits edits one value; block shows values that share one scale, as in mxfp4, nvfp4, nf4 and int4;"
        " all shows the value in every format; ranges and precision place it on a log axis; finfo lists the limits;"
        " values lists bit patterns; sum adds a step until the total stalls; tensor weighs the Tensor pane's tensor in"
        " every format; cast ranks all your tensors by what they lose in one.\n\n"
        "In a block, the largest magnitude (the absmax) sets the scale. Each value is divided by the scale and rounded"
        " to a few bits, so a small value beside a large one is erased: it is stored as 0. Smaller blocks erase fewer"
        " values, and spend more bits on scales. Type one number to replace the value under the cursor, or several to"
        " replace them all.\n\n"
        "In the tensor and cast views, zeroed counts the values that were not 0 and are now, and clipped or overflow"
        " those that round past the largest one. The error is the length of the difference over the length of the"
        " tensor.\n\n" + GLOSSARY
    )
    SETTINGS = KEYS
    BINDINGS: ClassVar[list[BindingType]] = [
        # With priority, the keys that follow in a burst already find the focus in its new place.
        Binding("enter", "type", "type", tooltip="type a value; e does it too", priority=True),
        Binding("e", "type", show=False),
        Binding(
            "right_square_bracket,down,j",
            "turn(1)",
            "dtype",
            tooltip="choose the dtype; up and down do it too, outside values and cast",
            key_display="[ ]",
        ),
        Binding("left_square_bracket,up,k", "turn(-1)", show=False),
        Binding("v", "view(1)", "view", tooltip="show the next view", priority=True),
        Binding("V", "view(-1)", "previous view", tooltip="show the previous view", show=False, priority=True),
        Binding("c", "show('cast')", "cast all", tooltip="rank all your tensors by what a cast loses", priority=True),
        Binding("t", "show('tensor')", "weigh one tensor in every format", show=False, priority=True),
        Binding("b", "show('block')", "block", tooltip="from the bits, show values that share a scale", priority=True),
        Binding("b", "show('bits')", "bits", tooltip="from any other view, go back to the bits", priority=True),
        Binding("plus,equals_sign", "step(1)", "step", tooltip="step to the next value up or down", key_display="+-"),
        Binding("minus", "step(-1)", show=False),
        Binding("s", "jump(1)", "special", tooltip="jump to the next special value: 0, tiny, eps, max, inf, NaN…"),
        Binding("S", "jump(-1)", "previous special", tooltip="jump to the previous special value", show=False),
        Binding("d", "name_dtype", "name a dtype", tooltip="choose the dtype by name", show=False),
    ]

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.selection = selection = Selection(self._changed)
        self._shown = selection.text
        """A late answer from torch must not replace what is being typed."""
        self._bits, self._block = number_views.BitsView(selection), BlockView(selection)
        self._sums, self._tensor = SumView(selection), TensorView(selection, self, self._open_block)
        views: list[View] = [
            self._bits,
            self._block,
            number_views.AllView(selection),
            number_views.RangesView(selection),
            number_views.PrecisionView(selection),
            number_views.FinfoView(selection),
            number_views.ValuesView(selection),
            self._sums,
            self._tensor,
            CastView(selection, self, self._open_tensor),
        ]
        self._views = {view.NAME: view for view in views}
        self._names = ViewNames(list(self._views), self._show)
        self._value = ValueField(selection.text, leave=lambda: self._view.take_focus())

    @property
    def _view(self) -> View:
        return self._views[self._names.current]

    def compose(self) -> ComposeResult:
        yield Horizontal(self._names, self._value)
        yield from self._views.values()

    def enter(self) -> None:
        self._tensor.chosen = None
        self._forget_tensors()
        self._show(self._names.current)

    async def configure(self, settings: Mapping[str, str]) -> None:
        selection = self.selection
        read = read_settings(settings, selection.fmt, self._views, self._names.current)
        if settings.keys() & SUM_DEFAULTS:
            self._sums.fill(settings)
        if read.value is not None:
            selection.enter(read.value, read.fmt, settings.get("source", ""))
            self._bits.with_block = False
        elif "dtype" in settings:
            selection.choose(read.fmt)
        if read.bit is not None:
            selection.point_at(*divmod(read.bit, part_format(read.fmt).bits))
        self._configure_block(read)
        selection.scale = read.scale if "scale" in settings else selection.scale
        selection.only_matrices = read.only_matrices if "matrices" in settings else selection.only_matrices
        self._tensor.chosen = settings.get("tensor", self._tensor.chosen)
        self._forget_tensors()
        self._show(read.view)
        if read.run and isinstance(self._view, MeasuringView):
            self._view.action_run()

    def current_settings(self) -> Mapping[str, str]:
        selection = self.selection
        in_use = self._view is self._block or selection.target is selection.block.fmt
        return {
            **selection.settings,
            **selection.block.settings,
            **self._sums.settings,
            "block": selection.block.fmt.name if in_use else "",
            "scale": str(selection.scale or ""),
            "matrices": "yes" if selection.only_matrices else "no",
            "view": self._names.current,
        }

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "show":
            return self._view is self._bits if parameters == ("block",) else parameters != (self._names.current,)
        if action not in ("type", "step", "jump"):
            return True
        offered = self._view.TAKES_VALUE or self._view is self._sums if action == "type" else self._view.SHOWS_NUMBER
        return offered and not isinstance(self.screen.focused, Input)

    def action_type(self) -> None:
        self.screen.set_focus((self._value if self._view.TAKES_VALUE else self._sums.fields[1]).editor)

    def action_turn(self, by: int) -> None:
        self.selection.turn(by, self._view.FORMATS)

    def action_view(self, by: int) -> None:
        names = list(self._views)
        self._show(names[(names.index(self._names.current) + by) % len(names)])

    def action_show(self, name: str) -> None:
        self._show(name)

    def action_step(self, direction: int) -> None:
        if not self.selection.step(direction):
            side = "above" if direction > 0 else "below"
            self.notify(f"{self.selection.real_format.name} has no value {side} this one.", timeout=2)

    def action_jump(self, by: int) -> None:
        self.selection.jump(by)

    def action_name_dtype(self) -> None:
        async def ask() -> None:
            dialog = AskText("Dtype", "Such as fp16, bf16, e4m3, int8, complex64, mxfp4 or nvfp4.")
            if name := await self.app.push_screen_wait(dialog):
                read = read_settings({"dtype": name}, self.selection.fmt, self._views, self._names.current)
                self.selection.choose(read.block_format or read.fmt)
                self._show(read.view)

        self.attempt(ask)

    def on_input_submitted(self) -> None:
        if self._take_value():
            self._view.take_focus()

    def on_input_blurred(self, event: Input.Blurred) -> None:
        # A terminal that loses the focus blurs the field too, and the user may be half way through.
        left = event.input is self._value.editor and self.app.app_focus
        if left and (self._value.has_class("invalid") or not self._take_value()):
            self._changed()

    def on_field_changed(self) -> None:
        self._value.mark(invalid=False)

    def _open_tensor(self, name: str) -> None:
        self._tensor.chosen = name
        self._show(self._tensor.NAME)

    def _open_block(self, name: str) -> None:
        async def read_and_show() -> None:
            await self._read_block(ReadBlock(name), beside_bits=False)
            self._show(self._block.NAME)

        self.attempt(read_and_show, "block")

    def _take_value(self) -> bool:
        try:
            if self._value.value != self._view.value_text:
                self._view.take_value(self._value.value)
        except InputError as error:
            self._value.mark(invalid=True)
            self.notify(str(error), severity="error")
            return False
        return True

    def _configure_block(self, read: Settings) -> None:
        block = self.selection.block
        if read.block_format:
            self.selection.choose(read.block_format)
        if read.block_values is not None:
            block.fill(read.block_values)
        if read.block_cursor:
            block.move(read.block_cursor - block.cursor)
        if read.block_value is not None:
            block.enter(read.block_value)
        if element := read.element:
            self.attempt(lambda: self._read_block(element, beside_bits=read.value is not None), "block")

    async def _read_block(self, element: ReadBlock, beside_bits: bool) -> None:
        await until_idle(self.shared)
        try:
            part = await self.shared.engine.ask(element)
        except InputError as error:
            self._block.warning = f"{error} The block holds an example instead."
            self.selection.block.fill(())
            return
        self._bits.with_block, self._block.warning = beside_bits, ""
        self.selection.block.fill(part.values, part.index[-1] - part.start, Origin(element.name, part))

    def _forget_tensors(self) -> None:
        for view in self._views.values():
            if isinstance(view, MeasuringView):
                view.forget()

    def _show(self, name: str) -> None:
        self._names.current = name
        self._names.redraw()
        for view in self._views.values():
            view.display = view is self._view
        self._value.display = self._view.TAKES_VALUE
        self._view.take_focus()
        self._changed()
        self.refresh_bindings()

    def _changed(self) -> None:
        selection = self.selection
        if not self._view.SHOWS_NUMBER or selection.stores is not None:
            self._redraw()
        elif selection.expects_remark and not self.shared.engine.busy:
            # An idle engine answers sooner than a paint takes, so one paint serves for both.
            self.set_timer(_TIME_FOR_TORCH, self._stop_waiting_for_torch)
            self.attempt(self._ask_torch, "torch")
        else:
            self._redraw()
            self.attempt(lambda: self._ask_torch(after=_TIME_FOR_PAINT), "torch")

    def _redraw(self) -> None:
        if self._shown != self._view.value_text or not self._value.has_focus_within:
            with self.prevent(Input.Changed):
                self._value.value = self._shown = self._view.value_text
            self._value.mark(invalid=False)
        self._view.redraw()

    def _stop_waiting_for_torch(self) -> None:
        if self.selection.stores is None:
            self._redraw()

    async def _ask_torch(self, after: float = 0) -> None:
        await asyncio.sleep(after)
        selection, number = self.selection, self.selection.number
        selection.reported = selection.reported or await self.shared.engine.ask(ReadLimits())
        selection.take_answer(number, await self.shared.engine.ask(StoreNumber.of(number)))
        self._redraw()
