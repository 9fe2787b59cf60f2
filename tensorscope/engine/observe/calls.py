"""Watch torch functions as Python code calls them. The observer does so only when a subscriber asks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.subscriber import Call

Hooks = Sequence[Callable[..., None]]
NamedHooks = Sequence[tuple[frozenset[str] | None, Callable[..., None]]]
"""Each with the names of the functions that it is for, or None for all."""


class _CallWatcher(TorchFunctionMode):
    def __init__(self, calling: NamedHooks, call_failed: Hooks) -> None:
        self._calling = calling
        self._hooks_by_name: dict[str, Hooks] = {}
        self._call_failed = call_failed

    def __torch_function__(self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # torch.compile traces through this method, and must find nothing in it but the call.
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if (hooks := self._hooks_by_name.get(name)) is None:
            hooks = self._hooks_by_name[name] = [hook for names, hook in self._calling if not names or name in names]
        for hook in hooks:
            hook(Call(name, args, kwargs))
        try:
            return function(*args, **kwargs)
        except Exception as error:
            for hook in self._call_failed:
                hook(Call(name, args, kwargs), error)
            raise


torch_private.never_compile(_CallWatcher.__torch_function__, nor_its_calls=False)


@contextmanager
def watching_calls(calling: NamedHooks, call_failed: Hooks) -> Iterator[None]:
    watcher = _CallWatcher(calling, call_failed)
    with torch_private.hidden_from_fast_paths(watcher), watcher:
        yield
