"""The only dispatch mode. It runs each operation as plain torch would, and tells its subscribers."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from typing import Any, Self

import torch

from tensorscope.core.bugs import log_bug
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import effects, torch_private
from tensorscope.engine.observe.calls import watching_calls
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.sites import SiteFinder
from tensorscope.engine.observe.storages import PLAIN_TYPES, StorageTable, identity
from tensorscope.engine.observe.subscriber import Guard, Subscriber
from tensorscope.engine.observe.torch_private import Op, nodes_made

_Hook = Callable[..., None]
_Accounting = Callable[[StorageTable, OpEvent], None]
_Plan = tuple[OpInfo, Callable[..., Any] | None, bool, list[_Hook], list[_Hook], list[_Hook], _Accounting | None]
"""An operation, its direct kernel, whether it is composite, the guards, the hooks before and after, the accounting."""
Kernels = Callable[..., Any]
"""Gives an operation's result, from its OpInfo and then its own arguments."""
# Frequent operations whose kernels, like those of views and pointwise ones, call no other that could be affected.
_SELF_CONTAINED = {"_local_scalar_dense", "_unsafe_view", "addmm", "bmm", "empty", "mean", "mm", "sum"}
_SELF_CONTAINED |= {"native_layer_norm", "native_layer_norm_backward"}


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

    A fake run gives `kernels` to use in place of torch's, and no subscribers. An observer that is entered inside it
    then sees what it would see in a real run.
    """

    def __init__(
        self, *subscribers: Subscriber, storages: StorageTable | None = None, kernels: Kernels | None = None
    ) -> None:
        super().__init__()
        self._kernels = kernels
        self.storages = StorageTable() if storages is None else storages
        self.bugs: list[str] = []
        """A sentence for the user, if a subscriber has failed."""
        self._subscribers = sorted(subscribers, key=lambda subscriber: not isinstance(subscriber, Guard))
        self._follows_nodes = any(subscriber.needs_forward_lines for subscriber in subscribers)
        self._finder = SiteFinder(self._follows_nodes)
        self._before, self._after = self._overriding("before"), self._overriding("after")
        self._failed = self._contained_hooks("failed")
        self._plans: dict[int, _Plan] = {}
        """By the operation's identity, since its own hash is slow. Each plan keeps its operation alive."""
        for subscriber in subscribers:
            subscriber.ask_again = self._plans.clear
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # torch enters a mode again around some higher-order operations.
            if not self._entered:
                listeners = self._overriding("allocated", "resized", "freed")
                stack.enter_context(self.storages.reporting_to(listeners, partial(note_bug, self.bugs)))
                calling, call_failed = self._contained_hooks("calling"), self._contained_hooks("call_failed")
                if calling or call_failed:
                    names = (each.call_names for each in self._overriding("calling"))
                    stack.enter_context(watching_calls(list(zip(names, calling, strict=True)), call_failed))
            super().__enter__()  # type: ignore[no-untyped-call]
            stack.push(super().__exit__)
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *failure: Any) -> None:
        self._entered.pop().__exit__(*failure)

    def __torch_dispatch__(self, op: Op, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        # This runs for every operation, so whatever can be decided ahead is in the plan.
        info, kernel, is_composite, guards, before, after, account = self._plans.get(identity(op)) or self._plan(op)
        kwargs, finder, blame = kwargs or {}, self._finder, None
        # On a GPU, backward runs on another thread, which has no frame above this one.
        if self._follows_nodes and get_ident() == finder.thread:
            if nodes_made() != finder.nodes_seen:
                blame = finder.note_new_nodes(sys._getframe(1))
            elif info.allocates and account:
                blame = finder.blame(sys._getframe(1))
        if kernel and not (account or after or before or guards or is_composite):
            try:
                return kernel(*args, **kwargs)
            except Exception as error:
                self._tell_failure(OpEvent(info, args, kwargs, finder, blame), error)
                raise
        if is_composite and torch_private.can_run_in_parts(op, tensors_in(args)):
            return torch_private.run_with_callers_state(op, args, kwargs, in_parts_under=self)
        event = OpEvent(info, args, kwargs, finder, blame)
        for hook in guards:
            hook(event)
        try:
            for hook in before:
                hook(event)
        except Exception as error:
            note_bug(self.bugs, error)
        try:
            result = kernel(*args, **kwargs) if kernel else torch_private.run_with_callers_state(op, args, kwargs)
        except Exception as error:
            self._tell_failure(event, error)
            raise
        event.result = result
        try:
            if account:
                account(self.storages, event)
            for hook in after:
                hook(event)
        except Exception as error:
            note_bug(self.bugs, error)
        return result

    def _tell_failure(self, event: OpEvent, error: Exception) -> None:
        for hook in self._failed:
            hook(event, error)

    def _plan(self, op: Op) -> "_Plan":
        info = OpInfo.of(op)
        before, after = ([each for each in hooked if each.watches(info)] for hooked in (self._before, self._after))
        is_composite = not torch_private.is_higher_order(op) and torch_private.is_composite(op)
        kernel = partial(self._kernels, info) if self._kernels else None if is_composite else _direct_kernel(info)
        self._plans[identity(op)] = plan = (
            info,
            kernel,
            is_composite,
            [each.before for each in before if isinstance(each, Guard)],
            [each.before for each in before if not isinstance(each, Guard)],
            [each.after for each in after],
            None if self._kernels else _accounting_for(info),
        )
        return plan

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


def note_bug(bugs: list[str], error: Exception) -> None:
    """Only the first is logged, since the same one may come back with every operation."""
    if not bugs:
        bugs.append(f"{log_bug(error, 'watching an operation')} The results are right, but the figures may be off.")


def _contain(bugs: list[str], hook: _Hook, *args: object) -> None:
    try:
        hook(*args)
    except Exception as error:
        note_bug(bugs, error)


def _direct_kernel(info: OpInfo) -> Callable[..., Any] | None:
    """The kernel, if it is safe to call directly, which is several times cheaper than restoring the caller's state."""
    op = info.op
    calls_no_other = (
        torch_private.is_higher_order(op)
        or op.namespace == "profiler"
        or (op.namespace == "aten" and (info.is_pointwise or op.is_view or info.name in _SELF_CONTAINED))
    )
    return torch_private.kernel_of(op) if calls_no_other else None


def _accounting_for(info: OpInfo) -> _Accounting | None:
    if info.effect is OpEffect.VIEW or info.name == "_local_scalar_dense":
        return None
    is_pointwise_write = info.is_pointwise and info.writes == ("self",) and not info.can_copy
    return _account_for_write if is_pointwise_write else _account_for


def _account_for(storages: StorageTable, event: OpEvent) -> None:
    """Enter the results in the storage table, and see whether they are a copy."""
    info, result = event.info, event.result
    maker = event if info.allocates else None
    if type(result) is torch.Tensor:
        storages.within(result, maker)
    else:
        for tensor in tensors_in(result):
            storages.within(tensor, maker)
    if info.can_copy:
        event.copy = effects.copy_of(event, storages)
    if info.name in effects.MAKE_ROOM or storages.placeholders or (info.writes and storages.unfilled_bytes):
        effects.note_filling(event, storages)


def _account_for_write(storages: StorageTable, event: OpEvent) -> None:
    """A pointwise write into a dense tensor allocates nothing, and an optimizer makes thousands of them."""
    result = event.result
    is_dense = type(result) in PLAIN_TYPES and result.layout is torch.strided
    if not is_dense or storages.placeholders or storages.unfilled_bytes:
        _account_for(storages, event)
