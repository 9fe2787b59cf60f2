"""The variables that the user's statements act on, and what each statement did to them."""

import ast
import random
import sys
import threading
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
from tensorscope.core.text.units import listing
from tensorscope.engine import interrupts
from tensorscope.engine.arrays import Array
from tensorscope.engine.files.watch import OpenFiles
from tensorscope.engine.observe.torch_private import nodes_made
from tensorscope.engine.tensor.autograd.history import AutogradHistory
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.hints.rule import HintHistory
from tensorscope.engine.tensor.inspect.completion import spelling_advice
from tensorscope.engine.tensor.preview.evaluator import Evaluator, NotPure, TooLarge, is_pure, looks_pure
from tensorscope.engine.tensor.preview.limits import SmallAndReadOnly
from tensorscope.engine.tensor.run import numpy_steps
from tensorscope.engine.tensor.run.changes import Before, Changes
from tensorscope.engine.tensor.run.explainer import StepExplainer
from tensorscope.engine.tensor.run.side_effects import SideEffects
from tensorscope.engine.tensor.run.statement import Statement, syntax_error
from tensorscope.engine.tensor.run.statement_run import PREVIEW_FILE, StatementRun, StepRecord, leading_tensor
from tensorscope.engine.tensor.run.summary import summarize_step
from tensorscope.engine.tensor.run.write_guard import CallersTensors, read_only_arrays
from tensorscope.engine.tensor.state.code_facts import CodeFacts
from tensorscope.engine.tensor.state.global_state import GlobalState
from tensorscope.engine.tensor.state.snapshot import examine
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorages
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.engine.user_code import STEP_FILE, search_first
from tensorscope.protocol.replay import ReplayFacts
from tensorscope.protocol.tensor import LAST_RESULT, Step


