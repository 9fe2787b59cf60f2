"""What a statement assigned, when that is short enough to print on its line. None of the user's code runs."""

import ast
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tensorscope.core.text.units import figures
from tensorscope.engine.tensor.run.statement import Statement
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot

_LONGEST = 40
_MOST_ITEMS = 12
_SHOWN_AS_THEY_ARE = (bool, type(None), complex, range, torch.dtype, torch.device)


def of_step(statement: Statement, names: Mapping[str, Any], result: TensorSnapshot | None) -> str:
    """Empty when the code already says it, as `n = 3` does."""
    if result is not None:
        raw = result.read(result.all_slots()) if result.bare_facts.shape == () and result.layout else None
        return "" if raw is None else _spelled(result.bare_facts.as_read(result.decode(raw)[0])) or ""
    targets = [part for target in statement.targets[:1] for part in getattr(target, "elts", [target])]
    if not all(isinstance(target, ast.Name) and target.id in names for target in targets):
        return ""
    words = [_spelled(names[target.id]) for target in targets]
    text = ", ".join(filter(None, words))
    is_written_out = statement.value is not None and all(
        isinstance(node, ast.Constant | ast.Tuple | ast.List | ast.Dict | ast.UnaryOp | ast.USub | ast.Load)
        for node in ast.walk(statement.value)
    )
    return text if all(words) and len(text) <= _LONGEST and not is_written_out else ""


def _spelled(value: object, depth: int = 0) -> str | None:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if type(value) is int and abs(value) < 10**15:
        return str(value) if depth else f"{value:,}"
    if type(value) is float or (type(value) is int and value.bit_length() < 1000):
        text = figures(value, 4) if math.isfinite(value) else str(value)
        return text.replace(",", "") if depth else text
    if type(value) in _SHOWN_AS_THEY_ARE or (type(value) is str and len(value) <= _LONGEST):
        return repr(value) if type(value) is not range or abs(value.start) + abs(value.stop) < 10**15 else None
    if (
        isinstance(value, tuple | list)
        and type(value) in (tuple, list, torch.Size)
        and len(value) <= _MOST_ITEMS
        and depth < 2
    ):
        items = [_spelled(item, depth + 1) for item in value]
        if all(items):
            inside = ", ".join(filter(None, items))
            return f"[{inside}]" if type(value) is list else f"({inside}{',' * (len(items) == 1)})"
    return None
