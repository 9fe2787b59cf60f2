"""The only dispatch mode. It runs each operation as plain torch would, and tells its subscribers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch

from tensorscope.core.bugs import log_bug
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import effects, torch_private
from tensorscope.engine.observe.calls import watching_calls
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.sites import SiteFinder
from tensorscope.engine.observe.storages import PLAIN_TYPES, StorageListener, StorageTable
from tensorscope.engine.observe.subscriber import Guard, Subscriber
from tensorscope.engine.observe.torch_private import Op

_Hook = Callable[..., None]
# Frequent operations whose kernels, like those of views and pointwise ones, call no other that could be affected.
_SELF_CONTAINED = {"_local_scalar_dense", "_unsafe_view", "addmm", "bmm", "empty", "mean", "mm", "sum"}


class Observer(torch_private.DispatchMode):
    """Watches the thread that enters it, with that thread's backward passes.

    >>> class Names(Subscriber):
    ...     def after(self, event):
    ...         print(event.info.name, event.effect.name)
    >>> x = torch.ones(2, 3)
    >>> with Observer(Names()):
    ...     y = x.t().contiguous()
    t VIEW
    clone COPY
    """

    def __init__(self, *subscribers: Subscriber, storages: StorageTable | None = None) -> None:
        super().__init__()
        self.storages = StorageTable() if storages is None else storages
        self.bugs: list[str] = []
        """A sentence for the user, if a subscriber has failed."""
        self._subscribers = sorted(subscribers, key=lambda subscriber: not isinstance(subscriber, Guard))
        self._follows_nodes = any(subscriber.needs_forward_lines for subscriber in subscribers)
        self._finder = SiteFinder(self._follows_nodes)
        self._guards = [each.before for each in self._overriding("before") if isinstance(each, Guard)]
        self._before = [each.before for each in self._overriding("before") if not isinstance(each, Guard)]
        self._failed = self._contained_hooks("failed")
        self._after = [subscriber.after for subscriber in self._overriding("after")]
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # torch enters a mode again around some higher-order operations.
            if not self._entered:
                listeners = [_ContainedListener(each, self.bugs) for each in self._overriding(*_STORAGE_HOOKS)]
                stack.enter_context(self.storages.reporting_to(listeners))
                calling, call_failed = self._contained_hooks("calling"), self._contained_hooks("call_failed")
                if calling or call_failed:
                    stack.enter_context(watching_calls(calling, call_failed))
            super().__enter__()  # type: ignore[no-untyped-call]
            stack.push(super().__exit__)
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *failure: Any) -> None:
        self._entered.pop().__exit__(*failure)

    def __torch_dispatch__(self, op: Op, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        runner = _runners.get(id(op)) or _runners.setdefault(id(op), _Runner.of(op))
        if self._follows_nodes:
            self._finder.note_new_nodes()
        if runner.is_composite and torch_private.can_run_in_parts(op, tensors_in(args)):
            return torch_private.run_with_callers_state(op, args, kwargs, in_parts_under=self)
        event = OpEvent(runner.info, args, kwargs, self._finder)
        for hook in self._guards:
            hook(event)
        try:
            for hook in self._before:
                hook(event)
        except Exception as error:
            _note_bug(self.bugs, error)
        try:
            if runner.kernel:
                event.result = runner.kernel(*args, **kwargs)
            else:
                event.result = torch_private.run_with_callers_state(op, args, kwargs)
        except Exception as error:
            for hook in self._failed:
                hook(event, error)
            raise
        try:
            if runner.info.effect is not OpEffect.VIEW:
                self._account_for(event)
            for hook in self._after:
                hook(event)
        except Exception as error:
            _note_bug(self.bugs, error)
        return event.result

    def _account_for(self, event: OpEvent) -> None:
        """Enter the results in the storage table, and see whether they are a copy."""
        info, storages = event.info, self.storages
        # `set_` is how torch.load and deepcopy bring in a storage that they have allocated themselves.
        maker = event if info.effect is OpEffect.NEW or info.name == "set_" else None
        # A pointwise write into its first argument allocates nothing, and an optimizer makes thousands of them.
        if not (info.is_pointwise and info.writes == ("self",) and _is_dense(event.result)):
            for tensor in tensors_in(event.result):
                storages.within(tensor, maker)
        if info.can_copy:
            event.copy = effects.copy_of(event, storages)
        if info.name in effects.MAKE_ROOM or storages.placeholders or (info.writes and storages.unfilled_bytes):
            effects.note_filling(event, storages)

    def _overriding(self, *methods: str) -> list[Subscriber]:
        return [
            subscriber
            for subscriber in self._subscribers
            if any(getattr(type(subscriber), method) is not getattr(Subscriber, method) for method in methods)
        ]

    def _contained_hooks(self, method: str) -> list[_Hook]:
        """Only a guard's exceptions reach the watched code."""
        return [
            getattr(each, method) if isinstance(each, Guard) else partial(_contain, self.bugs, getattr(each, method))
            for each in self._overriding(method)
        ]


def _note_bug(bugs: list[str], error: Exception) -> None:
    """Only the first is logged, since the same one may come back with every operation."""
    if not bugs:
        bugs.append(f"{log_bug(error, 'watching an operation')} The results are right, but the figures may be off.")


def _contain(bugs: list[str], hook: _Hook, *args: object) -> None:
    try:
        hook(*args)
    except Exception as error:
        _note_bug(bugs, error)


_STORAGE_HOOKS = ("allocated", "resized", "freed")


class _ContainedListener(StorageListener):
    def __init__(self, listener: StorageListener, bugs: list[str]) -> None:
        for method in _STORAGE_HOOKS:
            setattr(self, method, partial(_contain, bugs, getattr(listener, method)))


@dataclass(frozen=True, slots=True)
class _Runner:
    """How to run one operation."""

    info: OpInfo
    is_composite: bool
    kernel: Callable[..., Any] | None
    """Set when it is safe to call directly, which is several times cheaper than restoring the caller's state."""

    @classmethod
    def of(cls, op: Op) -> "_Runner":
        info = OpInfo.of(op)
        if torch_private.is_higher_order(op):
            return cls(info, False, op)
        is_composite = torch_private.is_composite(op)
        calls_no_other = (
            op.namespace == "aten"
            and not is_composite
            and (info.is_pointwise or op.is_view or info.name in _SELF_CONTAINED)
        )
        return cls(info, is_composite, torch_private.kernel_of(op) if calls_no_other else None)


_runners: dict[int, _Runner] = {}
"""By the operation's `id`, which is quicker to look up than its hash. Each runner keeps its operation alive."""


def _is_dense(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided
