"""Explain the failed operation that ended a trace. One that the code caught and got past is not reported."""

from dataclasses import dataclass
from typing import Any

import torch

from tensorscope.engine.diagnose import Call, diagnose
from tensorscope.engine.observe.sites import Line
from tensorscope.protocol.trace import LineWarning

_LONGEST_CHAIN = 20


@dataclass(frozen=True, slots=True)
class FailedOperation:
    """Holds neither the exception nor the arguments, since both keep tensors alive."""

    line: Line
    identity: tuple[int, str]
    call: Call

    @classmethod
    def of(cls, error: Exception, line: Line, op: str, args: Any) -> "FailedOperation":
        return cls(line, (id(error), str(error)), Call(op, _without_elements(args)))

    def explain(self, ending: BaseException | None) -> list[LineWarning]:
        for _ in range(_LONGEST_CHAIN):
            if ending is None:
                break
            if id(ending) == self.identity[0] and str(ending) == self.identity[1]:
                return self._warnings(ending)
            ending = ending.__cause__ or ending.__context__
        return []

    def _warnings(self, error: BaseException) -> list[LineWarning]:
        found = diagnose(error, self.call)
        if not found.explanation:
            return []
        message, kind = found.explanation, "failed-view" if "view" in self.call.name else "failed-op"
        if found.blocking_dims:
            tensor = self.call.args[0]
            message = f"The tensor has shape {tuple(tensor.shape)} and strides {tensor.stride()}. {message}"
            message += f" To copy instead, write {found.fixes[0].code}."
        return [LineWarning(self.line.file, self.line.number, self.line.code, kind, message)]


def _without_elements(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_elements(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, int | float | torch.dtype) else None
    if value.is_nested or value.is_quantized or value.layout != torch.strided:
        return None
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
