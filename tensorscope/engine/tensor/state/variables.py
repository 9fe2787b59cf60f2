"""An index of the tensors that have names, grouped by the memory that they lie in."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from tensorscope.engine.arrays import Array, is_leaf
from tensorscope.engine.observe import torch_private
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import StepStorage, StepStorages
from tensorscope.engine.tensor.state.unfold import unfold
from tensorscope.protocol.tensor import LAST_RESULT


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    root: str
    code: str
    nested: bool
    identity: int
    state: object
    snapshot: TensorSnapshot

    @property
    def base(self) -> StepStorage | None:
        return self.snapshot.storage and self.snapshot.storage.base


def _state(value: Array) -> object:
    """Equal while nothing that we show of a tensor has changed, and far cheaper than examining it."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor):
        return object()
    if (
        value.layout != torch.strided
        or value.is_nested
        or not torch_private.has_plain_storage(value)
        or not is_leaf(value)
    ):
        return object()
    storage, layout = value.untyped_storage(), (value.shape, value.stride(), value.storage_offset())
    return id(value), id(storage), storage.nbytes(), layout, value.dtype, value.requires_grad


class Variables:
    """Holds no tensor, so that `del` frees memory as it would anywhere else."""

    def __init__(self, names: dict[str, Any], storages: StepStorages) -> None:
        self._names = names
        self._storages = storages
        self._by_root: dict[str, list[Variable]] = {}
        self._by_name: dict[str, Variable] = {}
        self._groups: dict[object, list[Variable]] | None = None

    def __iter__(self) -> Iterator[Variable]:
        """Every variable but the last result."""
        return (variable for variable in self._by_name.values() if variable.root != LAST_RESULT)

    def get(self, name: str) -> Variable | None:
        return self._by_name.get(name)

    def under(self, roots: Iterable[str]) -> list[Variable]:
        return [variable for root in roots for variable in self._by_root.get(root, ())]

    def value(self, name: str) -> Array | None:
        variable = self.get(name)
        found = unfold(variable.root, self._names.get(variable.root)) if variable else ()
        return next((each.value for each in found if each.name == name), None)

    def values_under(self, root: str) -> dict[str, Array]:
        return {found.name: found.value for found in unfold(root, self._names.get(root))}

    def values(self) -> dict[str, Array]:
        roots = (root for root in self._by_root if root != LAST_RESULT)
        return {found.name: found.value for root in roots for found in unfold(root, self._names.get(root))}

    def refresh(self, look: Callable[[Array], TensorSnapshot], roots: Iterable[str] | None = None) -> None:
        """Read some names again, or all. A tensor that has not moved keeps its axis names and culprits."""
        fresh: list[Variable] = []
        for root in list(self._by_root | self._names if roots is None else roots):
            found = () if root.startswith("__") else unfold(root, self._names.get(root))
            variables = []
            for name, code, value, nested in found:
                old, state = self._by_name.get(name), _state(value)
                if old and old.state == state and old.snapshot.storage and old.snapshot.storage.owner() is not None:
                    variables.append(old)
                    continue
                snapshot = look(value)
                if old and old.identity == id(value) and old.snapshot.place == snapshot.place:
                    snapshot = replace(snapshot, axes=old.snapshot.axes, stride_causes=old.snapshot.stride_causes)
                variables.append(Variable(name, root, code, nested, id(value), state, snapshot))
            self.put(root, variables[:1] if root == LAST_RESULT else variables)
            fresh += variables
        for variable in fresh:
            if variable.snapshot.storage:
                self._storages.label(variable.snapshot.storage)
        self._storages.find_bases()

    def put(self, root: str, variables: list[Variable]) -> None:
        if not variables and root not in self._by_root:
            return
        kept = {variable.name for variable in variables}
        for old in self._by_root.pop(root, ()):
            if old.name not in kept:
                self._by_name.pop(old.name, None)
        if variables:
            self._by_root[root] = variables
        self._by_name.update((variable.name, variable) for variable in variables)
        self._groups = None

    def name_axes(self, name: str, axes: tuple[str, ...]) -> None:
        if axes and (old := self.get(name)):
            named = replace(old, snapshot=replace(old.snapshot, axes=axes))
            self.put(old.root, [named if each is old else each for each in self._by_root[old.root]])

    @property
    def groups(self) -> dict[object, list[Variable]]:
        """Keyed by home; a tensor without strided memory stands alone."""
        if self._groups is None:
            self._groups = {}
            for variable in self:
                self._groups.setdefault(variable.base or variable, []).append(variable)
        return self._groups

    def sharing(self, snapshot: TensorSnapshot, but: str | None = None) -> list[Variable]:
        group = self.groups.get(snapshot.storage.base, []) if snapshot.storage else []
        return [variable for variable in group if variable.name != but]
