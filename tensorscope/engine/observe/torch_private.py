"""Private torch names that several topics rely on. Those of one topic are in its own `internals.py`."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

Op = Any  # torch._ops.OpOverload


class DispatchMode(TorchDispatchMode):
    """Sees each ATen operation. Subclasses define `__torch_dispatch__`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default imports dynamo on the first operation, which takes over a second.
        return False


def op_name(op: Op) -> str:
    """`clone` for aten.clone.default."""
    return str(op._schema.name).rpartition("::")[2]


def argument_names(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def declared_writes(op: Op) -> list[str]:
    """The arguments that the schema marks as written to."""
    return [a.name for a in op._schema.arguments if a.alias_info is not None and a.alias_info.is_write]


def is_composite(op: Op) -> bool:
    """Whether the operation is made of others. A mode sees these whole only under inference_mode."""
    try:
        return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))
    except RuntimeError:
        return False


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def flop_formula(op: Op) -> Any:
    """Torch's own, or None. The import is late because a CUDA build loads Triton with it."""
    from torch.utils.flop_counter import flop_registry

    return flop_registry.get(op.overloadpacket)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def stored_elements(sparse: torch.Tensor) -> int:
    return sparse._nnz()


def has_plain_storage(tensor: torch.Tensor) -> bool:
    """False for wrappers such as DTensor, fake tensors and those inside vmap."""
    wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not wraps and torch._C._has_storage(tensor) and not tensor._is_zerotensor()


def unwatched() -> AbstractContextManager[object]:
    """Inside, no torch function mode or subclass hook sees our own looking."""
    return torch._C.DisableTorchFunction()  # type: ignore[no-any-return,unused-ignore]


def module_members(module: torch.nn.Module) -> dict[str, object]:
    """Its own parameters, buffers and children, without running any of its code."""
    return {**module._parameters, **module._buffers, **module._modules}
