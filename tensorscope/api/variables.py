"""Give names to what a caller hands over."""

from collections.abc import Mapping, Sequence
from itertools import count
from types import FrameType

import torch

# IPython keeps every earlier result under these, which would list each tensor several times.
_SHELL_NAMES = {"In", "Out", "exit", "quit", "get_ipython"}


def gather(tensors: Sequence[object], named: Mapping[str, object], caller: FrameType) -> dict[str, object]:
    """A positional argument takes the name that the caller has for it. With no argument, all the caller's variables."""
    scope = {**caller.f_globals, **caller.f_locals}
    theirs = {name: value for name, value in scope.items() if not name.startswith("_") and name not in _SHELL_NAMES}
    if not tensors and not named:
        newest = [name for name in reversed(caller.f_locals) if name in theirs]
        return _with_activation_first(theirs, newest)
    variables: dict[str, object] = {}
    for value in tensors:
        known = (name for name in (*caller.f_locals, *theirs) if name in theirs and theirs[name] is value)
        spare = (f"arg{n}" for n in count())
        name = next(name for names in (known, spare) for name in names if name not in variables and name not in named)
        variables[name] = value
    variables = _with_activation_first(variables | dict(named), [*variables, *named])
    return {name: dict(v) if isinstance(v, Mapping) and not isinstance(v, dict) else v for name, v in variables.items()}


def _with_activation_first(variables: dict[str, object], candidates: Sequence[str]) -> dict[str, object]:
    """The app opens on the first tensor. One that the program computed says more than a weight or a loss."""
    tensors = {name: value for name in candidates if isinstance(value := variables[name], torch.Tensor)}
    first = [name for name, tensor in tensors.items() if not isinstance(tensor, torch.nn.Parameter) and tensor.dim()]
    first.sort(key=lambda name: not tensors[name].is_floating_point())
    return {name: variables[name] for name in (*first[:1], *variables)}
