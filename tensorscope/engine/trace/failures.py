"""Explain the failed operation that ended a trace. One that the code caught and got past is not reported."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tensorscope.core.kinds import WarningKind
from tensorscope.engine.diagnose import copying_fix, diagnose, sizes_asked_for
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.fake import needs_values
from tensorscope.engine.observe.sites import NOWHERE, Line, is_users_file
from tensorscope.engine.observe.subscriber import Call, Subscriber
from tensorscope.protocol.trace import LineWarning

_LONGEST_CHAIN = 20


@dataclass(frozen=True, slots=True)
class _FailedOperation:
    """Holds neither the exception nor the arguments, since both keep tensors alive."""

    line: Line
    error_identity: tuple[int, str]
    call: Call


class LastFailure(Subscriber):
    def __init__(self) -> None:
        self._last: _FailedOperation | None = None

    def failed(self, event: OpEvent, error: Exception) -> None:
        call = Call(event.info.name, _without_elements(event.args), {})
        self._last = _FailedOperation(event.site.line, (id(error), str(error)), call)

    def explain(self, ending: BaseException | None) -> list[LineWarning]:
        """A warning, if the last failure is `ending` or one of its causes."""
        for error in chain_of(ending):
            if self._last and id(error) == self._last.error_identity[0] and str(error) == self._last.error_identity[1]:
                return _warnings(self._last.line, self._last.call, error)
        return []


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then its causes."""
    for _ in range(_LONGEST_CHAIN):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def beyond_fake_tensors(ending: BaseException | None) -> list[LineWarning]:
    """A warning at the user's line, if a fake run could not go on."""
    for error in chain_of(ending):
        if not (needs_values(error) or _started_cuda(error)):
            continue
        why = error if needs_values(error) else "this needs a real GPU"
        places = [Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)]
        line = next((place for place in reversed(places) if is_users_file(place.file)), NOWHERE)
        message = f"The run stopped here: {why}. Guard this line, or run without --fake."
        return [LineWarning(line.file, line.number, line.code, WarningKind.FAILED_OP, message)]
    return []


def advice_on(ending: BaseException | None) -> list[str]:
    """For a real run."""
    if any(map(_started_cuda, chain_of(ending))):
        return ["The script could not start CUDA. With --fake (f in the app) it runs without a GPU or any data."]
    return []


def _started_cuda(error: BaseException) -> bool:
    return any(frame.f_code is torch_private.CUDA_START for frame, _ in traceback.walk_tb(error.__traceback__))


def _warnings(line: Line, call: Call, error: BaseException) -> list[LineWarning]:
    found = diagnose(error, call)
    if not found.explanation:
        return []
    message, kind = found.explanation, WarningKind.FAILED_VIEW if "view" in call.name else WarningKind.FAILED_OP
    if found.blocking_dims:
        tensor = call.args[0]
        message = f"The tensor has shape {tuple(tensor.shape)} and strides {tensor.stride()}. {message}"
        message += f" {copying_fix(error, sizes_asked_for(call))}"
    return [LineWarning(line.file, line.number, line.code, kind, message)]


def _without_elements(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_elements(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, int | float | torch.dtype) else None
    if value.is_nested or value.is_quantized or value.layout != torch.strided:
        return None
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
