"""Give each operation's result without computing it, unless it is small and its inputs have values.

Indices, masks and step counters stay real that way, and code branches on them as it really would.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import effects, torch_private
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpInfo
from tensorscope.engine.observe.fake import tensors
from tensorscope.engine.observe.fake.run import FakeRun
from tensorscope.engine.observe.fake.tensors import GPU, HOST, TensorSpec, has_values
from tensorscope.engine.observe.torch_private import Op

# The largest results, in bytes, that are really computed.
_MOST_INTEGERS = 1 << 24
_MOST_FLOATS = 1 << 14
_MOST_FLOATS_FROM_DATA = 1 << 22
"""On the host and from other tensors, such as an image on its way through a data loader."""
_MOST_REMEMBERED = 20_000
_GROWS = ("resize_", "resize_as_")
# The real kernels give contiguous results, where torch's fake ones keep the strides of their input.
_MAKE_CONTIGUOUS = ("native_layer_norm", "native_layer_norm_backward")
_META = torch.device("meta")


class NeedsValues(Exception):
    """The code cannot go on without data."""


@dataclass(frozen=True, slots=True)
class _Input:
    """Stands for an input that an operation gives back, by its place among the input tensors."""

    place: int


@dataclass(frozen=True, slots=True)
class _Prediction:
    result: Any
    """With a TensorSpec or an _Input in place of each tensor."""
    resized: Mapping[int, TensorSpec]
    """The inputs that get another shape, by their place."""
    integer_bytes: int
    float_bytes: int
    """These two are of all that it allocates or overwrites."""


class FakeOperations:
    def __init__(self, run: FakeRun) -> None:
        self._run = run
        self._predictions: dict[object, _Prediction] = {}

    def run(self, info: OpInfo, /, *args: Any, **kwargs: Any) -> Any:
        """The observer calls this in place of torch's kernel."""
        op = info.op
        if torch_private.is_higher_order(op):
            raise NeedsValues(f"{info.name} runs only when compiled, which fake tensors cannot follow")
        if info.effect is OpEffect.VIEW and not torch.is_inference_mode_enabled():
            return torch_private.kernel_of(op)(*args, **kwargs)
        with torch_private.unwatched():
            inputs = tensors_in([*args, *kwargs.values()])
            if any(map(torch_private.is_wrapper, inputs)):
                return NotImplemented
            device = kwargs.get("device") or _common_device(inputs)
            if device == _META or _touches_no_elements(info):
                return op(*args, **kwargs)
            return self._result(info, args, kwargs, inputs, device)

    def _result(
        self, info: OpInfo, args: Sequence[Any], kwargs: Any, inputs: list[torch.Tensor], device: torch.device
    ) -> Any:
        if info.name.startswith("_amp_"):
            # The loss scaler is told that nothing overflowed, so that it skips no step.
            return args[0] if info.name == "_amp_update_scale_" else None
        if info.name == "_pin_memory":
            info, args, kwargs = OpInfo.of(torch.ops.aten.clone.default), args[:1], {}
        if info.name == "index":
            args = (args[0], _without_known_masks(args[1]))
            inputs = tensors_in(args)
        self._run.has_skipped_work |= info.is_heavy
        is_known = not info.is_heavy and all(map(has_values, inputs))
        if torch.Tag.data_dependent_output in info.op.tags:
            return _computed(info.op, args, kwargs, device) if is_known else self._made_up(info, args)
        try:
            prediction = self._predicted(info, args, kwargs, inputs)
        except NeedsValues:
            if all(map(has_values, inputs)):
                return _computed(info.op, args, kwargs, device)
            raise
        most_floats = _MOST_FLOATS_FROM_DATA if inputs and device != GPU else _MOST_FLOATS
        is_small = prediction.integer_bytes <= _MOST_INTEGERS and prediction.float_bytes <= most_floats
        if is_known and is_small and not prediction.resized:
            return _computed(info.op, args, kwargs, device)
        for tensor in _written(info, args, kwargs):
            tensors.forget_values(tensor)
        for place, spec in prediction.resized.items():
            inputs[place].set_(tensors.fake_tensor(spec, inputs[place].device))  # type: ignore[call-overload]
        result = _replaced(
            prediction.result,
            (_Input, TensorSpec),
            lambda each: inputs[each.place] if type(each) is _Input else tensors.fake_tensor(each, device),
        )
        if isinstance(result, torch.Tensor) and result.dtype == torch.bool and result.numel() == 1:
            tensors.forget_values(result, _likely_truth(info, args, kwargs))
        return result

    def _made_up(self, info: OpInfo, args: Sequence[Any]) -> Any:
        """For `item`, `equal` and `allclose`."""
        value = tensors.stand_in_for(args[0]) if info.name == "_local_scalar_dense" else True
        self._run.note_made_up(f"a tensor's value was taken to be {value}")
        return value

    def _predicted(self, info: OpInfo, args: Sequence[Any], kwargs: Any, inputs: list[torch.Tensor]) -> _Prediction:
        key = (
            id(info),
            _signature(args),
            _signature(tuple(kwargs.items())) if kwargs else None,
            torch.get_default_dtype(),
        )
        if (known := self._predictions.get(key)) is None:
            if len(self._predictions) > _MOST_REMEMBERED:
                self._predictions.clear()
            known = self._predictions[key] = _predict(info, args, kwargs, inputs)
        return known


