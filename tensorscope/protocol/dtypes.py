"""What the installed torch says about number formats."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.formats.codec import Number, as_float, is_finite
from tensorscope.protocol.base import Request

Reported = Mapping[str, Mapping[str, float]]
"""By dtype, the fields of `torch.finfo` or `torch.iinfo` that can be read. A dtype that torch lacks is left out."""
Stores = Mapping[str, float]
"""By dtype, what torch stores for one number. A dtype that torch cannot cast to is left out."""


@dataclass(frozen=True)
class ReadLimits(Request[Reported]):
    pass


@dataclass(frozen=True)
class StoreNumber(Request[Stores]):
    """Cast to every real dtype: from `whole` to the integers if there is one, and otherwise from float64."""

    number: float
    whole: int | None

    @classmethod
    def of(cls, number: Number) -> "StoreNumber":
        fits = is_finite(number) and number == int(number) and -(2**63) <= number < 2**64
        return cls(as_float(number), int(number) if fits else None)
