"""Evaluate a claim, a task's check or a value in a lesson's text, and leave no trace."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.engine import aten
from tensorscope.engine.learn.helpers import address, helpers
from tensorscope.engine.observe import torch_private
from tensorscope.engine.tensor.run.capture import GlobalState, sandboxed
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.learn import Expression, Value

_MOST_LISTED = 16
_LONGEST_VALUE = 200
_WRITERS: dict[str, Callable[[Any], str]] = {
    "bytes": units.size,
    "binary": units.binary_size,
    "count": units.count,
    "figures": units.figures,
    "flops": units.flops,
    "percent": units.percent,
    "yes": lambda value: "yes" if value else "no",
}


class ExpressionWrites(BaseException):
    """No `except Exception` in the expression, nor `raises`, may take this for an answer."""


class _ReadOnly(torch_private.DispatchMode):
    def __init__(self, tensors: Iterable[object]) -> None:
        super().__init__()
        self._kept = {address(tensor) for tensor in tensors if isinstance(tensor, torch.Tensor)} - {0}

    def __torch_dispatch__(
        self, op: torch_private.Op, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        facts, kwargs = aten.facts(op), kwargs or {}
        targets = aten.tensors_in(args[:1]) if facts.relayouts else aten.written(facts, args, kwargs)
        if torch_private.in_backward() or any(address(target) in self._kept for target in targets):
            culprit = "a backward pass" if torch_private.in_backward() else facts.name
            raise ExpressionWrites(f"{culprit} would change the workspace; run it as code instead")
        return op(*args, **kwargs)


def evaluate(expression: Expression, workspace: Workspace) -> Value:
    before = GlobalState()
    try:
        with sandboxed(), _ReadOnly(workspace.tensors().values()):
            value = _plain(eval(expression.code, helpers(workspace) | workspace.names))
            text = clip(_write(value, expression.spec), _LONGEST_VALUE)
    except (Exception, SystemExit, ExpressionWrites) as error:
        return Value(error=clip(f"{type(error).__name__}: {error}", _LONGEST_VALUE))
    finally:
        before.restore()
    return Value(text, value if isinstance(value, bool) else None)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        if np.prod(value.shape) > _MOST_LISTED:
            raise ValueError(f"the value has over {_MOST_LISTED} elements; slice it or reduce it")
        return value.tolist()
    return value


def _write(value: Any, spec: str) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(_write(_plain(item), spec) for item in value[: _MOST_LISTED + 1])
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if spec:
        return _WRITERS[spec](value) if spec in _WRITERS else format(value, spec)
    if isinstance(value, float):
        return units.figures(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else str(value)
