"""The objects that some code can reach, each with a summary of its state. Two walks tell what a step has changed.

The walk follows containers, attributes, closures and the globals that the user's functions name. It runs none of their
code and keeps none of their tensors alive. Where it cannot see, it says so, and a change has to be assumed.
"""

import datetime
import enum
import numbers
import pathlib
import re
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorscope.engine.arrays import Array, is_leaf
from tensorscope.engine.observe import torch_private
from tensorscope.engine.tensor.state import libraries
from tensorscope.engine.tensor.state.code_facts import CodeFacts, facts_of
from tensorscope.engine.tensor.state.libraries import Author

MOST_OBJECTS = 100_000
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_IMMUTABLE = (
    numbers.Number, str, bytes, range, slice, type(...), enum.Enum, pathlib.PurePath, re.Pattern, datetime.date,
    datetime.timedelta, np.generic, np.dtype, np.ufunc, torch.dtype, torch.device, torch.layout, torch.memory_format,
    torch.finfo, torch.iinfo, MemberDescriptorType, type(vars(type)["__dict__"]), type(str.join),
)  # fmt: skip
_SEQUENCES = (list, tuple, set, frozenset, deque)
_TRANSPARENT = {object, dict, OrderedDict, defaultdict, SimpleNamespace, torch.Size, *_SEQUENCES}
_HEAP_TYPE = 1 << 9
_PARTS: dict[type, Callable[[Any], Iterable[object]]] = {
    MethodType: lambda method: (method.__self__, method.__func__),
    partial: lambda call: (call.func, *call.args, *call.keywords.values()),
    property: lambda member: (member.fget, member.fset),
    staticmethod: lambda member: (member.__func__,),
    classmethod: lambda member: (member.__func__,),
    weakref.ref: lambda reference: (reference(),),
}


class State(NamedTuple):
    summary: object
    root: str
    """The variable that first led to the object."""
    in_module: bool
    """It was reached through a module, so it outlives the workspace's variables."""


