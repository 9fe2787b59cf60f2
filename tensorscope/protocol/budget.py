"""Measure a model that Budget has no formula for."""

from dataclasses import dataclass

from tensorscope.core.budget.measured import MeasuredPasses, Variant
from tensorscope.protocol.base import Request


@dataclass(frozen=True)
class MeasureModel(Request[MeasuredPasses]):
    """Its progress is a few words on what is being done."""

    name: str
    variant: Variant
