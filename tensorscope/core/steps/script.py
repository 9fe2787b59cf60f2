"""Saved steps: a plain Python script that runs by itself, and reopens as the same steps."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tensorscope.core.errors import InputError
from tensorscope.core.steps import statements
from tensorscope.core.steps.annotations import annotation_fields, names_axes

FORMAT = 1
SEED = 0
PRELUDE = """\
import einops
import numpy as np
import torch
import torch.nn.functional as F
from einops import einsum, rearrange, reduce, repeat
from torch import nn
"""
_MOST_REMEMBERED = 10_000
_TITLE = "# tensorscope steps, format "
_START = "# --- steps ---\n"
_HEADER = f"""\
{_TITLE}{FORMAT}
import random

{PRELUDE}
random.seed({SEED})
np.random.seed({SEED})
torch.manual_seed({SEED})

{_START}"""
_FUTURE = "from __future__ import annotations"
_FUTURE_FOR_AXES = f"{_FUTURE}  # so that axis names need no jaxtyping\n"
_OPENER = '__import__("tensorscope").load'
_ARGUMENTS = '__import__("sys").argv[1:] = '
_TRY = "try:  # this step may fail\n"
_EXCEPT = '\nexcept Exception as _error:\n    print(f"{type(_error).__name__}: {_error}")'
_NOT_RUN = "_not_run = "
_KEEP = "_ = (  # kept for a later step\n"
_COMMENT = re.compile("#.*")


@dataclass(frozen=True)
class ScriptEntry:
    code: str
    outcome: Literal["ran", "failed", "not run"] = "ran"
    gives_last_result: bool = False
    """It is an expression whose tensor the prompt keeps as `_`."""


def opening(path: str, raw_dtype: str | None) -> str:
    """The statement that opens a tensor file, so that it replays and saves like any other."""
    return f"globals().update({_OPENER}({path!r}{f', {raw_dtype!r}' if raw_dtype else ''}, as_variables=True))"


def giving(arguments: Sequence[str]) -> str:
    """The statement that gives a script its arguments, so that it too replays and saves."""
    return _ARGUMENTS + repr(list(arguments))


def gives_arguments(code: str) -> bool:
    return code.startswith(_ARGUMENTS)


def loses_comments(old_text: str, new_text: str) -> bool:
    """Whether saving over a script would drop something that no step holds. It may, if we did not write that script."""
    kept = {*_COMMENT.findall(new_text + _FUTURE_FOR_AXES + _TRY + _KEEP)}
    return not old_text.startswith(_TITLE) or not kept.issuperset(_COMMENT.findall(old_text))


def opened_path(code: str) -> str | None:
    """The file that a statement from `opening` opens."""
    tree = statements.parse(code) if code.startswith(f"globals().update({_OPENER}(") else None
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)] if tree else []
    return str(texts[0]) if texts else None


def dump(entries: Sequence[ScriptEntry]) -> str:
    uses_last_result = any(re.search(r"\b_\b", entry.code) for entry in entries)
    title, _, imports = _HEADER.partition("\n")
    is_typed = any(entry.code == _FUTURE for entry in entries)
    needs_future = is_typed or any(_names_axes(entry.code) for entry in entries)
    header = f"{title}\n{_FUTURE_FOR_AXES if needs_future else ''}{imports}"
    return header + "".join(_written(entry, uses_last_result) + "\n" for entry in entries)


def _annotations_in(entries: Sequence[ScriptEntry]) -> list[ast.expr]:
    trees = filter(None, (statements.parse(entry.code) for entry in entries))
    return [getattr(node, field) for tree in trees for node, field in annotation_fields(tree)]


# The steps are written again each time that one is typed, and parsing a long script's would take a while.
@lru_cache(maxsize=_MOST_REMEMBERED)
def _names_axes(code: str) -> bool:
    return any(map(names_axes, _annotations_in([ScriptEntry(code)])))


@lru_cache(maxsize=_MOST_REMEMBERED)
def _written(entry: ScriptEntry, uses_last_result: bool) -> str:
    tree = statements.parse(entry.code)
    if entry.outcome == "not run" or not tree or entry.code.startswith("from __future__"):
        return _NOT_RUN + repr(entry.code)
    # The app does without jaxtyping, and so must the script.
    if entry.outcome == "failed" or re.match(r"(from|import) jaxtyping\b", entry.code):
        return _TRY + "\n".join("    " + line for line in entry.code.split("\n")) + _EXCEPT
    return f"{_KEEP}{entry.code}\n)" if entry.gives_last_result and uses_last_result else entry.code


def load(text: str, source: str) -> list[ScriptEntry]:
    """The steps of a saved script, or the statements of any other."""
    if text.startswith(_TITLE):
        title, _, _ = text.partition("\n")
        version = title.removeprefix(_TITLE).strip()
        if version != str(FORMAT):
            raise InputError(f"{source} has steps in format {version}; this tensorscope reads format {FORMAT}")
        header, mark, body = text.partition(_START)
        # Lines that were added to the header by hand still have to run.
        ours = {_FUTURE, *statements.split(_HEADER)}
        added = [ScriptEntry(code) for code in statements.split(header) if code not in ours]
        if mark:
            entries = added + [_read(code) for code in statements.split(body)]
            # The first release kept every annotation as text, and its steps may rely on that.
            if f"\n{_FUTURE}\n" in header and not all(map(names_axes, _annotations_in(entries))):
                entries.insert(0, ScriptEntry(_FUTURE))
            return entries
    return [ScriptEntry(code) for code in statements.split(text)]


def _read(code: str) -> ScriptEntry:
    if code.startswith(_TRY) and code.endswith(_EXCEPT):
        return ScriptEntry("\n".join(line.removeprefix("    ") for line in code[len(_TRY) : -len(_EXCEPT)].split("\n")))
    if code.startswith(_KEEP) and code.endswith("\n)"):
        return ScriptEntry(code[len(_KEEP) : -2])
    match (tree := code.startswith(_NOT_RUN) and statements.parse(code)) and tree.body:
        case [ast.Assign(value=ast.Constant(value=str(original)))]:
            return ScriptEntry(original, "ran" if original == _FUTURE else "not run")
    return ScriptEntry(code)
