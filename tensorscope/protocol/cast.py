"""What tensors lose when they are cast to another format."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.errors import InputError
from tensorscope.core.formats import ComplexFormat, RealFormat, find_format
from tensorscope.protocol.base import Request

USUAL_TARGETS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


@dataclass(frozen=True)
class Loss:
    """Counts of values. `relative_error` is ‖cast − original‖ / ‖original‖, and inf once a value is inf or NaN."""

    zeroed: int = 0
    subnormal: int = 0
    overflowed: int = 0
    relative_error: float = 0.0


@dataclass(frozen=True)
class Losses:
    plain: Loss
    scaled: Loss
    """With one scale for the tensor, which puts its largest magnitude on the format's largest value."""


@dataclass(frozen=True)
class Survey:
    """One tensor, or the total of several. A complex element counts as two values."""

    name: str
    dtype: str
    values: int
    nbytes: int
    losses: Mapping[str, Losses]
    """By target dtype. Empty when the values were not read."""
    magnitudes: Mapping[int, int]
    """By power of two, how many magnitudes lie between it and the next."""
    largest: float = 0.0
    norm_over_largest: float = 0.0
    """The L2 norm, in a form that cannot overflow."""
    not_finite: int = 0
    """Values that were inf or NaN already. They are left out of everything else."""
    same_as: str | None = None
    """An earlier tensor that reads the same memory. Totals count it once."""
    skipped: str | None = None
    """Why the values were not read."""

    def bytes_in(self, fmt: RealFormat) -> int:
        return (self.values + 1) // 2 if fmt.bits == 4 else self.values * fmt.itemsize


@dataclass(frozen=True)
class CastReport:
    tensors: tuple[Survey, ...]
    waiting: int = 0
    """Above zero, nothing was read, because this many values are more than the request allowed."""

    @property
    def measured(self) -> list[Survey]:
        return [survey for survey in self.tensors if survey.losses]

    def worst_first(self, dtype: str) -> list[Survey]:
        def harm(survey: Survey) -> tuple[bool, float, int]:
            loss = survey.losses[dtype].plain
            return loss.overflowed > 0, loss.relative_error, loss.zeroed

        return sorted(self.measured, key=harm, reverse=True)

    def lossless(self, dtype: str) -> list[Survey]:
        return [survey for survey in self.measured if not (survey.same_as or _loses(survey, dtype))]

    def error_without_lossless(self, dtype: str) -> float:
        """Masks and the like add to the norm and nothing to the error, so they flatter the total."""
        rest = tuple(survey for survey in self.measured if _loses(survey, dtype))
        return CastReport(rest).total().losses[dtype].plain.relative_error if rest else 0.0

    def total(self) -> Survey:
        surveys = [survey for survey in self.measured if not survey.same_as]
        largest = max((survey.largest for survey in surveys), default=0.0)
        norms = [survey.largest / (largest or 1) * survey.norm_over_largest for survey in surveys]
        magnitudes: Counter[int] = Counter()
        for survey in surveys:
            magnitudes.update(survey.magnitudes)
        losses = {
            dtype: Losses(
                _together([survey.losses[dtype].plain for survey in surveys], norms),
                _together([survey.losses[dtype].scaled for survey in surveys], norms),
            )
            for dtype in (surveys[0].losses if surveys else ())
        }
        values, nbytes = sum(survey.values for survey in surveys), sum(survey.nbytes for survey in surveys)
        not_finite = sum(survey.not_finite for survey in surveys)
        return Survey("total", "", values, nbytes, losses, magnitudes, largest, math.hypot(*norms), not_finite)


@dataclass(frozen=True)
class CastProgress:
    name: str
    fraction: float


@dataclass(frozen=True)
class CastWorkspace(Request[CastReport]):
    """Sends CastProgress on the way."""

    dtypes: tuple[str, ...]
    name: str | None = None
    """One tensor, or else all of them."""
    most_values: int | None = None


def find_target(name: str) -> RealFormat:
    fmt = find_format(name)
    if isinstance(fmt, ComplexFormat):
        raise InputError(f"{fmt.name} is cast part by part; choose {fmt.part.name}")
    return fmt


def _loses(survey: Survey, dtype: str) -> bool:
    loss = survey.losses[dtype].plain
    return bool(loss.relative_error or loss.zeroed or loss.overflowed)


def _together(losses: list[Loss], norms: list[float]) -> Loss:
    errors = [loss.relative_error * norm for loss, norm in zip(losses, norms, strict=True)]
    ruined = any(math.isinf(loss.relative_error) for loss in losses)
    return Loss(
        sum(loss.zeroed for loss in losses),
        sum(loss.subnormal for loss in losses),
        sum(loss.overflowed for loss in losses),
        math.inf if ruined else math.hypot(*errors) / (math.hypot(*norms) or 1),
    )
