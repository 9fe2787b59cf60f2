"""The private torch names that observing relies on. A new torch release is most likely to break this file."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, reduce
from importlib import import_module
from operator import or_
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode

Op = Any
"""An ATen or custom operation (`OpOverload`), or one that takes functions (`HigherOrderOperator`)."""

_C: Any = torch._C
_Key = _C.DispatchKey
_AUTOCAST_KEYS = [getattr(_Key, f"Autocast{device}") for device in ("CPU", "CUDA", "MPS", "XPU")]
# CPU autocast leaves these alone, and so reaches the matmuls inside them. Not so linalg_pinv within pinverse.
_INNER_MATMULS = ("_trilinear", "linalg_lstsq")
_ANY_KERNEL = (_Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional)
_SPARSE_PARTS = {
    torch.sparse_coo: ("_values", "_indices"),
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), ("values", "crow_indices", "col_indices")),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), ("values", "ccol_indices", "row_indices")),
}

BACKWARD_ENTRY = torch.autograd.graph._engine_run_backward.__code__
"""The Python function in which torch waits for a backward pass."""
CUDA_START = torch.cuda._lazy_init.__code__
"""Raises where there is no GPU."""
MODULE_ENTRY = torch.nn.Module._call_impl.__code__
"""Runs every call of a module, which is its `self`."""
OPTIMIZER_ENTRY = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__
"""Runs every optimizer's `step`."""
nodes_made: Callable[[], int] = _C._autograd._get_sequence_nr
"""How many autograd nodes this thread has made. Each is numbered by the count before it."""
running_node: Callable[[], Any] = _C._current_autograd_node
"""The autograd node that backward is in, or None."""
has_any_storage: Callable[[torch.Tensor], bool] = _C._has_storage
"""Quicker than `has_storage`, but also true of the zeros that autograd makes without memory."""
GradientSink = _C._functions.AccumulateGrad
"""The node that fills a leaf's `.grad`."""


class DispatchMode(TorchDispatchMode):
    """A mode that leaves `torch.compile` and higher-order operations working."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]
        never_compile(cls.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default imports dynamo on the first operation, which takes over a second.
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile runs eagerly without a word, and flex_attention fails.
        return True


def never_compile(function: Callable[..., Any], nor_its_calls: bool = True) -> None:
    """Between two compiled graphs, torch.compile tries to compile any Python function that runs, ours included."""
    frames = _C._dynamo.eval_frame
    calls = frames._FrameAction.SKIP if nor_its_calls else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, calls))


def load_compiler() -> None:
    """Optimizers import dynamo on first use. An interrupt halfway through would leave it broken, so it waits."""
    if "torch._dynamo" in sys.modules or threading.current_thread() is not threading.main_thread():
        return
    interrupts: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        import_module("torch._dynamo")
    finally:
        signal.signal(signal.SIGINT, before)
    if interrupts:
        raise KeyboardInterrupt


class CompilerUse:
    """Whether a graph has been compiled since this was made, or an older compiled function called inside `watching`."""

    def __init__(self) -> None:
        self._graphs_before, self._was_called = self._graphs(), False

    def __bool__(self) -> bool:
        return self._was_called or self._graphs() > self._graphs_before

    @staticmethod
    def _graphs() -> int:
        utils = sys.modules.get("torch._dynamo.utils")
        return int(utils.counters["stats"]["unique_graphs"]) if utils else 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        if not self._graphs_before:
            yield
            return
        frames: Any = sys.modules["torch._dynamo.eval_frame"]
        original, thread = frames._callback_from_stance, threading.get_ident()

        # Every call of a compiled function passes through here. One that turns the compiler off passes None.
        def callback_from_stance(callback: object) -> object:
            chosen = original(callback)
            self._was_called |= chosen is not None and threading.get_ident() == thread
            return chosen

        never_compile(callback_from_stance)
        frames._callback_from_stance = callback_from_stance
        try:
            yield
        finally:
            frames._callback_from_stance = original


def is_higher_order(op: Op) -> bool:
    return not isinstance(op, torch._ops.OpOverload)


def op_name(op: Op) -> str:
    """`clone` for aten.clone.default."""
    return str(op.name() if is_higher_order(op) else op._schema.name).rpartition("::")[2]


def argument_names(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def declared_writes(op: Op) -> list[str]:
    """The arguments that the schema marks as written to."""
    return [a.name for a in op._schema.arguments if a.alias_info is not None and a.alias_info.is_write]


def declares_new_result(op: Op) -> bool:
    """Whether the schema has a result that is none of the arguments."""
    return any(result.alias_info is None for result in op._schema.returns)


def kernel_of(op: Op) -> Callable[..., Any]:
    """Calling this skips one Python frame."""
    return op if is_higher_order(op) else op._op  # type: ignore[no-any-return]


def flop_formula(op: Op) -> Any:
    """Torch's own, or None. The import is late because a CUDA build loads Triton with it."""
    from torch.utils.flop_counter import flop_registry

    return None if is_higher_order(op) else flop_registry.get(op.overloadpacket)


