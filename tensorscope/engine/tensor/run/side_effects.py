"""What a step changed besides the values in tensors, which decides how it can be undone."""

import weakref
from collections.abc import Callable, Collection, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from tensorscope.engine.arrays import Array, is_leaf
from tensorscope.engine.tensor.state.code_facts import CodeFacts
from tensorscope.engine.tensor.state.global_state import GlobalState
from tensorscope.engine.tensor.state.reachable import Reachable, State
from tensorscope.engine.tensor.state.storage import SMALL

_UNBOUND, _GONE = object(), object()
_MOST_HELD_OBJECTS = 1000
_Held = Callable[[], object]


class SideEffects:
    """Make one before the step runs, and call `compare` after it."""

    def __init__(self, code: CodeFacts, names: dict[str, Any], lent: Mapping[str, object]) -> None:
        """`lent` are the variables of the program that called `explore()`."""
        self._code = code
        self._names = names
        self._lent = {name: lent[name] for name in sorted(code.loads & lent.keys())}
        self._global_state: GlobalState | None = GlobalState()
        self._before = Reachable(names)
        self._before.follow_code(code)
        self._held = {name: _hold(names, name, is_deleted=bool(code.deletes)) for name in self._before.stores}
        self._reaches_arrays = bool(self._before.arrays)
        self.is_known = self._before.is_complete
        """False when the step may change things that are not listed here."""
        self.may_bind = sorted(self._before.stores)
        self.rebound: list[str] = []
        self.changed: dict[object, State] = {}
        self.sets_switch = self.leaves_traces = False

    def take_arrays(self) -> list[Array]:
        """Those that the step can reach. Call it before the step, so that they are not kept alive."""
        arrays, self._before.arrays = self._before.arrays, []
        return arrays

    def compare(self) -> None:
        old = {name: held() for name, held in self._held.items()}
        self.rebound = sorted(name for name, value in old.items() if self._names.get(name, _UNBOUND) is not value)
        after = Reachable(self._names)
        after.follow_code(self._code)
        # An object may have been changed, and then have lost its name.
        after.follow({name: old[name] for name in self.rebound if name in self._code.loads and not _is_mark(old[name])})
        after.follow(self._lent)
        self.changed = after.changes_since(self._before)
        self.is_known &= not any(old[name] is _GONE and name in self._code.loads for name in self.rebound)
        self.sets_switch = self._before.sets_switch or after.sets_switch
        self.leaves_traces = self._before.leaves_traces or self.sets_switch
        self.leaves_traces |= any(state.in_module for state in self.changed.values())
        self._reaches_arrays |= bool(after.arrays)
        self._held = {name: self._held[name] for name in self.rebound}
        self._before, self._lent = Reachable(self._names), {}
        if self._global_state == GlobalState():
            self._global_state = None

    @property
    def may_have_moved_tensors(self) -> bool:
        """Whether a variable that the step did not bind may now hold other tensors."""
        return not self.is_known or (bool(self.changed) and self._reaches_arrays)

    @property
    def only_rebound(self) -> bool:
        """Whether `put_back` would undo it all."""
        restorable = self._global_state is None or self._global_state.knows_every_generator
        return self.is_known and restorable and not (self.changed or self.sets_switch)

    @property
    def changed_global_state(self) -> bool:
        return self._global_state is not None

    def callers_variables(self, live: Mapping[str, object]) -> list[str]:
        """Those of the calling program's variables and modules in which something has changed."""
        if not self.changed:
            return []
        theirs = Reachable({})
        theirs.follow({name: live[name] for name in sorted(live, key=lambda name: name not in self._code.loads)})
        states = (theirs.states.get(key) or (state if state.in_module else None) for key, state in self.changed.items())
        return list(dict.fromkeys(state.root for state in states if state))

    def put_back(self) -> bool:
        """False, and nothing is done, when a value that a name had has since been freed."""
        old = {name: held() for name, held in self._held.items()}
        if any(value is _GONE for value in old.values()):
            return False
        for name, value in old.items():
            if value is _UNBOUND:
                self._names.pop(name, None)
            else:
                self._names[name] = value
        if self._global_state:
            self._global_state.restore()
        return True


def _is_mark(value: object) -> bool:
    return value is _GONE or value is _UNBOUND


def _hold(names: Mapping[str, Any], name: str, is_deleted: bool) -> _Held:
    """Gives the name's present value later, or `_GONE`. Undo must not keep memory alive that Python would free."""
    value = names.get(name, _UNBOUND)
    if value is _UNBOUND or _is_light(value, may_have_arrays=not is_deleted):
        return lambda: value
    # torch.utils.swap_tensors, which Module.to may use, refuses a parameter that has a weak reference.
    if not type(value).__weakrefoffset__ or issubclass(type(value), torch.nn.Parameter):
        return lambda: _GONE
    reference = weakref.ref(value)
    return lambda: _GONE if (alive := reference()) is None else alive


def _is_light(value: object, may_have_arrays: bool) -> bool:
    if issubclass(type(value), ModuleType | type | BuiltinFunctionType) or (
        type(value) is FunctionType and not value.__closure__
    ):
        return True
    found = Reachable({}, _MOST_HELD_OBJECTS)
    found.follow({"": value})
    return found.sees_everything and (not found.arrays or (may_have_arrays and _are_small(found.arrays)))


def _are_small(arrays: Collection[Array]) -> bool:
    nbytes = 0
    for array in arrays:
        if isinstance(array, np.ndarray):
            if not isinstance(owner := array if array.base is None else array.base, np.ndarray):
                return False
            nbytes += owner.nbytes
        elif array.device.type != "cpu" or not is_leaf(array):
            return False
        else:
            nbytes += array.untyped_storage().nbytes()
    return nbytes <= SMALL
