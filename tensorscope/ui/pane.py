"""What every pane is given, and what the app expects of it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from textual.app import SystemCommand
from textual.message import Message
from textual.widget import Widget

from tensorscope.core.errors import InputError, Interrupted, TensorscopeError
from tensorscope.core.steps.journal import Journal
from tensorscope.core.text.names import advice
from tensorscope.protocol.base import Engine
from tensorscope.protocol.startup import Startup

if TYPE_CHECKING:
    from tensorscope.session import Session


@dataclass
class Shared:
    """The state that panes have in common."""

    startup: Startup
    engine: Engine
    """Holds the user's variables."""
    jobs: Engine
    """A second process for benchmarks and training, so that killing one costs no variables."""
    tell: Callable[[str], None]
    """Shows a notice."""
    journal: Journal | None = None
    """None without a terminal, so that screenshots and checks neither keep steps nor offer any."""
    current_tensor: str | None = None
    """The name of the tensor that the Tensor pane shows; `_` for a result without one."""
    runs_scripts: bool = True
    """False while lessons are checked, since a check starts no runs."""
    on_close: ExitStack = field(default_factory=ExitStack)
    """Runs however the app ends, after a hang-up too."""

    @cached_property
    def session(self) -> "Session":
        """The steps that made the user's variables. It is imported late, so that the first paint comes sooner."""
        from tensorscope.session import Session

        session = Session(self.engine)
        session.tell = self.tell
        return session

    def close(self) -> None:
        self.engine.close()
        self.jobs.close()
        self.on_close.close()


class OpenPane(Message):
    """Ask the app to show a pane and configure it. Panes never call each other."""

    def __init__(self, name: str, settings: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.name = name
        self.settings = settings or {}


class GiveUp(Message):
    """The app cannot open as it was asked to; the command line reports why."""

    def __init__(self, error: TensorscopeError) -> None:
        super().__init__()
        self.error = error


class Pane(Widget):
    """One tab. The described BINDINGS of the pane and its widgets fill the help, the palette and the footer."""

    DEFAULT_CSS = "Pane { height: 1fr; }"
    HELP: ClassVar[str] = ""
    SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The keys that `configure` takes, from --set, from lessons and from other panes."""

    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.shared = shared

    def enter(self) -> None:
        """The pane has come to the front: place the focus, and catch up with shared state."""

    async def configure(self, settings: Mapping[str, str]) -> None:
        """Fill in fields as if typed. Raises InputError on a bad value."""

    def current_settings(self) -> Mapping[str, str]:
        """What `configure` needs to put the fields back as they are now, without starting any work."""
        return {}

    def commands(self) -> Iterable[SystemCommand]:
        """Entries for the palette that have no key. They are offered whichever pane is in front."""
        return ()

    def unsaved_work(self) -> str:
        """What quitting now would lose, as a phrase such as "2 Bench runs". Empty when there is nothing."""
        return ""

    def set_aside(self) -> object:
        """A lesson borrows the pane: clear the user's results from it, and give what `restore` needs."""
        return None

    def restore(self, kept: object) -> None:
        """The lesson has ended, and the fields are as they were: show again what `set_aside` gave."""

    async def apply(self, settings: Mapping[str, str]) -> None:
        """Configure the pane, unless a key is unknown."""
        for key in settings:
            if key not in self.SETTINGS:
                raise InputError(f"unknown setting {key!r}; {advice(key, self.SETTINGS)}")
        if settings:
            await self.configure(settings)

    def attempt(self, work: Callable[[], Awaitable[object]], newest_of: str | None = None) -> None:
        """Run work in the background, and show its failure. Under `newest_of`, new work cancels the old."""

        async def guarded() -> None:
            try:
                await work()
            except Interrupted:
                pass
            except TensorscopeError as error:
                self.notify(str(error), severity="error")

        self.run_worker(guarded, group=newest_of or "default", exclusive=newest_of is not None)  # type: ignore[arg-type]
