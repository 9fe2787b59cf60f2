"""A job with what is known of it so far."""

from dataclasses import dataclass, field
from functools import cached_property

from tensorscope.core.budget.costs import Flops, StepMemory, step_flops, step_memory
from tensorscope.core.budget.models import Cruncher, Model
from tensorscope.core.train.job import Job, OwnModel
from tensorscope.protocol.train import TrainReport


@dataclass(frozen=True)
class Prediction:
    flops: Flops
    memory: StepMemory


@dataclass(frozen=True)
class TrainRun:
    job: Job
    report: TrainReport = field(default_factory=TrainReport)

    @property
    def shape(self) -> Model | None:
        return None if isinstance(self.job.model, OwnModel) else self.job.model

    @cached_property
    def predicted(self) -> Prediction | None:
        """None for the user's own model, to which no formula applies."""
        recipe = self.job.recipe
        return Prediction(step_flops(self.shape, recipe), step_memory(self.shape, recipe)) if self.shape else None

    @property
    def parameters(self) -> int:
        return self.report.parameters or (self.shape.parameters if self.shape else 0)

    @property
    def tokens(self) -> int:
        return self.job.recipe.tokens if self.shape else self.report.tokens

    @property
    def unit(self) -> str:
        return "samples" if isinstance(self.shape, Cruncher) else self.report.unit

    @property
    def precision(self) -> str:
        """The setting, unless that has left the user's model in other dtypes than float32."""
        setting, dtypes = self.job.recipe.precision, self.report.weight_dtypes
        return " and ".join(dtypes) if setting == "fp32" and dtypes not in ((), ("float32",)) else setting
