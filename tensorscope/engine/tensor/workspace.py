"""The variables that the user's statements act on, and what each statement did to them."""

import ast
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from tensorscope.core.kinds import Effect
from tensorscope.core.steps.script import PRELUDE, SEED
from tensorscope.core.steps.statements import UNPARSABLE
from tensorscope.engine.arrays import Array
from tensorscope.engine.observe.torch_private import nodes_made
from tensorscope.engine.tensor.inspect.completion import spelling_advice
from tensorscope.engine.tensor.preview.evaluator import Evaluator, NotPure, TooLarge, is_pure, looks_pure
from tensorscope.engine.tensor.preview.limits import SmallAndReadOnly
from tensorscope.engine.tensor.run import numpy_steps
from tensorscope.engine.tensor.run.changes import Before, Changes
from tensorscope.engine.tensor.run.statement import Statement, syntax_error
from tensorscope.engine.tensor.run.statement_run import PREVIEW_FILE, StatementRun, StepRecord, leading_tensor
from tensorscope.engine.tensor.run.summary import summarize_step
from tensorscope.engine.tensor.run.write_guard import CallersTensors, read_only_arrays
from tensorscope.engine.tensor.state.global_state import GlobalState
from tensorscope.engine.tensor.state.snapshot import examine
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, SMALL, StepStorages
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.replay import ReplayFacts
from tensorscope.protocol.tensor import LAST_RESULT, Step

_UNBOUND = object()