def _touches_no_elements(info: OpInfo) -> bool:
    is_layout_only = info.effect in (OpEffect.VIEW, OpEffect.RELAYOUT) and info.name not in _GROWS
    return is_layout_only or info.name in effects.FROM_OUTSIDE


def _common_device(inputs: Sequence[torch.Tensor]) -> torch.device:
    devices = {tensor.device for tensor in inputs}
    return _META if _META in devices else GPU if GPU in devices else HOST


def _replaced(value: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_replaced(item, kind, change) for item in value])
    return {key: _replaced(item, kind, change) for key, item in value.items()} if type(value) is dict else value


def _signature(value: Any) -> object:
    """All that the shapes and dtypes of the results can depend on."""
    if type(value) is int or value is None:
        return value
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride() if value.layout == torch.strided else value.layout, value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value), None if isinstance(value, torch.ScriptObject) else value


def _written(info: OpInfo, args: Sequence[Any], kwargs: Any) -> list[torch.Tensor]:
    if not info.writes:
        return []
    given = dict(zip(info.arguments, args, strict=False)) | kwargs
    return tensors_in([given.get(name) for name in info.writes])


def _computed(op: Op, args: Sequence[Any], kwargs: Any, device: torch.device) -> Any:
    """Run the CPU's kernel, on tensors that may be labelled as the GPU's."""
    originals: dict[int, torch.Tensor] = {}

    def on_host(tensor: torch.Tensor) -> torch.Tensor:
        originals[id(relabelled := tensors.relabelled(tensor, HOST))] = tensor
        return relabelled

    args, kwargs = _replaced((args, kwargs), torch.Tensor, on_host)
    result = op(*args, **kwargs)
    return _replaced(
        result,
        torch.Tensor,
        lambda out: originals[id(out)] if id(out) in originals else tensors.relabelled(out, device),
    )


def _without_known_masks(indices: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """The shape of `x[mask]` depends on the mask's values alone."""
    plain: list[torch.Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype == torch.bool and index.dim() and has_values(index):
            plain += tensors.relabelled(index, HOST).nonzero(as_tuple=True)
        else:
            plain.append(index)
    return plain


def _likely_truth(info: OpInfo, args: Sequence[Any], kwargs: Any) -> bool:
    """A made-up answer that lets a healthy run go on: the loss is finite, all is well, and nothing is NaN."""
    if not info.is_pointwise or info.writes:
        return info.name in ("all", "_is_all_true")

    def filled(tensor: torch.Tensor) -> torch.Tensor:
        if has_values(tensor):
            return tensor
        return torch.full(tensor.shape, tensors.stand_in_for(tensor), dtype=tensor.dtype)

    return bool(_computed(info.op, _replaced(args, torch.Tensor, filled), kwargs, HOST))


def _predict(info: OpInfo, args: Sequence[Any], kwargs: Any, inputs: list[torch.Tensor]) -> _Prediction:
    """Ask torch's own fake tensors, which know each operation's shapes, strides and dtypes."""
    mode, twins = torch_private.fake_tensor_mode(), list[torch.Tensor]()

    def twin(tensor: torch.Tensor) -> torch.Tensor:
        if info.name in _MAKE_CONTIGUOUS:
            twins.append(torch.empty(tensor.shape, dtype=tensor.dtype, device=HOST))
        elif tensor.layout == torch.strided:
            twins.append(torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=HOST))
        else:
            twins.append(mode.from_tensor(tensor))
        return twins[-1]

    # They log a traceback of their own before they raise.
    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with mode:
            args, kwargs = _replaced((args, kwargs), torch.Tensor, twin)
            kwargs |= {key: value for key, value in (("device", HOST), ("pin_memory", False)) if key in kwargs}
            result = info.op(*args, **kwargs)
    except torch_private.SHAPE_DEPENDS_ON_VALUES:
        raise NeedsValues(f"the shape that {info.name} gives depends on values, and fake tensors have none") from None
    except (*torch_private.NO_FAKE_KERNEL, NotImplementedError):
        raise NeedsValues(f"torch cannot tell what {info.name} gives without running it") from None
    finally:
        logging.disable(silenced)
    if any(tensor.layout != torch.strided for tensor in tensors_in(result)):
        raise NeedsValues(f"the size of the sparse tensor that {info.name} gives depends on values")
    places = {id(tensor): _Input(place) for place, tensor in enumerate(twins)}
    touched = {id(tensor): tensor for tensor in (*tensors_in(result), *_written(info, args, kwargs))}.values()
    return _Prediction(
        _replaced(result, torch.Tensor, lambda tensor: places.get(id(tensor)) or TensorSpec.of(tensor)),
        {place: TensorSpec.of(now) for place, now in enumerate(twins) if now.shape != inputs[place].shape},
        integer_bytes=sum(tensor.nbytes for tensor in touched if not tensor.is_floating_point()),
        float_bytes=sum(tensor.nbytes for tensor in touched if tensor.is_floating_point()),
    )
