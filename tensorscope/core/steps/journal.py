"""The steps of each running app, written to a file as they are typed, so that they outlive whatever ends it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tensorscope.core.bugs import state_folder
from tensorscope.core.errors import InputError
from tensorscope.core.steps import script
from tensorscope.core.steps.script import ScriptEntry
from tensorscope.core.text.files import replace_text
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import plural

MOST_KEPT = 20
_SUMMARY = "# Kept as typed: "


@dataclass(frozen=True)
class KeptSteps:
    path: Path
    written_at: float
    summary: str


class Journal:
    def __init__(self) -> None:
        self.path = state_folder() / "steps" / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.getpid()}.py"
        self._written = ""

    def write(self, entries: Sequence[ScriptEntry]) -> None:
        """The file is a saved script like any other. Raises InputError when it cannot be written."""
        title, _, rest = script.dump(entries).partition("\n")
        last = "".join(c if c.isprintable() else " " for c in clip(entries[-1].code.split("\n")[0])) if entries else ""
        text = f"{title}\n{_SUMMARY}{plural(len(entries), 'step')}, ending in {last}\n{rest}"
        try:
            is_new = not self.path.exists()
            if is_new or text != self._written:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                # Outliving the process needs no wait for the disk, which would hold up every step.
                replace_text(self.path, text, durable=False)
                self._written = text
            for old in self.others()[MOST_KEPT - 1 :] if is_new else ():
                old.path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep a copy of your steps in {self.path.parent}: {error.strerror}") from None

    def others(self) -> list[KeptSteps]:
        """What other apps have kept, the newest first. The first release kept one file, beside our folder."""
        found = []
        for path in (*self.path.parent.glob("*.py"), self.path.parent.with_name("last-steps.py")):
            # Another app may prune it at any moment.
            with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
                second_line = [file.readline(500) for _ in range(2)][1].strip()
                summary = second_line.removeprefix(_SUMMARY) if second_line.startswith(_SUMMARY) else path.name
                found += [KeptSteps(path, path.stat().st_mtime, summary)] if path != self.path else []
        return sorted(found, key=lambda kept: kept.written_at, reverse=True)