def _has_kernel(op: Op, key: Any) -> bool:
    try:
        return bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), key))
    except RuntimeError:  # The dispatcher does not know TorchScript's operations, such as prim::device.
        return False


@cache
def is_composite(op: Op) -> bool:
    """Whether the operation is made of others. A mode sees these whole only under inference_mode."""
    return _has_kernel(op, _Key.CompositeImplicitAutograd)


def can_run_in_parts(op: Op, tensors: Sequence[torch.Tensor]) -> bool:
    """Under inference_mode, `reshape` and `@` arrive whole, with their copies and their FLOPs inside."""
    return (
        is_composite(op)
        and bool(tensors)
        and all(
            not (is_wrapper(tensor) or tensor.is_nested or tensor.is_quantized or tensor.is_mkldnn)
            and _runs_in_parts(op, tensor.device.type, tensor.layout)
            for tensor in tensors
        )
    )


@cache
def _runs_in_parts(op: Op, device: str, layout: torch.layout) -> bool:
    """Whether torch itself would run a composite as other operations, for lack of a kernel of its own."""
    prefix = "" if layout == torch.strided else "Sparse" if layout == torch.sparse_coo else "SparseCsr"
    return not any(_has_kernel(op, key) for key in (getattr(_Key, prefix + device.upper(), _Key.Meta), *_ANY_KERNEL))


def run_with_callers_state(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], in_parts_under: TorchDispatchMode | None = None
) -> Any:
    """Run an operation from inside a mode, so that it computes what it would without one.

    torch switches off autocast and lazy conjugation inside a mode, which changes what an operation's own inner calls
    compute. They are switched on again here. With `in_parts_under`, that mode sees the parts of a composite.
    """
    reopened = _keys_to_reopen(op, in_parts_under is not None, torch.is_inference_mode_enabled())
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    with _C._RestorePythonTLSSnapshot():
        excluded -= reopened - _C._dispatch_tls_local_exclude_set()
        with _C._ForceDispatchKeyGuard(included, excluded):
            if in_parts_under is None:
                return op._op(*args, **kwargs)
            _C._push_on_torch_dispatch_stack(in_parts_under)
            try:
                # op.decompose would prefer torch.compile's Python versions, which round differently.
                return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
            finally:
                _C._pop_torch_dispatch_stack(None)


@cache
def _keys_to_reopen(op: Op, in_parts: bool, inference: bool) -> Any:
    keys = [_Key.PythonTLSSnapshot, _Key.Conjugate, _Key.Negative, _Key.ZeroTensor]
    # With autograd on, this operation may be a part of one that autocast has already dealt with.
    once = [*_AUTOCAST_KEYS] if in_parts or inference or op.namespace != "aten" else []
    once += [_Key.AutocastCPU] if op_name(op) in _INNER_MATMULS else []
    once += [_Key.ADInplaceOrView] if in_parts else []
    return reduce(or_, map(_C.DispatchKeySet, keys + [key for key in once if not _has_kernel(op, key)]))


def autocasting(device: str) -> bool:
    """Whether the code that called the current operation has autocast on."""
    with _C._RestorePythonTLSSnapshot():
        return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def saved_by(node: Any) -> Iterator[torch.Tensor]:
    """What an autograd node keeps for backward. Reading it this way makes no checkpoint run again."""
    for name in _saved_names(type(node)):  # type: ignore[arg-type]
        try:
            saved = getattr(node, name)
        except RuntimeError:  # Backward has freed it.
            continue
        for each in saved if isinstance(saved, tuple) else (saved,):
            if isinstance(tensor := getattr(each, "data", None), torch.Tensor):
                yield tensor


@cache
def _saved_names(node_type: type) -> list[str]:
    return [name for name in dir(node_type) if name.startswith("_raw_saved_")]


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is a subclass, such as DTensor, whose operations run on other tensors."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not is_fake(tensor)


def has_storage(tensor: torch.Tensor) -> bool:
    """False for sparse and oneDNN tensors, and for those inside vmap."""
    return _C._has_storage(tensor) and not tensor._is_zerotensor()


