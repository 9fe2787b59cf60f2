"""Names for the prompt. Nothing is called, so completing has no side effect."""

import builtins
import inspect
import keyword
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import torch

from tensorscope.engine.tensor.state.unfold import members
from tensorscope.engine.tensor.state.variables import Variables

_INDEX = r"""\[(?:-?\d+|['"][^'"]*['"])\]"""
_ENDING = re.compile(rf"([)\]]\.)??((?:[^\W\d]\w*(?:{_INDEX})*\.)*)(\w*)$")
_PART = re.compile(r"""\[(-?\d+)\]|\[['"]([^'"]*)['"]\]|(\w+)""")


def complete(code: str, names: Mapping[str, Any]) -> tuple[str, ...]:
    found = _ENDING.search(code[-200:])
    assert found is not None
    after_call, path, start = found.groups()
    if after_call:
        words = dir(torch.Tensor)
    elif path:
        owner = _follow(path, names)
        words = [] if owner is None else [*([] if isinstance(owner, dict) else _inside(owner)), *dir(owner)]
    else:
        words = [*names, *dir(builtins), *keyword.kwlist] if start else []
    fitting = {word for word in words if word.startswith(start) and word.isidentifier()}
    return tuple(sorted(word for word in fitting if start.startswith("_") or not word.startswith("_")))


def _follow(path: str, names: Mapping[str, Any]) -> object:
    (_, _, first), *rest = _PART.findall(path)
    owner = names.get(first)
    for number, key, name in rest:
        if name:
            owner = ({} if isinstance(owner, dict) else _inside(owner)).get(
                name, inspect.getattr_static(owner, name, None)
            )
        elif not isinstance(owner, torch.Tensor | np.ndarray):
            inside = _inside(owner)
            owner = inside.get(str(len(inside) + int(number)) if number.startswith("-") else number or key)
    return owner


def _inside(owner: object) -> dict[str, object]:
    return {str(key): member for key, _, member in members(owner)}


def spelling_advice(code: str, variables: Variables) -> str:
    """For code that does not parse: a name in the list, such as h.0.weight, need not be Python."""
    for name in re.findall(r"[^\W\d][\w.]*\.\d[\w.]*", code[:2000]):
        variable = variables.get(name)
        spelled = variable.code if variable else re.sub(r"\.(\d+)", r"[\1]", name)
        if variables.under([name.partition(".")[0]]):
            return f"In code, {name} is {spelled}."
    return ""


def free_name(names: Mapping[str, Any]) -> str:
    short = next((name for name in "xyzwuv" if name not in names), None)
    return short or next(f"t{n}" for n in count(1) if f"t{n}" not in names)
