"""Fake tensors, which have shapes and no data, so that a model of any size can be measured."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from tensorscope.engine.observe.torch_private import is_fake


@contextmanager
def fake_mode() -> Iterator[None]:
    """Tensors made inside have shapes and no data. `trunc_normal_`, `module.to` and `deepcopy` are made to work."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    class Mode(FakeTensorMode):  # type: ignore[no-untyped-call]
        def __deepcopy__(self, memo: object) -> "Mode":
            # A copied layer would otherwise belong to a copied mode, and be converted again at every use.
            return self

    truncate, convert = nn.init._no_grad_trunc_normal_, nn.Module._apply
    nn.init._no_grad_trunc_normal_ = lambda tensor, *args, **kwargs: tensor
    nn.Module._apply = _convert_in_place  # type: ignore[method-assign]
    # Fake tensors log a traceback of their own before they raise.
    logging.disable(logging.ERROR)
    try:
        with Mode(allow_non_fake_inputs=True), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        nn.init._no_grad_trunc_normal_, nn.Module._apply = truncate, convert  # type: ignore[method-assign]


def _convert_in_place(module: nn.Module, change: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
    """Stands in for what `module.to` calls. Only dtypes change: every fake tensor here stays on the CPU."""
    for tensor in (*module.parameters(recurse), *module.buffers(recurse)):
        if is_fake(tensor):
            tensor.data = tensor.data.to(change(tensor.data).dtype)
    return module


def needs_values(error: BaseException) -> bool:
    from torch._subclasses import fake_tensor

    return isinstance(error, fake_tensor.DataDependentOutputException | fake_tensor.DynamicOutputShapeException)
