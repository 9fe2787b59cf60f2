"""Whether the reference GPU would wait for memory or for arithmetic during a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tensorscope.core.gpus import REFERENCE
from tensorscope.core.mfu import utilization


class Limit(StrEnum):
    COMPUTE = "compute"
    MEMORY = "memory"


@dataclass(frozen=True)
class Verdict:
    limit: Limit
    ridge: float | None = None
    """The FLOPs a byte from which arithmetic is the limit, for the step's own dtypes."""
    rating: str = ""
    """The dtype of most of its FLOPs, such as bf16."""


def judge(flops: Mapping[str, int], moved_bytes: int) -> Verdict | None:
    """`flops` is by rating. None when nothing moved, or the GPU has no rated speed for the arithmetic."""
    if not moved_bytes:
        return None
    if not (total := sum(flops.values())):
        return Verdict(Limit.MEMORY)
    if (rated := utilization(flops, 1.0, REFERENCE)) is None:
        return None
    ridge = rated.peak / REFERENCE.bandwidth
    return Verdict(Limit.COMPUTE if total / moved_bytes >= ridge else Limit.MEMORY, ridge, rated.rating)