class Reachable:
    def __init__(self, names: Mapping[str, Any], room: int = MOST_OBJECTS) -> None:
        """`names` are the workspace's variables. Add to the walk with `follow_code` and `follow`."""
        self.states: dict[object, State] = {}
        self.arrays: list[Array] = []
        """Clear this before running anything, since it keeps them alive."""
        self.stores: set[str] = set()
        """The variables that the code may bind."""
        self.sets_switch = False
        """It may set something for the whole process that `GlobalState` does not put back."""
        self.leaves_traces = False
        """It uses a module that may remember it."""
        self._is_blind = False
        self._writes_into = self._exposes_memory = False
        self._names = names
        self._room = room
        self._seen: set[object] = set()
        self._scalars: list[object] = []
        """Kept alive, so that no other value takes the `id` by which a summary knows one."""
        self._waiting: deque[tuple[object, bool]] = deque()
        self._root = ""

    @property
    def sees_everything(self) -> bool:
        return not self._is_blind

    @property
    def is_complete(self) -> bool:
        """Whether comparing `states` shows every change that the code can make, the values in tensors apart."""
        return not (self._is_blind or self.sets_switch or (self._writes_into and self._exposes_memory))

    def follow_code(self, code: CodeFacts) -> None:
        """A statement, which runs among the workspace's variables."""
        self._note_code(code, self._names)
        self._walk()
        for name in sorted(code.loads):
            self._root = name
            self._add_named(self._names.get(name), code, False)
            self._walk()

    def follow(self, variables: Mapping[str, object]) -> None:
        for name, value in variables.items():
            self._root = name
            self._waiting.append((value, False))
            self._walk()

    def changes_since(self, before: "Reachable") -> dict[object, State]:
        now = self.states
        return {key: was for key, was in before.states.items() if key in now and now[key].summary != was.summary}

    def _walk(self) -> None:
        with torch_private.unwatched():
            while self._waiting:
                value, in_module = self._waiting.popleft()
                if type(value) not in _SCALARS and id(value) not in self._seen:
                    self._seen.add(id(value))
                    self._visit(value, in_module)

    def _visit(self, value: Any, in_module: bool) -> None:
        kind = type(value)
        if kind in (dict, OrderedDict, list, tuple):
            self._note_contents(value, in_module)
        elif issubclass(kind, _IMMUTABLE):
            return
        elif issubclass(kind, torch.Tensor):
            self._visit_tensor(value, in_module)
        elif issubclass(kind, np.ndarray):
            self.arrays.append(value)
            self._exposes_memory = True
            self._is_blind |= value.dtype.hasobject
        elif issubclass(kind, ModuleType):
            if libraries.author_of(value.__name__) is Author.USER:
                self._note_members(value, {k: v for k, v in vars(value).items() if not k.startswith("__")}, True)
        elif issubclass(kind, type):
            if libraries.author_of(value.__module__) is Author.USER:
                members = {name: member for name, member in vars(value).items() if not name.startswith("_abc_")}
                self._note_members(value, members, in_module, value.__bases__)
        elif kind is FunctionType:
            self._visit_function(value, in_module)
        elif kind is BuiltinFunctionType:
            self._waiting.append((value.__self__, in_module))
        elif kind in _PARTS:
            self._waiting += ((part, in_module) for part in _PARTS[kind](value))
        elif kind.__module__ not in ("typing", "dataclasses", "numpy"):
            self._is_blind |= not all(map(_shows_its_state, kind.__mro__))
            self._note_contents(value, in_module)

    def _note_contents(self, value: Any, in_module: bool) -> None:
        """Its items, and the attributes that are stored in it."""
        kind = type(value)
        container: Any = next((base for base in (dict, *_SEQUENCES) if issubclass(kind, base)), None)
        if container and container.__len__(value) > self._room:
            self._is_blind = True
            self.states[id(value)] = State(container.__len__(value), self._root, in_module)
            return
        items = [*container.__iter__(value)] if container else []
        items += dict.values(value) if container is dict else ()
        if kind is container or kind is OrderedDict:
            self._note_members(value, {}, in_module, items)
        else:
            self._note_members(value, _stored_attributes(value), in_module, [*items, kind])

    def _note_members(
        self,
        owner: object,
        members: Mapping[str, object],
        in_module: bool,
        items: Iterable[object] = (),
        facts: object = None,
    ) -> None:
        parts = [*members.values(), *items]
        self._room -= len(parts) + 1
        self.states[id(owner)] = State((facts, tuple(members), tuple(map(id, parts))), self._root, in_module)
        self._is_blind |= self._room < 0
        for part in parts:
            if type(part) in _SCALARS:
                self._scalars.append(part)
            elif self._room >= 0:
                self._waiting.append((part, in_module))

    def _visit_tensor(self, tensor: torch.Tensor, in_module: bool) -> None:
        self.arrays.append(tensor)
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if not is_plain or tensor.is_nested or not torch_private.has_plain_storage(tensor):
            self._is_blind = True
            return
        storage = tensor.untyped_storage()
        # A new tensor can take a freed one's id, but not its storage's weak reference.
        facts = weakref.ref(storage), storage.nbytes(), tensor.shape, tensor.stride(), tensor.storage_offset()
        flags = tensor.data_ptr(), tensor.dtype, tensor.requires_grad, tensor.retains_grad, is_leaf(tensor)
        grad = tensor.grad if is_leaf(tensor) or tensor.retains_grad else None
        hooks = tensor._backward_hooks, getattr(tensor, "_post_accumulate_grad_hooks", None)
        self._note_members(tensor, vars(tensor), in_module, (grad, *hooks), (facts, flags))

    def _visit_function(self, function: FunctionType, in_module: bool) -> None:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is still empty.
                self._note_members(cell, {}, in_module, [cell.cell_contents])
        if libraries.author_of(function.__globals__.get("__name__")) is Author.USER:
            defaults = function.__defaults__, function.__kwdefaults__
            self._note_members(function, vars(function), in_module, defaults)
            code, scope = facts_of(function.__code__), function.__globals__
            self._note_code(code, scope)
            for name in code.loads:
                self._add_named(scope.get(name), code, scope is not self._names)

    def _note_code(self, code: CodeFacts, scope: Mapping[str, Any]) -> None:
        if scope is self._names:
            self.stores |= code.stores
        else:
            self._note_slots(scope, scope, code.stores)
        runs_unknown_code = bool(code.words & libraries.RUN_UNKNOWN_CODE) or "eval" in code.loads
        self.leaves_traces |= runs_unknown_code
        self._is_blind |= runs_unknown_code or bool(code.words & libraries.REACH_FURTHER)
        self._exposes_memory |= bool(code.words & libraries.EXPOSE_MEMORY)
        self._writes_into |= code.writes_into or bool(code.words & libraries.WRITE_TO_ARRAYS)
        for name in code.imports:
            self._note_module(name)
            if (module := sys.modules.get(name)) is not None:
                self._add_named(module, code, True)

    def _note_module(self, name: str) -> None:
        if libraries.keeps_state(name):
            self.leaves_traces = self._is_blind = True

    def _note_slots(self, owner: object, scope: Mapping[str, Any], names: Iterable[str]) -> None:
        """Names in a module or a library's class that the code may assign to."""
        for name in names:
            value = scope.get(name)
            self._scalars += [value] if type(value) in _SCALARS else []
            self.states[id(owner), name] = State(id(value), self._root, True)

    def _add_named(self, value: Any, code: CodeFacts, in_module: bool) -> None:
        """Something that the code names, and so may call. Of a library's module, only what it names is followed."""
        kind = type(value)
        is_module, is_class = issubclass(kind, ModuleType), issubclass(kind, type)
        if not (is_module or is_class or kind in (FunctionType, BuiltinFunctionType)):
            self._waiting.append((value, in_module))
            return
        module_name = value.__name__ if is_module else value.__module__ or "builtins"
        if libraries.author_of(module_name) is Author.USER:
            self._waiting.append((value, in_module))
            return
        self._note_module(module_name)
        if not (is_module or is_class):
            self.sets_switch |= libraries.is_lasting_setter(value.__name__)
            self._waiting.append((value, in_module))
        elif (id(value), id(code)) not in self._seen:
            self._seen.add((id(value), id(code)))
            self.sets_switch |= libraries.sets_lasting_switch(module_name, code.stored_attributes)
            members = vars(value)
            self._note_slots(value, members, code.stored_attributes)
            for name in code.words & members.keys() if is_module else ():
                member = members[name]
                if issubclass(type(member), ModuleType | type | FunctionType | list | dict):
                    self._add_named(member, code, True)
                elif type(member) is BuiltinFunctionType:
                    self.sets_switch |= libraries.is_lasting_setter(name)


def _shows_its_state(base: type) -> bool:
    """False for a class written in C, such as an iterator or a generator of random numbers."""
    is_native = not base.__flags__ & _HEAP_TYPE or isinstance(vars(base).get("__new__"), BuiltinFunctionType)
    return base in _TRANSPARENT or not is_native


def _stored_attributes(value: object) -> dict[str, object]:
    found = dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # The slot is empty.
                    found[name] = slot.__get__(value)
    return found