def has_plain_storage(tensor: torch.Tensor) -> bool:
    """Whether the tensor's own storage holds its values."""
    return not is_wrapper(tensor) and not is_fake(tensor) and has_storage(tensor)


def wrapped_tensors(wrapper: Any) -> list[torch.Tensor]:
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else vars(wrapper)
    return [inner for name in names if isinstance(inner := getattr(wrapper, name), torch.Tensor)]


def sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The values, then the indices. Empty for a tensor that is not sparse."""
    with torch.no_grad():
        return [getattr(tensor, part)() for part in _SPARSE_PARTS.get(tensor.layout, ())]


def stored_elements(sparse: torch.Tensor) -> int:
    return sparse._nnz()


def unwatched() -> AbstractContextManager[object]:
    """Inside, no torch function mode or subclass hook sees our own looking."""
    return _C.DisableTorchFunction()  # type: ignore[no-any-return]


@contextmanager
def hidden_from_fast_paths(mode: TorchFunctionMode) -> Iterator[None]:
    """nn.MultiheadAttention and nn.TransformerEncoder avoid their fused kernels under a function mode.

    That changes their last bits, and what they give for padding. Their check is made to overlook `mode`.
    """
    original = torch.overrides.has_torch_function

    def has_torch_function(tensors: Any) -> bool:
        if torch.compiler.is_dynamo_compiling() or torch.overrides._get_current_function_mode() is not mode:  # type: ignore[no-untyped-call]
            return original(tensors)
        with torch.overrides._pop_mode_temporarily():
            return original(tensors)

    never_compile(has_torch_function)
    torch.overrides.has_torch_function = has_torch_function  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.overrides.has_torch_function = original


def module_members(module: torch.nn.Module) -> dict[str, object]:
    """Its own parameters, buffers and children, without running any of its code."""
    return {**module._parameters, **module._buffers, **module._modules}


def step_aside(mode: TorchDispatchMode) -> Callable[[], None] | None:
    """Take the innermost mode off until the result is called. None if `mode` is not the innermost."""
    if torch.utils._python_dispatch._get_current_dispatch_mode() is not mode:
        return None
    _C._pop_torch_dispatch_stack(None)
    return lambda: _C._push_on_torch_dispatch_stack(mode)


def without_modes() -> AbstractContextManager[object]:
    """Inside, no dispatch mode sees an operation."""
    return _C._DisableTorchDispatch()  # type: ignore[no-any-return]


# The rest is for fake tensors.

DefaultDevice = DeviceContext
"""What `with torch.device(…)` and `set_default_device` enter."""
parse_to = _C._nn._parse_to
"""Reads the arguments of `Module.to`."""
SHAPE_DEPENDS_ON_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
NO_FAKE_KERNEL = (fake_tensor.UnsupportedOperatorException, fake_tensor.UnsupportedFakeTensorException)


@cache
def fake_tensor_mode() -> fake_tensor.FakeTensorMode:
    return fake_tensor.FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)


def storage_at(address: int, device: torch.device, nbytes: int) -> Any:
    """A storage over memory that it does not own."""
    return _C._construct_storage_from_data_pointer(address, device, nbytes)


@cache
def empty_on(device: torch.device, dtype: torch.dtype, inference: bool) -> torch.Tensor:
    """A plain tensor whose device keeps its index, which `torch.empty` drops for the CPU."""
    with unwatched(), without_modes():
        empty = torch.empty(0, dtype=dtype, device="cpu")
        # Only a wrapper subclass takes its device as given. Any such class will do, since it runs no operation.
        empty.data = torch.Tensor._make_wrapper_subclass(FakeTensor, (0,), dtype=dtype, device=device)
    return empty


@contextmanager
def aten_overrides() -> Iterator[Any]:
    """A `torch.library.Library`. What is registered with it lasts until the block ends."""
    try:
        with torch.library._scoped_library("aten", "IMPL") as library:
            yield library
    finally:
        _keys_to_reopen.cache_clear()


def autocast_operations(device: str) -> set[Op]:
    """Those that autocast handles on the CPU or on CUDA."""
    names = _C._dispatch_get_registrations_for_dispatch_key(f"Autocast{device}")
    parts = (name.removeprefix("aten::").partition(".") for name in names if name.startswith("aten::"))
    return {getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in parts}


def without_cpu_autocast() -> AbstractContextManager[object]:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_Key.AutocastCPU))  # type: ignore[no-any-return]


def run_composite(op: Op, *args: Any, **kwargs: Any) -> Any:
    """Run torch's own version of an operation that has been overridden."""
    return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
