"""The runs that the pane keeps until the app closes."""

from dataclasses import dataclass, field

from tensorscope.core.bench.plan import BenchPlan
from tensorscope.core.bench.results import BenchRun


@dataclass(eq=False)
class KeptRun:
    run: BenchRun
    plan: BenchPlan | None
    """What the form held when the run started, or was opened."""
    in_file: bool


@dataclass
class RunHistory:
    runs: list[KeptRun] = field(default_factory=list)
    """Oldest first."""
    shown: KeptRun | None = None
    """None while a plan that has not run is on show."""
    compared: BenchRun | None = None

    def add(self, run: BenchRun, plan: BenchPlan | None) -> None:
        self.shown = KeptRun(run, plan, in_file=run.recorded)
        self.runs.append(self.shown)

    def go_back(self) -> bool:
        """Before the oldest comes the newest, so that every run can be reached. False if there is no other."""
        if all(kept is self.shown for kept in self.runs):
            return False
        self.shown = self.runs[self.runs.index(self.shown) - 1 if self.shown else -1]
        return True

    @property
    def unsaved(self) -> int:
        return sum(not kept.in_file for kept in self.runs)
