"""What undo and recovery need to know about a step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReplayFacts:
    seconds: float = 0
    touched_files: bool = False
    touched_caller: bool = False
    """It changed a tensor of the program that called `explore()`."""
    replayable: bool = True
    """False when it was cut short or never ran, so that running it again would not repeat what happened."""
