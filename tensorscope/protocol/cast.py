"""What tensors lose when they are cast to another format."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorscope.core.formats.targets import Group, Target
from tensorscope.protocol.base import Request

USUAL_TARGETS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_SCALE_ROUNDING = 2.0**-22
"""The error that a float32 scale brings, even to values that are all alike."""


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
    """With a scale for each group. A block format is never without its scales, so there the two are the same."""

    def of(self, scaled: bool) -> Loss:
        return self.scaled if scaled else self.plain


@dataclass(frozen=True)
class Survey:
    """One tensor, or the total of several. A complex element counts as two values."""

    name: str
    dtype: str
    rows: Mapping[int, int]
    """By their length, how many rows there are along the last dim."""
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

    scaled_by: str | None = None
    """The tensor of scales that its codes were multiplied by."""
    holds_codes: bool = False
    """It is quantized in a layout that we do not decode, so its numbers are not the weights."""
    tensors: int = 1

    @property
    def values(self) -> int:
        return sum(length * count for length, count in self.rows.items())

    @property
    def is_vector(self) -> bool:
        return sum(self.rows.values()) <= 1

    def bytes_in(self, target: Target) -> int:
        return target.bytes_for(self.rows, self.tensors)

    def bits_per_value(self, target: Target) -> float | None:
        return 8 * self.bytes_in(target) / self.values if self.values else None


@dataclass(frozen=True)
class CastReport:
    tensors: tuple[Survey, ...]
    waiting: int = 0
    """Above zero, nothing was read, because this many values are more than the request allowed."""

    @property
    def measured(self) -> list[Survey]:
        return [survey for survey in self.tensors if survey.losses]

    def matrices(self) -> "CastReport":
        """Without the vectors, such as norms and biases, which quantizers leave as they are."""
        tied = {survey.same_as for survey in self.tensors if not survey.is_vector}
        kept = (each for each in self.tensors if each.skipped or not each.is_vector or each.name in tied)
        return CastReport(tuple(kept), self.waiting)

    def joined(self, other: "CastReport") -> "CastReport":
        """With the losses that another report found for the same tensors in other formats."""
        more = {survey.name: survey.losses for survey in other.measured}
        return CastReport(tuple(replace(one, losses={**more.get(one.name, {}), **one.losses}) for one in self.measured))

    def worst_first(self, target: Target) -> list[Survey]:
        """Those that hold NaN or inf come first."""

        def harm(survey: Survey) -> tuple[bool, float, float, int]:
            losses = survey.losses[target.name]
            loss = losses.of(target.judged_scaled)
            return survey.not_finite > 0, loss.relative_error, losses.scaled.relative_error, loss.zeroed

        return sorted(self.measured, key=harm, reverse=True)

    def lossless(self, dtype: str, scaled: bool) -> list[Survey]:
        return [survey for survey in self.measured if not (survey.same_as or _loses(survey, dtype, scaled))]

    def error_without_lossless(self, dtype: str, scaled: bool) -> float:
        """Masks and the like add to the norm and nothing to the error, so they flatter the total."""
        rest = tuple(survey for survey in self.measured if _loses(survey, dtype, scaled))
        return CastReport(rest).total().losses[dtype].of(scaled).relative_error if rest else 0.0

    def total(self) -> Survey:
        """Of a report that is waiting, only the sizes."""
        surveys = [survey for survey in self.tensors if not (survey.same_as or survey.skipped)]
        largest = max((survey.largest for survey in surveys), default=0.0)
        norms = [survey.largest / (largest or 1) * survey.norm_over_largest for survey in surveys]
        magnitudes: Counter[int] = Counter()
        rows: Counter[int] = Counter()
        for survey in surveys:
            magnitudes.update(survey.magnitudes)
            rows.update(survey.rows)
        losses = {
            dtype: Losses(
                _together([survey.losses[dtype].plain for survey in surveys], norms),
                _together([survey.losses[dtype].scaled for survey in surveys], norms),
            )
            for dtype in (surveys[0].losses if surveys else ())
        }
        nbytes, not_finite = sum(survey.nbytes for survey in surveys), sum(survey.not_finite for survey in surveys)
        norm = math.hypot(*norms)
        return Survey("total", "", rows, nbytes, losses, magnitudes, largest, norm, not_finite, tensors=len(surveys))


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
    scale: Group | None = None
    most_values: int | None = None


@dataclass(frozen=True)
class RowPart:
    """Neighbours along the last dim. They begin and end where the blocks of every format do."""

    values: tuple[float, ...]
    index: tuple[int, ...]
    """The element that they were read around."""
    start: int
    """The last index of the first value."""
    tensor_absmax: float | None
    """None if the tensor is too large to read for it."""
    scaled_by: str | None


@dataclass(frozen=True)
class ReadBlock(Request[RowPart]):
    """The values around one element of a variable."""

    name: str
    index: tuple[int, ...] | None = None
    """None asks for the element with the largest magnitude."""


def _loses(survey: Survey, dtype: str, scaled: bool) -> bool:
    loss = survey.losses[dtype].of(scaled)
    return loss.relative_error > (_SCALE_ROUNDING if scaled else 0) or bool(loss.zeroed or loss.overflowed)


def _together(losses: list[Loss], norms: list[float]) -> Loss:
    errors = [loss.relative_error * norm for loss, norm in zip(losses, norms, strict=True)]
    ruined = any(math.isinf(loss.relative_error) for loss in losses)
    return Loss(
        sum(loss.zeroed for loss in losses),
        sum(loss.subnormal for loss in losses),
        sum(loss.overflowed for loss in losses),
        math.inf if ruined else math.hypot(*errors) / (math.hypot(*norms) or 1),
    )
