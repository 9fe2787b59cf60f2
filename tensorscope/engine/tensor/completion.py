"""Names for the prompt. Nothing is called, so completing has no side effect."""

import builtins
import inspect
import keyword
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

import torch

from tensorscope.engine.tensor.unfold import members


def complete(code: str, names: Mapping[str, Any]) -> tuple[str, ...]:
    found = re.search(r"([)\]]\.)?((?:[^\W\d]\w*\.)*)(\w*)$", code[-200:])
    assert found is not None
    after_call, path, start = found.groups()
    if after_call:
        words = dir(torch.Tensor)
    elif path:
        first, *rest = path.split(".")[:-1]
        owner = names.get(first)
        for name in rest:
            owner = _inside(owner).get(name, inspect.getattr_static(owner, name, None))
        words = [] if owner is None else [*_inside(owner), *dir(owner)]
    else:
        words = [*names, *dir(builtins), *keyword.kwlist] if start else []
    fitting = {word for word in words if word.startswith(start) and word.isidentifier()}
    return tuple(sorted(word for word in fitting if start.startswith("_") or not word.startswith("_")))


def _inside(owner: object) -> dict[str, object]:
    return {} if isinstance(owner, dict) else {str(key): member for key, _, member in members(owner)}


def free_name(names: Mapping[str, Any]) -> str:
    short = next((name for name in "xyzwuv" if name not in names), None)
    return short or next(f"t{n}" for n in count(1) if f"t{n}" not in names)