class Workspace:
    """A starting point and a seed. Undo and recovery reset it, and run the steps again."""

    def __init__(self, live: Mapping[str, object] | None = None) -> None:
        """`live` are the variables of a program that lends them, through `explore()`."""
        self._live = live
        self._writes_allowed = False
        self._start = GlobalState()
        self._first_own_node = nodes_made()
        self._clear()

    def _clear(self) -> None:
        self._module = ModuleType("__main__")
        self.names = vars(self._module)
        exec(PRELUDE, self.names)
        self._lent = {name: read_only_arrays(value) for name, value in (self._live or {}).items()}
        self.names.update(self._live or {} if self._writes_allowed else self._lent)
        self.storages = StepStorages()
        self.variables = Variables(self.names, self.storages)
        self.variables.refresh(lambda value: examine(value, self.storages, BEFORE_ANY_STEP))
        self.records: dict[int, StepRecord] = {}
        self.changes: dict[int, Changes] = {}
        self.latest = 0
        self.previewed: StepRecord | None = None
        self._preview_value: object = None
        """Keeps the preview's memory alive, since records hold theirs weakly."""
        self._ways_back: dict[int, Callable[[], None]] = {}

    def reset(self, script: str | None = None) -> None:
        self._start.restore()
        if self._live is None:
            random.seed(SEED)
            np.random.seed(SEED)
            torch.manual_seed(SEED)
        self._clear()
        if script:
            self.names["__file__"] = script
            if (folder := str(Path(script).resolve().parent)) not in sys.path:
                sys.path.insert(0, folder)

    def tensors(self) -> dict[str, Array]:
        """Every tensor and array by its dotted name."""
        return self.variables.values()

    def tensor(self, name: str) -> Array | None:
        return self.variables.value(name)

    def allow_writes(self, allowed: bool) -> None:
        self._writes_allowed = allowed
        for name, real in (self._live or {}).items():
            old, new = (self._lent[name], real) if allowed else (real, self._lent[name])
            if self.names.get(name) is old:
                self.names[name] = new
        self.variables.refresh(lambda value: examine(value, self.storages, BEFORE_ANY_STEP))

    def run(self, code: str, number: int) -> Step:
        self.previewed = self._preview_value = None
        if self.latest in self.changes:
            self.changes[self.latest].shrink()
        self.latest = number
        for kept in (self.records, self.changes, self._ways_back):
            kept.pop(number, None)
        try:
            statement = Statement(code, f"<step {number}>")
        except UNPARSABLE as error:
            self._ways_back[number] = lambda: None
            return Step(
                code,
                Effect.ERROR,
                error=replace(syntax_error(error, code), explanation=spelling_advice(code, self.variables)),
            )
        self.records[number] = record = self._run(statement, number)
        return record.step

    def take_back(self, number: int) -> bool:
        if way_back := self._ways_back.pop(number, None):
            way_back()
            self.latest = number - 1
        return way_back is not None

    def preview(self, code: str) -> Step | None:
        try:
            statement = Statement(code, PREVIEW_FILE)
        except UNPARSABLE:
            return None
        if not looks_pure(statement):
            return None
        number, random_state = self.latest + 1, torch.get_rng_state()
        guard = SmallAndReadOnly(self.storages, number)
        run = StatementRun(statement, number, self.names, self.variables, self.storages, guard)
        try:
            run.execute(lambda: Evaluator(self.names).evaluate(statement.value), passes=(NotPure,))
        except TooLarge:
            return Step(code, Effect.NONE, output="too large to preview; enter runs it")
        except NotPure:
            return None
        finally:
            torch.set_rng_state(random_state)
        result = leading_tensor(run.value)
        if result is None:
            return run.record(Effect.NONE, None, None).step
        snapshot = run.examine_result(result)
        if snapshot.storage and not snapshot.storage.label:
            snapshot.storage.label, snapshot.storage.first_hue = "new", 3 * self.storages.labelled
        self.previewed, self._preview_value = run.record(run.effect(result, snapshot), None, snapshot), result
        return self.previewed.step

    def _run(self, statement: Statement, number: int) -> StepRecord:
        guards = (
            []
            if self._live is None
            else [CallersTensors(self.storages, self.variables, self._writes_allowed, self._first_own_node)]
        )
        run = StatementRun(statement, number, self.names, self.variables, self.storages, *guards)
        recorder = run.recorder
        # A pure statement touches only its own names, which keeps a step cheap among thousands of variables.
        pure = is_pure(statement, self.names)
        roots = [*statement.binds, *[LAST_RESULT] * isinstance(statement.node, ast.Expr)]
        way_back = self._way_back([*statement.mentions, *roots], roots) if pure else None
        before = Before(run.given, compared=[]) if pure else Before(self.variables, [run.given, self.variables])

        with self._as_main():
            run.execute(lambda: statement.execute(self.names))
        if leading_tensor(run.value) is not None:
            self.names[LAST_RESULT] = run.value
        elif isinstance(statement.node, ast.Delete):
            self._drop_last_result_if_among(run.given)
        self.variables.refresh(lambda value: recorder.recall(value, number), roots if pure else None)

        arrays = [recorder.recall(part) for _, part in numpy_steps.arrays_written(statement, self.names)]
        self.changes[number] = changes = before.compare(
            self.variables, [*recorder.writes.values(), *arrays], recorder.changed_tensors
        )
        for storage in changes.masks:
            storage.last_written = number
        record = summarize_step(run, changes, self.names, self.variables)
        if way_back and not (recorder.used_random or changes.variables):
            self._ways_back[number] = way_back
        lent_changed = any(old.base and old.base.created_in_step == BEFORE_ANY_STEP for old in changes.variables)
        replay = ReplayFacts(
            run.seconds,
            touched_files=run.effects.touched_files or statement.saves_files,
            touched_caller=any(guard.touched or lent_changed for guard in guards),
            replayable=not run.cut_short,
        )
        record.step = replace(record.step, replay=replay)
        return record

    def _way_back(self, seen: list[str], bound: list[str]) -> Callable[[], None] | None:
        """Undoing a pure statement only has to put names back, unless that would keep much memory alive."""
        for variable in self.variables.under(bound):
            storage = variable.snapshot.storage
            if storage is None or storage.nbytes > SMALL or storage.device != "cpu":
                return None
        values = {root: self.names.get(root, _UNBOUND) for root in bound}
        indexed = {root: self.variables.under([root]) for root in seen}
        labelled = self.storages.labelled

        def way_back() -> None:
            self.names.update(values)
            for root in [root for root, value in values.items() if value is _UNBOUND]:
                del self.names[root]
            for root, variables in indexed.items():
                self.variables.put(root, variables)
            self.storages.labelled = labelled

        return way_back

    def _drop_last_result_if_among(self, deleted: list[Variable]) -> None:
        """Else `del x` would free nothing once x has been shown."""
        if any(variable.identity == id(self.names.get(LAST_RESULT)) for variable in deleted):
            del self.names[LAST_RESULT]

    @contextmanager
    def _as_main(self) -> Iterator[None]:
        """Pickle finds the user's classes through `sys.modules`."""
        before = sys.modules["__main__"]
        sys.modules["__main__"] = self._module if self._live is None else before
        try:
            yield
        finally:
            sys.modules["__main__"] = before
