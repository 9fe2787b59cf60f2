"""The user's own names for tensors, nodes and memory."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from types import FrameType

import torch

from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.history import AutogradHistory
from tensorscope.engine.tensor.state.storage import StepStorages
from tensorscope.engine.tensor.state.unfold import is_optimizers_handle, unfold
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.tensor import LAST_RESULT

_MOST_LOCALS = 500
_LONGEST_TUPLE = 4


def tensors_of_frame(frame: FrameType) -> Iterator[tuple[str, torch.Tensor]]:
    """Its tensors, and those in short tuples, such as an LSTM's state."""
    for name, value in list(islice(frame.f_locals.items(), _MOST_LOCALS)):
        if isinstance(value, torch.Tensor) and name != LAST_RESULT:
            yield name, value
        elif type(value) is tuple and len(value) <= _LONGEST_TUPLE:
            yield from ((f"{name}[{n}]", item) for n, item in enumerate(value) if isinstance(item, torch.Tensor))


class TensorNames:
    """Made anew whenever the variables may have changed. Each method gives "" where there is no name."""

    def __init__(self, variables: Variables, storages: StepStorages, history: AutogradHistory) -> None:
        self.variables = variables
        self.storages = storages
        self.history = history
        self._local_names: dict[int, str] = {}

    def learn_from(self, frame: FrameType) -> None:
        """Name what the running step has made itself, and no variable shows yet."""
        for name, tensor in tensors_of_frame(frame):
            self.history.note_name(name, tensor)
            self._local_names.setdefault(id(tensor), name)
        for name, value in list(islice(frame.f_locals.items(), _MOST_LOCALS)):
            if issubclass(type(value), torch.nn.Module):
                for found in unfold(name, value):
                    self._local_names.setdefault(id(found.value), found.name)

    @cached_property
    def _by_identity(self) -> dict[int, Variable]:
        plainest_last = sorted(self.variables, key=lambda each: (not is_optimizers_handle(each.code), not each.nested))
        return {variable.identity: variable for variable in plainest_last}

    def variable(self, tensor: torch.Tensor) -> Variable | None:
        found = self._by_identity.get(id(tensor))
        # In the middle of a step, the `id` of a tensor that has gone may belong to another.
        return found if found and found.snapshot.storage in (None, *self.storages.within(tensor)) else None

    def of_tensor(self, tensor: torch.Tensor) -> str:
        return found.name if (found := self.variable(tensor)) else ""

    def of_node(self, node: nodes.Node) -> str:
        leaf = nodes.leaf_of(node)
        if leaf is None:
            return self.history.name_of(node)
        return self.of_tensor(leaf) or self._local_names.get(id(leaf), "")

    def of_memory(self, tensor: torch.Tensor) -> str:
        """A variable that is the tensor, or else one in the same storage."""
        sharing = (each for storage in self.storages.within(tensor)[:1] for each in self.holders(storage))
        same_size_first = sorted(sharing, key=lambda each: each.snapshot.bare_facts.shape != tuple(tensor.shape))
        return self.of_tensor(tensor) or next((each.name for each in same_size_first), "")

    def holders(self, storage: Storage) -> list[Variable]:
        group = self.variables.groups.get(getattr(storage, "base", storage), [])
        return sorted(group, key=lambda each: (is_optimizers_handle(each.code), each.nested))
