"""Evaluate a claim, a task's check or a value in a lesson's text, and leave no trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.engine.learn.helpers import helpers
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.engine.observe.subscriber import Guard
from tensorscope.engine.tensor.run.capture import capturing
from tensorscope.engine.tensor.state.global_state import GlobalState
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


class _ReadOnly(Guard):
    """Refuses to change any storage that was there before the expression began."""

    def __init__(self, storages: StorageTable) -> None:
        self._storages = storages
        self._own: set[Storage] = set()

    def allocated(self, storage: Storage, event: OpEvent | None) -> None:
        # A tensor from NumPy looks new, and may lie over a variable's memory.
        if event and storage.owner().resizable():
            self._own.add(storage)

    def before(self, event: OpEvent) -> None:
        if torch_private.in_backward():
            raise ExpressionWrites("a backward pass would change the workspace; run it as code instead")
        if any(not self._own.issuperset(self._storages.within(tensor)) for tensor in event.changed):
            raise ExpressionWrites(f"{event.info.name} would change the workspace; run it as code instead")


def evaluate(expression: Expression, workspace: Workspace) -> Value:
    before = GlobalState()
    try:
        storages = StorageTable()
        with capturing(), Observer(_ReadOnly(storages), storages=storages):
            value = _plain(eval(expression.code, helpers(workspace) | workspace.names))
            text = clip(_write(value, expression.spec), _LONGEST_VALUE)
    except (Exception, SystemExit, ExpressionWrites) as error:
        missing = error.name if isinstance(error, NameError) else None
        return Value(error=clip(f"{type(error).__name__}: {error}", _LONGEST_VALUE), missing_name=missing)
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
