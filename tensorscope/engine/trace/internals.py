"""The private torch names that only the trace needs."""

import sys
from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from typing import Any

import torch
from torch.overrides import enable_reentrant_dispatch

from tensorscope.engine.observe.torch_private import DispatchMode, Op, op_name

_C: Any = torch._C
_Key = _C.DispatchKey
_AUTOCAST_KEYS = [getattr(_Key, f"Autocast{device}") for device in ("CPU", "CUDA", "MPS", "XPU")]
# CPU autocast leaves these alone, and so reaches the matmuls inside them. Not so linalg_pinv within pinverse.
_INNER_MATMULS = ("_trilinear", "linalg_lstsq")
_ANY_KERNEL = (_Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional)


def _key_set(keys: list[Any]) -> Any:
    return reduce(or_, map(_C.DispatchKeySet, keys))


class Observer(DispatchMode):
    """A mode under which code computes what it would without one."""

    supports_higher_order_operators = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Between two compiled graphs, torch.compile would try to compile the mode itself.
        frames = _C._dynamo.eval_frame
        never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(cls.__torch_dispatch__.__code__, never)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile silently runs eagerly.
        return True

    def run(self, op: Op, args: Any, kwargs: Any, in_parts: bool) -> Any:
        """Run an operation; with `in_parts`, as the operations it is made of, which the mode then sees.

        torch switches off autocast and lazy conjugation inside a mode, which changes what an operation's own
        inner calls compute. They are switched on again here.
        """
        included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
        with enable_reentrant_dispatch():
            reopened = _keys_to_reopen(op, in_parts, torch.is_inference_mode_enabled())
            excluded -= reopened - _C._dispatch_tls_local_exclude_set()
            with _C._ForceDispatchKeyGuard(included, excluded):
                if not in_parts:
                    return op._op(*args, **kwargs)
                # op.decompose would prefer torch.compile's Python versions, which round differently.
                with self:
                    return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


@cache
def _keys_to_reopen(op: Op, in_parts: bool, inference: bool) -> Any:
    keys = [_Key.PythonTLSSnapshot, _Key.Conjugate, _Key.Negative, _Key.ZeroTensor]
    # With autograd on, this operation may be a part of one that autocast has already dealt with.
    once = [*_AUTOCAST_KEYS] if in_parts or inference or op.namespace != "aten" else []
    once += [_Key.AutocastCPU] if op_name(op) in _INNER_MATMULS else []
    once += [_Key.ADInplaceOrView] if in_parts else []
    return _key_set(keys + [key for key in once if not _has_kernel(op, key)])


def _has_kernel(op: Op, key: Any) -> bool:
    try:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), key))
    except RuntimeError:
        return False


@cache
def runs_in_parts(op: Op, device: str) -> bool:
    """Whether torch itself would run it as other operations, for lack of a kernel of its own."""
    own = getattr(_Key, device.upper(), _Key.Meta)
    return _has_kernel(op, _Key.CompositeImplicitAutograd) and not any(_has_kernel(op, k) for k in (own, *_ANY_KERNEL))


def is_plain_op(op: object) -> bool:
    """False for those that take functions, such as torch.cond."""
    return isinstance(op, torch._ops.OpOverload)


def autocasting(device: str) -> bool:
    """Whether the code that called the current operation has autocast on."""
    with enable_reentrant_dispatch():
        return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


nodes_made: Callable[[], int] = _C._autograd._get_sequence_nr
"""How many autograd nodes this thread has made. Each is numbered by the count before it."""


def running_node() -> tuple[int, str] | None:
    """The number and the name of the autograd node that backward is in."""
    node = _C._current_autograd_node()
    return None if node is None else (node._sequence_nr(), node.name().rpartition("::")[2])


BACKWARD_ENTRY = "_engine_run_backward"
"""The Python function in which torch waits for a backward pass."""


def compiler_was_used() -> bool:
    utils = sys.modules.get("torch._dynamo.utils")
    return bool(utils and utils.counters["stats"]["unique_graphs"])