class Workspace:
    """A starting point and a seed. Undo and recovery reset it, and run the steps again."""

    def __init__(self, live: Mapping[str, object] | None = None) -> None:
        """`live` are the variables of a program that lends them, through `explore()`."""
        self._live = live
        self._writes_allowed = False
        self._start = GlobalState()
        self._first_own_node = nodes_made()
        self._has_traces = False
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
        self.autograd_history, self._hint_history = AutogradHistory(), HintHistory()
        self.records: dict[int, StepRecord] = {}
        self.changes: dict[int, Changes] = {}
        self.latest = 0
        self.previewed: StepRecord | None = None
        self._preview_value: object = None
        """Keeps the preview's memory alive, since records hold theirs weakly."""
        self._ways_back: dict[int, Callable[[], bool]] = {}
        self._files = OpenFiles(with_earlier_maps=self._live is not None)
        self._untold: list[str] = []

    @property
    def needs_new_process(self) -> bool:
        """Whether a step may have changed something that `reset` cannot put back, such as an imported module."""
        return self._has_traces

    def reset(self, script: str | None = None) -> None:
        self._start.restore()
        if self._live is None:
            random.seed(SEED)
            np.random.seed(SEED)
            torch.manual_seed(SEED)
        self._clear()
        if script:
            self.names["__file__"] = script
            sys.argv = [script]
            search_first(str(Path(script).resolve().parent))

    def tensors(self) -> dict[str, Array]:
        """Every tensor and array by its dotted name."""
        return self.variables.values()

    def tensor(self, name: str) -> Array | None:
        return self.variables.value(name)

    def tensor_names(self) -> TensorNames:
        return TensorNames(self.variables, self.storages, self.autograd_history)

    def allow_writes(self, allowed: bool) -> None:
        self._writes_allowed = allowed
        for name, real in (self._live or {}).items():
            old, new = (self._lent[name], real) if allowed else (real, self._lent[name])
            if self.names.get(name) is old:
                self.names[name] = new
        self.variables.refresh(lambda value: examine(value, self.storages, BEFORE_ANY_STEP))

    def check_files(self) -> list[str]:
        """Call this before reading any tensor. Its sentences on changed files are also kept for the next step."""
        news = self._files.news()
        self._untold += news
        return news

    def run(self, code: str, number: int) -> Step:
        self.previewed = self._preview_value = None
        if self.latest in self.changes:
            self.changes[self.latest].shrink()
        self.latest = number
        for kept in (self.records, self.changes, self._ways_back):
            kept.pop(number, None)
        try:
            statement = Statement(code, f"{STEP_FILE} {number}>")
        except UNPARSABLE as error:
            self._ways_back[number] = lambda: True
            return Step(
                code,
                Effect.ERROR,
                error=replace(syntax_error(error, code), explanation=spelling_advice(code, self.variables)),
            )
        self.check_files()
        # An interrupt while taking stock would leave the variables in doubt, and so cost a replay.
        with interrupts.held():
            self.records[number] = record = self._run(statement, number)
        return record.step

    def take_back(self, number: int) -> bool:
        """Undo the last step if it only bound names. False when it takes a replay."""
        way_back = self._ways_back.pop(number, None)
        if way_back is None or not way_back():
            return False
        self.latest = number - 1
        return True

    def preview(self, code: str, is_cancelled: Callable[[], bool] = lambda: False) -> Step | None:
        try:
            statement = Statement(code, PREVIEW_FILE)
        except UNPARSABLE:
            return None
        if not looks_pure(statement):
            return None
        number, random_state = self.latest + 1, torch.get_rng_state()
        guard = SmallAndReadOnly(self.storages, number, is_cancelled)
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
        explainer = StepExplainer(statement, number, self.tensor_names(), self._hint_history)
        subscribers = (*guards, *explainer.subscribers)
        run = StatementRun(statement, number, self.names, self.variables, self.storages, *subscribers)
        explainer.attach(run)
        recorder, code = run.recorder, statement.code_facts()
        # Only what the statement can reach is looked at, which keeps a step cheap among thousands of variables.
        pure = is_pure(statement, self.names)
        effects = SideEffects(CodeFacts(stores=code.stores) if pure else code, self.names, self._live or {})
        before = self._before(run.given, effects, pure)
        indexed = {root: self.variables.under([root]) for root in (*statement.mentions, *effects.may_bind)}
        labelled, threads = self.storages.labelled, threading.active_count()

        self._execute(run)
        effects.compare()
        moved = effects.may_have_moved_tensors or recorder.changed_tensors or recorder.writes
        # Storages are numbered in the order that the statement names them.
        rebound = dict.fromkeys([*(name for name in statement.binds if name in effects.rebound), *effects.rebound])
        self.variables.refresh(lambda value: recorder.recall(value, number), None if moved else rebound)
        arrays = [recorder.recall(part) for _, part in numpy_steps.arrays_written(statement, self.names)]
        self.changes[number] = changes = before.compare(
            self.variables, [*recorder.writes.values(), *arrays], recorder.changed_tensors
        )
        for storage in changes.masks:
            storage.last_written = number
        record = summarize_step(run, changes, self.names, self.variables)

        def way_back() -> bool:
            if not effects.put_back():
                return False
            for root, variables in indexed.items():
                self.variables.put(root, variables)
            self.storages.labelled = labelled
            return True

        wrote = recorder.changed_tensors or recorder.writes or changes.variables or changes.masks
        if only_rebound := effects.only_rebound and not wrote:
            self._ways_back[number] = way_back
        self._has_traces |= threading.active_count() > threads or (effects.leaves_traces and not statement.is_ours)
        theirs = effects.callers_variables(self._live) if self._live is not None else []
        lent_changed = any(old.base and old.base.created_in_step == BEFORE_ANY_STEP for old in changes.variables)
        touched_caller = any(each.touched or lent_changed or theirs or effects.sets_switch for each in guards)
        made_own_things = effects.rebound or (not touched_caller and (effects.changed_global_state or not only_rebound))
        replay = ReplayFacts(
            run.seconds,
            touched_files=run.effects.touched_files,
            written_files=tuple(run.effects.written),
            read_files=tuple(run.effects.read.values()),
            touched_caller=touched_caller,
            replayable=not run.cut_short,
            holds_unrepeatable_work=bool(made_own_things and (run.cut_short or touched_caller)),
        )
        notices = self._file_notices(run)
        if theirs:
            notices.append(f"This changed {listing(theirs)} in your program, and that cannot be undone.")
        record.step = replace(record.step, replay=replay, notices=tuple(notices))
        explainer.finish(record, self.names)
        return record

    def _before(self, given: list[Variable], effects: SideEffects, pure: bool) -> Before:
        arrays = effects.take_arrays()
        if pure:
            return Before(given, compared=[])
        if not effects.is_known:
            return Before(self.variables, [given, self.variables])
        bases = dict.fromkeys(self.storages.of(array, BEFORE_ANY_STEP).base for array in arrays)
        nearby = [variable for base in bases for variable in self.variables.groups.get(base, ())]
        return Before(nearby, [given, nearby])

    def _execute(self, run: StatementRun) -> None:
        def action() -> object:
            interrupts.raise_if_waiting()
            return run.statement.execute(self.names)

        with self._as_main(), interrupts.held(False):
            run.execute(action)
        if leading_tensor(run.value) is not None:
            self.names[LAST_RESULT] = run.value
        elif isinstance(run.statement.node, ast.Delete):
            self._drop_last_result_if_among(run.given)

    def _file_notices(self, run: StatementRun) -> list[str]:
        self._files.add(run.effects.openings)
        news, self._untold = [*self._untold, *self._files.news(run.effects.written)], []
        used = (storage.address for variable in run.given if (storage := variable.snapshot.storage))
        return list(dict.fromkeys([*run.effects.openings.notices, *news, *self._files.damage_at(used)]))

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
