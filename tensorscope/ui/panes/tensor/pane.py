"""Joins the prompt, the steps, the variables and the picture to the session."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from tensorscope.core.errors import InputError
from tensorscope.core.steps.script import opened_path
from tensorscope.core.text.names import pick_word
from tensorscope.core.text.quantities import parse_count
from tensorscope.protocol.tensor import Complete, Inspect, TensorRef
from tensorscope.render.styles import KEY, MUTED
from tensorscope.render.tensor import steps
from tensorscope.render.tensor.page import WIDE
from tensorscope.render.tensor.scene import Scene
from tensorscope.render.text import plain
from tensorscope.session import StepSource
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.panes.tensor import choices, writers
from tensorscope.ui.panes.tensor.graph_panel import GraphPanel
from tensorscope.ui.panes.tensor.heights import share_out, share_with_graph
from tensorscope.ui.panes.tensor.loader import TensorLoader
from tensorscope.ui.panes.tensor.prompt import Prompt
from tensorscope.ui.panes.tensor.session_pane import SessionPane
from tensorscope.ui.panes.tensor.step_list import StepList
from tensorscope.ui.panes.tensor.variable_list import VariableList
from tensorscope.ui.panes.tensor.view import Errand, TensorView
from tensorscope.ui.widgets.canvas import Canvas

EXAMPLE = StepSource.of_code("x = torch.arange(12.).view(3, 4)", "y = x.transpose(0, 1)")
_MANY_STEPS = 50
_INVITATION = Text.assemble(
    "New here? Type ",
    ("x @ y", KEY),
    ", then ",
    ("esc", KEY),
    " and the arrows. ",
    ("F7", KEY),
    " has lessons.",
    style=MUTED,
)


class TensorPane(SessionPane):
    HELP = (
        "Type Python with torch, np, nn, F and einops. The grids show a result and its inputs as you index them, and "
        "Storage shows the flat memory under them. The ‹lit› elements made the one under the [cursor].\n\n"
        "Views and copies are coloured by origin: an element keeps the colour of the slot that it was first stored in. "
        "Computed results are coloured by value: blue above zero, red below, and pink for NaN.\n\n"
        "A “reads” row numbers the slots in the order that a tensor reads them, with + for a slot that it reads again. "
        "Round brackets mark another element in the cursor's slot, and a star marks what the step wrote.\n\n"
        "Graph lists the operations (●) from a result back to its leaves (○), the tensors that get a gradient. Each "
        "shows what it saved for backward, and the bytes that this keeps alive."
    )
    SETTINGS = ("show", "step", "stage", "cursor", "view", "prompt", *choices.SETTINGS)
    DEFAULT_CSS = """
    TensorPane #chevrons { width: 5; padding-left: 1; color: $text-muted; }
    TensorPane #entry { height: auto; }
    TensorPane #entry:focus-within > #chevrons { color: $primary; text-style: bold; }
    TensorPane #hint { height: 1; padding-left: 5; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter", "focus_prompt", show=False),
        Binding("ctrl+t", "lists", "steps", tooltip="go to the steps, then to the variables"),
        Binding("u", "graph", "graph", tooltip="show the whole autograd graph, or go back"),
        Binding("m", "bench", "Bench", tooltip="time the step's matrix products in Bench"),
        Binding("ctrl+r", "rearrange", "rearrange", tooltip="start a rearrange, with the left side filled in"),
    ]

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._view, self._prompt = TensorView(lambda: self._loader.fetch()), Prompt()
        self._steps, self._variables = StepList(shared.session), VariableList(self)
        self._graph = GraphPanel()
        self._lists = Horizontal(self._steps, self._variables)
        self._hint_text = Text()
        self._hint = Canvas(lambda width, height: [self._hint_text or self._invitation()], id="hint")
        self._loader: TensorLoader = TensorLoader(self, self._view, self._variables, self._arrange)
        self._variables_in_front = shared.startup.live
        self._stale = False
        self._is_example = False

    def compose(self) -> ComposeResult:
        yield self._view
        yield self._graph
        yield self._lists
        yield Horizontal(Static(">>>", id="chevrons"), self._prompt, id="entry")
        yield self._hint

    def on_mount(self) -> None:
        self._session.listeners.append(self._session_changed)
        self._arrange(self.app.size.width, self.app.size.height - 2)
        startup = self.shared.startup
        self._is_example = is_example = not (startup.file or startup.code or startup.live)
        self._begin(EXAMPLE if is_example else None)

    def enter(self) -> None:
        self.action_focus_prompt()
        if not self._session.is_current:
            self.attempt(self._session.work)

    async def configure(self, settings: Mapping[str, str]) -> None:
        self._is_example = False
        await self._session.work()
        self._catch_up_with_steps()
        self.workers.cancel_group(self, "picture")
        view = pick_word(settings.get("view", "steps"), ("steps", "stages", "variables", "graph"), "view")
        self._variables_in_front, self._steps.opened = view == "variables", view == "stages"
        self._graph.is_in_front = view == "graph"
        if "step" in settings or "stage" in settings:
            number = parse_count(settings["step"], "step") if "step" in settings else len(self._session.steps)
            stage = parse_count(settings["stage"], "stage", least=0) if "stage" in settings else None
            self._steps.select(number - 1, stage)
            self._loader.ref = self._loader.ref_at(self._steps.index, stage)
        if "show" in settings:
            self._loader.ref = TensorRef(settings["show"])
            if await self.shared.engine.ask(Inspect(self._loader.ref)) is None:
                raise InputError(f"there is no tensor named {settings['show']!r} to show")
        self._arrange()
        await self._look_again()
        if self._view.scene:
            choices.configure(self._view.scene, settings)
            self._view.lay_out_again()
        if "cursor" in settings:
            self._view.go_to(settings["cursor"])
        if settings.get("prompt", "") != self._prompt.text:
            self._prompt.fill(settings.get("prompt", ""))

    def _run(self, code: str) -> None:
        self._is_example = self._graph.is_in_front = False
        self._enter_typed(code)
        self._steps.opened = False
        self._steps.select(len(self._session.steps) - 1)
        self.attempt(self._session.work)

    def _session_changed(self) -> None:
        # A long script finishes steps faster than they can be drawn, and each drawing holds it up.
        if not self._stale:
            self._stale = True
            if self._session.waiting:
                self.set_timer(1 if len(self._session.waiting) > _MANY_STEPS else 0.1, self._catch_up_with_steps)
        if not self._session.waiting:
            self._catch_up_with_steps()

    def _catch_up_with_steps(self) -> None:
        if not self._stale:
            return
        session, self._stale = self._session, False
        self._steps.select(len(session.steps) - 1)
        self._set_hint(Text("running the steps again…" if session.replaying else "", MUTED))
        if session.is_current and not session.replaying:
            self._view.notice = "No tensor yet."
            self._steps.select(self._loader.follow_new_steps())
            if session.steps:
                self._variables_in_front = bool(opened_path(session.steps[-1].code)) and not session.steps[-1].output
                if self._variables_in_front:
                    self._variables.clear_filter()
            self._loader.soon(self._look_again)
        self._arrange()

    async def _look_again(self) -> None:
        await self._loader.refresh()
        self._arrange()
        if self._prompt.text:
            await self._preview()

    async def _preview(self) -> None:
        step = await self._loader.preview(self._prompt.text.strip() if self._prompt.has_focus else "")
        self._set_hint(steps.preview_line(step) if step else Text())

    def _invitation(self) -> Text:
        """For as long as the example is all that there is."""
        is_untouched = self._is_example and len(self._session.steps) <= len(EXAMPLE.entries) and not self._prompt.text
        return _INVITATION if is_untouched else Text()

    def _set_hint(self, text: Text) -> None:
        self._hint_text = text
        self._hint.redraw()

    def _arrange(self, width: int = 0, height: int = 0) -> None:
        width, height = width or self.size.width, height or self.size.height
        if not width:
            return
        narrow = max(42, width * 35 // 100)
        is_open = self._steps.has_focus or self._steps.opened
        # The variables give way to a table of operations that would be cut short.
        wide = width >= WIDE and not (is_open and self._steps.width_wanted > width - narrow - 2)
        self._steps.display = wide or not self._variables_in_front
        self._variables.display = wide or self._variables_in_front
        self._variables.styles.width = "1fr" if not wide else width - narrow if self._variables_in_front else narrow
        wanted = (
            height
            if self._variables_in_front
            else self._steps.height_wanted(width - 2 - narrow * wide, (height - 12) // 3)
        )
        urgent = self._variables_in_front or is_open or self._steps.has_a_mistake
        lines = self._prompt.wrapped_document.height
        listed = max(len(self._session.steps) + wanted - 1, self._variables.rows.count * wide)
        prompt, lists = share_out(height, lines, listed, wanted, self._variables_in_front, urgent)
        self._prompt.styles.height = prompt
        self._steps.redraw()
        self._lists.styles.height = lists + self._arrange_graph(width, height - prompt - lists - 1)

    def _arrange_graph(self, width: int, room: int) -> int:
        """`room` is the height that it shares with the picture. Gives what neither of them needs."""
        graph, step = self._graph, self._steps.step
        if step and step.has_picture and self._loader.ref != self._loader.ref_at(self._steps.index, None):
            step = None  # The picture has been turned to another tensor.
        graph.follow(step, self._loader.details)
        graph.can_focus = is_in_front = graph.is_in_front and graph.drawing is not None
        picture, height = share_with_graph(room, graph.height_wanted(width), graph.leads, is_in_front)
        self._view.display, graph.display, graph.styles.height = picture > 0, height > 0, height
        if graph.has_focus and not is_in_front:
            self.screen.set_focus(self._view)
        elif self.screen.focused is self._view and not picture:
            self.screen.set_focus(graph)
        return room - picture - height

    def on_resize(self) -> None:
        self._arrange()

    def on_descendant_focus(self) -> None:
        if self._steps.has_focus or self._variables.has_focus_within:
            self._variables_in_front = not self._steps.has_focus
        self._arrange()
        if self._prompt.text:
            self._loader.soon(self._preview, "preview")

    def on_prompt_entered(self, message: Prompt.Entered) -> None:
        self._run(message.code)

    def on_text_area_changed(self) -> None:
        if self._prompt.wrapped_document.height != self._prompt.size.height:
            self._arrange()
        if not self._session.waiting:
            self._loader.soon(self._preview, "preview")

    def on_prompt_wants_completion(self) -> None:
        async def complete() -> None:
            typed = self._prompt.before_cursor
            words = await self.shared.engine.ask(Complete(typed))
            with self.prevent(*[Prompt.Changed] * (len(words) > 1)):
                self._prompt.extend(typed, words)
            self._set_hint(plain("  ".join(words[:60]) if len(words) != 1 else "", MUTED))

        self._loader.soon(complete, "preview")

    def on_step_list_selected(self) -> None:
        self.refresh_bindings()
        self._arrange()
        self._loader.point_at(self._loader.ref_at(self._steps.index, self._steps.stage))

    def on_step_list_edit(self) -> None:
        self._prompt.fill(self._session.steps[self._steps.index].code)
        self.action_focus_prompt()

    def on_variable_list_picked(self, message: VariableList.Picked) -> None:
        self._loader.point_at(TensorRef(message.name))

    def on_rows_chosen(self) -> None:
        self._loader.point_at(TensorRef(self._variables.selected or ""))
        self.screen.set_focus(self._view)

    def on_tensor_view_asks(self, message: TensorView.Asks) -> None:
        self.attempt(self._go_to if message.errand is Errand.GO_TO else self._open_bits)

    def on_tensor_view_writes(self, message: TensorView.Writes) -> None:
        self._write(message.operation)

    async def _open_bits(self) -> None:
        self.post_message(OpenPane("dtypes", writers.bits_under_cursor(self._scene.active)))

    @property
    def _scene(self) -> Scene:
        if self._view.scene is None:
            raise InputError("There is no tensor yet.")
        return self._view.scene

    async def _go_to(self) -> None:
        from tensorscope.ui.widgets.dialogs import AskText

        if place := await self.app.push_screen_wait(AskText("Go to", "An index such as 2, 1 or a slot such as slot 6")):
            self._view.go_to(place)

    def _write(self, operation: str) -> None:
        try:
            code = writers.write(operation, self._scene.result)
        except InputError as error:
            self.notify(str(error), severity="error")
            return
        if code.after is None:
            self._run(code.before)
        else:
            self._prompt.fill(code.before, code.after)
            self.action_focus_prompt()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return bool(self._session.waiting or self._prompt.text)
        if action == "graph":
            return not self._prompt.has_focus and self._graph.drawing is not None
        if action == "bench":
            return not self._prompt.has_focus and bool(self._steps.step and self._steps.step.products)
        return super().check_action(action, parameters)

    def action_focus_prompt(self) -> None:
        self.screen.set_focus(self._prompt)

    def action_lists(self) -> None:
        in_a_list = self._steps.has_focus or self._variables.has_focus_within
        self._variables_in_front ^= in_a_list
        self._arrange()
        self.screen.set_focus(self._variables.rows if self._variables_in_front else self._steps)

    def action_graph(self) -> None:
        self._graph.is_in_front = not self._graph.is_in_front
        self._arrange()
        self._graph.redraw()
        self.screen.set_focus(self._graph if self._graph.is_in_front else self._view)

    def action_bench(self) -> None:
        if self._steps.step:
            self.post_message(OpenPane("bench", writers.products_to_time(self._steps.step)))

    def action_cancel(self) -> None:
        if self._session.waiting:
            self._session.drop_waiting()
        else:
            self._prompt.fill("")

    def action_rearrange(self) -> None:
        self._write("rearrange")
