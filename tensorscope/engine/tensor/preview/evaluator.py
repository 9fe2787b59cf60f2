"""Evaluate an expression only if that is sure to be quick and to change nothing.

Meta and fake tensors cannot do this job: they accept invalid code, and reword the errors.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import einops
import numpy as np
import torch

from tensorscope.engine.tensor.run.statement import Statement, called_name
from tensorscope.engine.tensor.state.unfold import Branch, members

MOST_ELEMENTS = 1 << 22
MOST_RESULTS = 128
_TORCH = set(
    """abs add all amax amin any arange argmax argmin as_strided bfloat16 bmm bool broadcast_to cat chunk clamp clone
    concat conj contiguous cos cpu cumsum detach diag diagonal dim div dot double einsum element_size empty empty_like
    eq exp expand expand_as eye flatten flip float full full_like gather gelu half index_select int is_contiguous item
    linear linspace log log_softmax long masked_fill matmul max mean min mm moveaxis movedim mul narrow neg norm numel
    ones ones_like outer permute pow rand rand_like randint randn randn_like randperm ravel relu repeat reshape
    reshape_as roll rsqrt select sigmoid silu sin size softmax split sqrt square squeeze stack std storage_offset
    stride sub sum swapaxes t tanh tensor tile to transpose tril triu type_as unbind unflatten unfold unsqueeze var
    view view_as view_as_complex view_as_real where zeros zeros_like""".split()  # noqa: SIM905
)
# NumPy has no dispatcher to watch, so only what cannot grow or write is listed.
_NUMPY = set(
    """array asarray ascontiguousarray asfortranarray astype broadcast_to concatenate copy diagonal expand_dims flatten
    flip moveaxis ravel reshape roll squeeze stack swapaxes transpose view""".split()  # noqa: SIM905
)
_NUMPY_FACTORIES = {"arange", "ones", "zeros"}
_PROPERTIES = set(
    """H T data device dtype grad imag is_leaf itemsize mH mT nbytes ndim real requires_grad shape size
    strides""".split()  # noqa: SIM905
)
_FUNCTIONS: tuple[object, ...] = (einops.rearrange, einops.reduce, einops.repeat, einops.einsum, einops.pack, len)
_CALLS = _TORCH | _NUMPY | {"rearrange", "reduce", "len"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_NODES = (
    ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Starred, ast.UnaryOp,
    ast.BinOp, ast.Compare, ast.Call, ast.keyword, ast.Load, *_OPERATORS,
)  # fmt: skip
_SCALARS = (bool, int, float, complex, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format)
_MODULES = (torch, torch.nn.functional, np, einops)


class NotPure(Exception):
    """The expression has to wait for Enter."""


class TooLarge(NotPure):
    pass


def looks_pure(statement: Statement) -> bool:
    """By its text alone: an expression of listed calls, at most assigned to names."""
    if statement.value is None or len(statement.tree.body) > 1 or statement.written_into():
        return False
    return all(
        isinstance(node, _NODES)
        and (not isinstance(node, ast.Call) or called_name(node) in _CALLS)
        and (not isinstance(node, ast.keyword) or node.arg not in (None, "out", "inplace"))
        for node in ast.walk(statement.value)
    )


def is_pure(statement: Statement, names: Mapping[str, Any]) -> bool:
    """The same, with its names looked up: `norm(x)` may be anything."""
    if statement.value is None or not looks_pure(statement):
        return False
    nodes = list(ast.walk(statement.value))
    used = [names.get(node.id) for node in nodes if isinstance(node, ast.Name)]
    # NumPy takes `out` by position too, and no dispatcher sees that write.
    if any(value is np or isinstance(value, np.ndarray) for value in used) and any(map(_may_give_out, nodes)):
        return False
    harmless = (torch.Tensor, np.ndarray, Branch, *_SCALARS)
    return not any(isinstance(node, ast.Attribute) and node.attr == "random" for node in nodes) and all(
        isinstance(value, harmless) or any(value is known for known in (*_MODULES, *_FUNCTIONS)) for value in used
    )


def _may_give_out(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or len(node.args) < 2:
        return False
    return len(node.args) > 2 if called_name(node) in ("concatenate", "stack") else called_name(node) not in _NUMPY


class Evaluator:
    """Walks the tree itself, and so checks every value on the way. Run it under `SmallAndReadOnly`."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._names or name == "len":
                return self._names.get(name, len)
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._spread(items))
            case ast.Slice(lower, upper, step):
                return slice(*_data(*map(self.evaluate, (lower, upper, step))))
            case ast.Attribute(owner, name):
                return _attribute(self.evaluate(owner), name)
            case ast.Subscript(owner, index):
                return _item(self.evaluate(owner), self.evaluate(index))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _operate(sign, self.evaluate(operand))
            case ast.BinOp(left, infix, right) | ast.Compare(left, [infix], [right]) if type(infix) in _OPERATORS:
                return _operate(infix, self.evaluate(left), self.evaluate(right))
            case ast.Call():
                return self._call(node)
        raise NotPure

    def _spread(self, items: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for item in items:
            value = self.evaluate(item.value) if isinstance(item, ast.Starred) else [self.evaluate(item)]
            if type(value) not in (list, tuple, torch.Size):
                raise NotPure
            values += value
        return values

    def _call(self, node: ast.Call) -> Any:
        name = called_name(node)
        owner = self.evaluate(node.func.value) if isinstance(node.func, ast.Attribute) else None
        args = self._spread(node.args)
        kwargs = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        if owner is np or isinstance(owner, np.ndarray):
            function = getattr(owner, name) if name in _NUMPY | _NUMPY_FACTORIES and len(args) <= 32 else None
            _check_numpy_call(name, owner, args, kwargs)
        elif owner is torch or owner is torch.nn.functional or _is_tensor(owner):
            function = getattr(owner, name, None) if name in _TORCH else None
        else:
            function = getattr(einops, name, None) if owner is einops else self.evaluate(node.func)
            function = function if any(function is known for known in _FUNCTIONS) else None
        leaves = _leaves([owner if _is_tensor(owner) else None, *args, *kwargs.values()])
        # NumPy would run einops unwatched, and `repeat` and `einsum` can grow.
        grows = name in ("repeat", "einsum") or any(leaf.size > MOST_ELEMENTS for leaf in leaves if _is_array(leaf))
        if function is None or {"out", "inplace", "None"} & set(kwargs) or (grows and any(map(_is_array, leaves))):
            raise NotPure
        return function(*args, **kwargs)


def _is_tensor(value: object) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    assert isinstance(value, torch.Tensor)
    return value.layout == torch.strided and not value.is_nested and not _is_freed(value)


def _is_freed(tensor: torch.Tensor) -> bool:
    last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.numel() > 0 and (last + 1) * tensor.itemsize > tensor.untyped_storage().nbytes()


def _is_array(value: object) -> bool:
    return type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject  # type: ignore[attr-defined]


def _leaves(values: Iterable[Any], depth: int = 0) -> list[Any]:
    """Flatten plain data, and refuse anything that could run code of its own."""
    leaves: list[Any] = []
    for value in values:
        if type(value) in (list, tuple, torch.Size) and depth < 8 and len(value) + len(leaves) < 10_000:
            leaves += _leaves(value, depth + 1)
        elif type(value) is slice:
            leaves += _leaves([value.start, value.stop, value.step], depth + 1)
        elif type(value) in _SCALARS or _is_tensor(value) or _is_array(value) or _is_numpy_constant(value):
            leaves.append(value)
        else:
            raise NotPure
    # NumPy reads a tensor through .numpy(), which makes its storage unresizable.
    if any(map(_is_array, leaves)) and any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        raise NotPure
    return leaves


def _is_numpy_constant(value: object) -> bool:
    return isinstance(value, np.dtype | np.number) or (
        isinstance(value, type) and issubclass(value, np.number | np.bool_)
    )


def _data(*values: Any) -> tuple[Any, ...]:
    _leaves(values)
    return values


def _is_wide_dtype(value: object) -> bool:
    """Such as "U9999", whose every element takes 40 kB."""
    return isinstance(value, str) and (len(value) > 8 or re.search(r"\d{3}", value) is not None)


def _check_numpy_call(name: str, owner: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    leaves = _leaves([None if owner is np else owner, *args, *kwargs.values()])
    takes_out = name in ("concatenate", "stack") and len(args) > 2
    if takes_out or any(isinstance(leaf, torch.Tensor) or _is_wide_dtype(leaf) for leaf in leaves):
        raise NotPure
    # These two take an array as a list of its rows.
    if name in ("concatenate", "stack") and args and _is_array(args[0]) and args[0].shape[:1] > (MOST_RESULTS,):
        raise TooLarge
    numbers = [abs(float(leaf)) for leaf in leaves if isinstance(leaf, int | float | np.number) and leaf]
    asked = math.prod(max(n, 1 / n) for n in numbers) if name in _NUMPY_FACTORIES else 0
    if asked + sum(leaf.size for leaf in leaves if _is_array(leaf)) > MOST_ELEMENTS:
        raise TooLarge


def _attribute(owner: Any, name: str) -> Any:
    if (_is_tensor(owner) or _is_array(owner)) and name in _PROPERTIES and hasattr(type(owner), name):
        return getattr(owner, name)
    if isinstance(owner, ModuleType):
        if any(owner is module for module in _MODULES) and name in vars(owner):
            return vars(owner)[name]
    elif not isinstance(owner, torch.Tensor | dict | list | tuple):
        for key, _, member in members(owner):
            if key == name:
                return member
    raise NotPure


def _item(owner: Any, index: Any) -> Any:
    if isinstance(owner, torch.nn.Sequential | torch.nn.ModuleList) and type(index) is int:
        return _attribute(owner, str(index))
    if type(owner) in (dict, Branch, list, tuple) and type(index) in (int, str):
        return owner[index]
    arrays = [leaf.size for leaf in _leaves([owner, index]) if _is_array(leaf)]
    gathers = any(isinstance(part, list | np.ndarray) for part in (index if type(index) is tuple else [index]))
    if gathers and math.prod(arrays) > MOST_ELEMENTS:
        raise TooLarge
    return owner[index]


def _operate(symbol: ast.AST, *operands: Any) -> Any:
    _leaves(operands)
    if not any(map(_is_tensor, operands)):
        sizes = [operand.size for operand in operands if _is_array(operand)]
        if any(isinstance(operand, str | list | tuple) for operand in operands) and not isinstance(symbol, ast.Add):
            raise NotPure
        if math.prod(sizes) > MOST_ELEMENTS:
            raise TooLarge
        if not sizes and isinstance(symbol, ast.Pow) and (abs(operands[0]) > 1e30 or abs(operands[1]) > 1000):
            raise TooLarge
    return _OPERATORS[type(symbol)](*operands)
