"""When the app crashes, name the log that has the traceback. Textual would print it with every local variable."""

from rich.text import Text
from textual.app import App
from textual.worker import WorkerFailed

from tensorscope.core.bugs import log_bug


class CrashLoggingApp(App[None]):
    def _fatal_error(self) -> None:
        error = self._exception
        assert error is not None
        self.panic(Text(log_bug(error.error if isinstance(error, WorkerFailed) else error, "drawing the app")))
