"""A bug of ours keeps its traceback in a log, and the message that the user sees names that log."""

import os
import time
import traceback
from pathlib import Path

from tensorscope import __version__
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import clip

_LARGEST_LOG = 1_000_000


def state_folder() -> Path:
    """Where the program keeps files of its own. It may not exist yet."""
    return Path(os.environ.get("XDG_STATE_HOME") or as_path("~/.local/state")) / "tensorscope"


def log_bug(error: BaseException, doing: str) -> str:
    """Write the traceback to the log, and give the sentence for the user. `doing` completes "failed while …"."""
    told = clip(f"{type(error).__name__}: {error}".partition("\n")[0], 200)
    summary = f"tensorscope failed while {doing} ({told})."
    details = "".join(traceback.format_exception(error))
    log = state_folder() / "bugs.log"
    try:
        log.parent.mkdir(0o700, parents=True, exist_ok=True)
        is_full = log.exists() and log.stat().st_size > _LARGEST_LOG
        with log.open("w" if is_full else "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{time.strftime('%F %T')} {__version__} {summary}\n{details}\n")
    except OSError:
        return f"{summary} This is a bug, and {log} could not be written:\n{details}"
    return f"{summary} This is a bug; its traceback is in {log}."
