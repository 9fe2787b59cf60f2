"""One statement: what its text says, and running it."""

import __future__

import ast
import linecache
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorscope.core.errors import InputError
from tensorscope.core.layout.axes import Axes, annotated_dims, result_dims
from tensorscope.core.steps.annotations import axes_spec
from tensorscope.core.steps.script import gives_arguments, opened_path
from tensorscope.core.steps.statements import UNPARSABLE
from tensorscope.core.text.files import read_source
from tensorscope.engine.tensor.run.annotations import quote_undefined_axes, stand_ins_for_import
from tensorscope.engine.tensor.state.code_facts import CodeFacts, facts_of
from tensorscope.engine.user_code import STEP_FILE, is_users_file
from tensorscope.protocol.tensor import LAST_RESULT, StepError, TensorFacts

_EINOPS = {"rearrange", "reduce", "repeat", "einsum"}


def called_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _gives_ufunc_out(node: ast.AST) -> bool:
    """As `np.add(a, 1, a)` does."""
    if not isinstance(node, ast.Call):
        return False
    function = vars(np).get(called_name(node))
    return isinstance(function, np.ufunc) and len(node.args) > function.nin


class Statement:
    def __init__(self, code: str, filename: str) -> None:
        """Raises what `ast.parse` raises."""
        self.code = code
        self.filename = filename
        self.tree = ast.parse(code, filename)
        self.node = self.tree.body[-1] if self.tree.body else ast.Pass()
        self.nodes = list(ast.walk(self.tree))
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        names.sort(key=lambda name: (name.lineno, name.col_offset))
        self.mentions = list(dict.fromkeys(name.id for name in names))
        self.binds = list(dict.fromkeys(name.id for name in names if not isinstance(name.ctx, ast.Load)))

    @property
    def value(self) -> ast.expr | None:
        return self.node.value if isinstance(self.node, ast.Expr | ast.Assign | ast.AnnAssign) else None

    @property
    def targets(self) -> list[ast.expr]:
        if isinstance(self.node, ast.AugAssign | ast.AnnAssign):
            return [self.node.target]
        return self.node.targets if isinstance(self.node, ast.Assign) else []

    @property
    def only_binds(self) -> bool:
        """An assignment to names, rather than into something."""
        return isinstance(self.node, ast.Assign | ast.AnnAssign) and not self.written_into()

    def written_into(self) -> list[ast.expr]:
        """`x[0]` for the statement `x[0][1] = 2`."""
        parts = (part for target in self.targets for part in getattr(target, "elts", [target]))
        return [part.value for part in parts if isinstance(part, ast.Subscript | ast.Attribute)]

    @property
    def is_ours(self) -> bool:
        """One that we wrote, to open a file or to give a script its arguments."""
        return bool(opened_path(self.code)) or gives_arguments(self.code)

    def code_facts(self) -> CodeFacts:
        """Of the part that runs: not of a function's body, when the statement only defines the function."""
        try:
            with warnings.catch_warnings(action="ignore"):
                code = compile(self.tree, self.filename, "exec", dont_inherit=True)
        except UNPARSABLE:
            return CodeFacts()  # Running it reports the error.
        only_defines = isinstance(self.node, ast.FunctionDef | ast.ClassDef) and not self.node.decorator_list
        facts = facts_of(code, int(isinstance(self.node, ast.ClassDef))) if only_defines else facts_of(code)
        facts = replace(facts, writes_into=facts.writes_into or any(map(_gives_ufunc_out, ast.walk(self.tree))))
        may_change_last_result = isinstance(self.node, ast.Expr | ast.Delete)
        return replace(facts, stores=facts.stores | {LAST_RESULT}) if may_change_last_result else facts

    def execute(self, names: dict[str, Any]) -> object:
        """The value, when the statement is an expression."""
        linecache.cache[self.filename] = (len(self.code), None, self.code.splitlines(keepends=True), self.filename)
        if stand_ins := stand_ins_for_import(self.node):
            names.update(stand_ins)
            return None
        # As in a file, `from __future__ import annotations` holds for all that follows it.
        flags = __future__.annotations.compiler_flag if names.get("annotations") is __future__.annotations else 0
        if isinstance(self.node, ast.Expr) and len(self.tree.body) == 1:
            return eval(
                compile(ast.Expression(self.node.value), self.filename, "eval", flags, dont_inherit=True), names
            )
        tree = ast.parse(self.code, self.filename)
        quote_undefined_axes(tree, names)
        exec(compile(tree, self.filename, "exec", flags, dont_inherit=True), names)
        return None

    def annotated_axes(self, rank: int) -> Axes:
        spec = axes_spec(self.node.annotation) if isinstance(self.node, ast.AnnAssign) else None
        return () if spec is None else annotated_dims(spec, rank)

    def pattern_axes(self, rank: int, operands: Mapping[str, TensorFacts]) -> Axes:
        """The result's axis names by the outermost einops call. `operands` are the variables, by their code."""
        call = self.value
        if not (isinstance(call, ast.Call) and called_name(call) in _EINOPS):
            return ()
        pattern = next((text for text in _texts(call) if "->" in text), None)
        given = [operands.get(ast.unparse(node)) for node in call.args if not isinstance(node, ast.Constant)]
        known = [(facts.axes or ("",) * len(facts.shape or ())) if facts else None for facts in given]
        return result_dims(pattern, rank, known) if pattern else ()


def _texts(call: ast.Call) -> Iterator[str]:
    for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
        if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
            yield argument.value


def where_it_failed(error: BaseException, statement: Statement, script: object) -> str:
    """The user's innermost line, in a step or in a file of theirs, unless that is the whole statement."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    if not frames or (frames[-1].filename == statement.filename and "\n" not in statement.code):
        return ""
    file, line = frames[-1].filename, frames[-1].lineno or 0
    if file.startswith(STEP_FILE) and isinstance(script, str):
        with suppress(InputError):  # The script is gone or has changed, so the step's own line will do.
            above, *below = read_source(Path(script)).split("".join(linecache.getlines(file)))
            if len(below) == 1:
                file, line = script, line + above.count("\n")
    return f"{Path(file.strip('<>')).name}, line {line}: {frames[-1].line}"


def syntax_error(error: Exception, code: str) -> StepError:
    if not isinstance(error, SyntaxError):
        return StepError(type(error).__name__, str(error) or "the code is nested too deeply")
    place = f"line {error.lineno}, " * ("\n" in code) + f"column {error.offset}"
    return StepError(type(error).__name__, f"{error.msg} ({place})" if error.offset else error.msg)
