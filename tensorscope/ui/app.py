"""The frame around the panes: tabs, help, the palette and the keys that work everywhere."""

import asyncio
import math
import signal
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.filter import LineFilter
from textual.screen import Screen
from textual.widget import Widget

from tensorscope.core.errors import TensorscopeError
from tensorscope.core.steps.journal import Journal
from tensorscope.core.text.units import listing
from tensorscope.protocol.base import Engine
from tensorscope.protocol.startup import Startup
from tensorscope.render.text import printable
from tensorscope.ui.filters import AsciiOnly, SixteenColours
from tensorscope.ui.guide import MainScreen
from tensorscope.ui.keys import KeyAction, actions_of
from tensorscope.ui.pane import GiveUp, OpenPane, Pane, Shared
from tensorscope.ui.panes import PANE_KEYS, PANES
from tensorscope.ui.textual_patches.crash_log import CrashLoggingApp
from tensorscope.ui.textual_patches.key_order import KeyOrderApp
from tensorscope.ui.textual_patches.partial_repaint import PartialRepaintApp
from tensorscope.ui.theme import app_theme, named_colours
from tensorscope.ui.widgets.chrome import SMALLEST_WINDOW, KeyHints, Tabs, TooSmall

_NOTICE_SECONDS = 10


class TensorscopeApp(CrashLoggingApp, KeyOrderApp, PartialRepaintApp):
    TITLE = "tensorscope"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "*"
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f1", "help", "help", show=False, priority=True),
        Binding("question_mark", "help", show=False),
        *(
            Binding(key, f"pane({name!r})", f"go to {name.title()}", show=False, priority=True)
            for name, key in PANE_KEYS.items()
        ),
        *(Binding(str(number), f"pane({name!r})", show=False) for number, name in enumerate(PANES, start=1)),
        Binding("ctrl+c", "interrupt", "interrupt the running work", show=False, priority=True),
        Binding("f9", "switch_theme", "switch between the dark and light themes", show=False, priority=True),
        Binding("ctrl+p", "command_palette", "commands", tooltip="search every command", priority=True),
        Binding("ctrl+q", "quit", "quit", priority=True),
        Binding("q", "quit", show=False),
    ]

    def __init__(self, startup: Startup, engine: Engine, jobs: Engine, journal: Journal | None = None) -> None:
        super().__init__()
        tell = partial(self.notify, severity="warning", timeout=_NOTICE_SECONDS)
        self.shared = Shared(startup, engine, jobs, tell, journal)
        self.failure: TensorscopeError | None = None
        """Why the app could not open as asked; the command line reports it."""
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = named_colours(dark=True), named_colours(dark=False)
        for dark in (True, False):
            self.register_theme(app_theme(dark))
        self.theme = startup.theme
        self._extra_filters = [AsciiOnly()] if startup.ascii_only else []
        self._colour_filters = (
            {"dark": SixteenColours(True, self.no_color), "light": SixteenColours(False, self.no_color)}
            if self.console.color_system == "standard"
            else {}
        )
        self.set_class(self.no_color or startup.ascii_only, "-plain", update=False)
        self.set_class(startup.ascii_only, "-ascii", update=False)
        self._panes: dict[str, Pane] = {}
        self._tabs = Tabs()
        self._stage = Container(id="stage")
        self._too_small = TooSmall()
        self._switching = asyncio.Lock()

    @property
    def pane(self) -> Pane:
        """The pane in front."""
        return self._panes[self._tabs.current]

    def get_default_screen(self) -> MainScreen:
        self.main_screen = MainScreen(id="_default")
        return self.main_screen

    def compose(self) -> ComposeResult:
        self._tabs.current = PANES[0]
        yield self._tabs
        yield self._stage
        yield KeyHints()
        yield self._too_small

    def on_mount(self) -> None:
        if threading.current_thread() is threading.main_thread():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self.run_worker(self._open_as_asked())

    def on_unmount(self) -> None:
        self.shared.close()

    def on_resize(self, event: events.Resize) -> None:
        self._too_small.display = any(have < need for have, need in zip(event.size, SMALLEST_WINDOW, strict=True))

    def on_give_up(self, message: GiveUp) -> None:
        self.failure = message.error
        self.exit()

    def on_open_pane(self, message: OpenPane) -> None:
        if self.takes_keys.is_set():
            self.pane.attempt(partial(self.open_pane, message.name, message.settings))

    async def pane_named(self, name: str) -> Pane:
        """One that is made for the purpose stays out of sight."""
        if name not in self._panes:
            self._make_pane(name).display = False
            await self._stage.mount(self._panes[name])
        return self._panes[name]

    async def open_pane(self, name: str, settings: Mapping[str, str]) -> None:
        async with self._switching:
            await self.pane_named(name)
            for other, pane in self._panes.items():
                pane.display = other == name
            self._tabs.current = name
            self._tabs.redraw()
            pane = self.pane
            if not pane.has_focus_within:
                self._stage.screen.set_focus(None)
            pane.enter()
        await pane.apply(settings)

    def notify(self, message: str, **options: Any) -> None:
        """Messages quote the user, so they are never markup."""
        options["markup"] = False
        if self.is_headless:
            options["timeout"] = math.inf  # Otherwise a slow machine's screenshot would lack the message.
        super().notify(printable(message), **options)

    def get_line_filters(self) -> Sequence[LineFilter]:
        filters = [*super().get_line_filters(), *self._extra_filters]
        # A screenshot is the same whichever terminal asks for it.
        return (
            [*filters, self._colour_filters[self.theme]] if self._colour_filters and not self.is_headless else filters
        )

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for place, actions in self._actions():
            for action in actions:
                title = action.meaning[0].upper() + action.meaning[1:]
                yield SystemCommand(title, f"{place}: {action.key}", partial(self._perform, action))
        for pane in self._panes.values():
            yield from pane.commands()

    async def action_quit(self) -> None:
        """Typed steps need no warning, since the journal has them. A second ctrl+q does not ask again."""
        unsaved = list(dict.fromkeys(filter(None, (pane.unsaved_work() for pane in self._panes.values()))))
        if not unsaved or any(screen.id == "quit" for screen in self.screen_stack):
            self.exit()
            return
        from tensorscope.ui.widgets.dialogs import Choose

        question = Choose("Quit?", f"You have not saved {listing(unsaved)}.", {"y": "quit anyway"})
        question.id = "quit"
        self.push_screen(question, lambda answer: self.exit() if answer else None)

    async def action_pane(self, name: str) -> None:
        if len(self.screen_stack) == 1:
            self.clear_notifications()
            await self.open_pane(name, {})

    def action_command_palette(self) -> None:
        from tensorscope.ui.textual_patches.palette import Palette

        if len(self.screen_stack) == 1:
            self.push_screen(Palette(id="--command-palette"))

    def action_help(self) -> None:
        from tensorscope.ui.help import HelpScreen

        if isinstance(self.screen, HelpScreen):
            self.pop_screen()
        elif len(self.screen_stack) == 1:
            self.push_screen(HelpScreen(self._tabs.current.title(), self.pane.HELP, self._actions()))

    async def action_interrupt(self) -> None:
        """A pane may define `action_cancel`, for what it has running or half typed."""
        running = [engine for engine in (self.shared.engine, self.shared.jobs) if engine.busy]
        self.shared.session.stop_replay()
        if not await self.run_action("cancel", self.pane) and not (running or self.shared.session.replaying):
            self.notify("Nothing is running. ctrl+q quits.", timeout=2)
        for engine in running:
            engine.interrupt()

    def action_switch_theme(self) -> None:
        self.theme = "light" if self.theme == "dark" else "dark"

    async def _open_as_asked(self) -> None:
        """The frame is painted first, since a pane's modules are slow to import."""
        startup, painted = self.shared.startup, asyncio.Event()
        self.call_after_refresh(painted.set)
        await painted.wait()
        self.shared.session.listeners.append(self._show_status)
        self._show_status()
        await self.pane_named(PANES[0])  # It runs the code that the app was opened with.
        await self.open_pane(startup.pane, {})
        self.call_after_refresh(self.takes_keys.set)
        try:
            await self.pane.apply(startup.settings)
        except TensorscopeError as error:
            self.post_message(GiveUp(error))

    def _show_status(self) -> None:
        device = self.shared.session.device
        # A screenshot is the same on every machine.
        self._tabs.status = "" if self.is_headless else device or "loading torch…"
        self._tabs.redraw()

    def _make_pane(self, name: str) -> Pane:
        module = import_module(f"tensorscope.ui.panes.{name}.pane")
        self._panes[name] = getattr(module, f"{name.title()}Pane")(self.shared)
        return self._panes[name]

    def _actions(self) -> list[tuple[str, list[KeyAction]]]:
        """Grouped by where they work: a widget names its place in PLACE."""
        groups: dict[str, dict[str, KeyAction]] = {}
        guide = self.main_screen.guide
        guiding = (self.main_screen, guide) if guide else ()
        for node in (*guiding, *self.pane.walk_children(Widget, with_self=True), self):
            place = "Anywhere" if node is self else getattr(node, "PLACE", self._tabs.current.title())
            for action in actions_of(node):
                groups.setdefault(place, {}).setdefault(action.meaning, action)
        return [(place, list(actions.values())) for place, actions in groups.items()]

    async def _perform(self, action: KeyAction) -> None:
        await self.run_action(action.binding.action, action.node)
