"""What undo and recovery need to know about a step."""

from dataclasses import dataclass
from enum import Enum, auto

from tensorscope.core.filestamps import FileStamp

SLOW_SECONDS = 3.0


class Risk(Enum):
    """What a replay would lose or repeat."""

    LOSES_WORK = auto()
    WRITES_AGAIN = auto()
    READS_CHANGED_FILE = auto()
    SLOW = auto()


@dataclass(frozen=True)
class ReplayFacts:
    seconds: float = 0
    touched_files: bool = False
    """It wrote a file, started a program or made a connection."""
    written_files: tuple[str, ...] = ()
    read_files: tuple[FileStamp, ...] = ()
    touched_caller: bool = False
    """It changed something of the program that called `explore()`."""
    replayable: bool = True
    """False when it was cut short or never ran, so that running it again would not repeat what happened."""
    holds_unrepeatable_work: bool = False
    """A replay passes it over, and the variables hold something that it made."""

    @property
    def runs_again(self) -> bool:
        return self.replayable and not self.touched_caller

    def changed_files(self) -> list[str]:
        """The names of the files that it read, and that are no longer what they were."""
        return [stamp.name for stamp in self.read_files if stamp.change()]

    def risk(self) -> Risk | None:
        if not self.runs_again:
            return Risk.LOSES_WORK if self.holds_unrepeatable_work else None
        if self.touched_files:
            return Risk.WRITES_AGAIN
        if self.changed_files():
            return Risk.READS_CHANGED_FILE
        return Risk.SLOW if self.seconds > SLOW_SECONDS else None
