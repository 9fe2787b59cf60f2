"""Add to a step what autograd and the hints have to say about it."""

from dataclasses import replace
from typing import Any

import torch

from tensorscope.core.bugs import log_bug
from tensorscope.engine.observe.sites import Line
from tensorscope.engine.observe.subscriber import Call
from tensorscope.engine.tensor.autograd import errors, graph
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.watcher import STARTS_BACKWARD, AutogradWatcher
from tensorscope.engine.tensor.hints.rule import HintHistory, RuleContext
from tensorscope.engine.tensor.hints.watcher import HintWatcher
from tensorscope.engine.tensor.run.statement import Statement
from tensorscope.engine.tensor.run.statement_run import StatementRun, StepRecord
from tensorscope.protocol.hints import Hint, HintKind
from tensorscope.protocol.tensor import LAST_RESULT, Step, StepError


class StepExplainer:
    def __init__(self, statement: Statement, number: int, names: TensorNames, history: HintHistory) -> None:
        self._statement = statement
        self._number = number
        self._names = names
        self._context = RuleContext(number, names, history)
        self._autograd = AutogradWatcher(number, names)
        self._hints = HintWatcher(self._context)
        self._failed_in_backward = False
        self.subscribers = (self._autograd, self._hints)

    def attach(self, run: StatementRun) -> None:
        recorder = run.recorder
        self._context.axes_of = lambda tensor: recorder.recall(tensor).axes
        run.explain_further = self._explain_error

    def _explain_error(self, found: StepError, error: BaseException, call: Call | None) -> StepError:
        self._failed_in_backward = call is not None and call.name in STARTS_BACKWARD
        failure = errors.Failure(error, call, self._number, self._names, self._autograd.freed_graph)
        try:
            return errors.explain(found, failure)
        except Exception as bug:
            return replace(found, explanation=log_bug(bug, "explaining an error"))

    def finish(self, record: StepRecord, scope: dict[str, Any]) -> None:
        """Call once the variables have been read again."""
        names = TensorNames(self._names.variables, self._names.storages, self._names.history)
        try:
            record.step = self._finish(record.step, scope, names)
            self._show_broken_gradient(record)
        except Exception as bug:
            told = log_bug(bug, "looking for hints and graphs")
            record.step = replace(record.step, notices=(*record.step.notices, told))

    def _show_broken_gradient(self, record: StepRecord) -> None:
        """Of all that backward has filled, the one with a NaN is the one to draw."""
        name, variables = self._hints.non_finite.holder, self._names.variables
        gradient, leaf = variables.get(name), variables.get(name.removesuffix(".grad"))
        if record.shown and gradient and leaf and gradient is not leaf:
            record.shown = [(each.name, each.snapshot.freeze()) for each in (gradient, leaf)]
            record.step = replace(record.step, shown=name)

    def _finish(self, step: Step, scope: dict[str, Any], names: TensorNames) -> Step:
        statement, variables = self._statement, names.variables
        for root in statement.mentions if self._autograd.made_nodes else ():
            for name, value in variables.values_under(root).items() if root != LAST_RESULT else ():
                if isinstance(value, torch.Tensor):
                    names.history.note_name(name, value)
        self._hints.finish(names, scope)
        hints = [Hint(kind, message, self._where(line)) for kind, (message, line) in self._hints.found.items()]
        backward = self._autograd.backward_pass()
        if step.error:
            failed_in_it = step.error.blamed_step and self._autograd.ran_one_pass and self._failed_in_backward
            return replace(step, hints=tuple(hints), graph=backward.graph if backward and failed_in_it else None)
        has_graph = step.name and step.tensor and step.tensor.grad_fn
        return replace(
            step,
            hints=(*hints, *self._grad_of_no_leaf(step, scope, names)),
            graph=graph.graph_of(step.name, variables.value(step.name), names) if step.name and has_graph else None,
            backward=backward and replace(backward, non_finite_node=self._hints.non_finite.blamed_node),
        )

    def _where(self, line: Line | None) -> str:
        return line.code if line and line.code != self._statement.code.strip() else ""

    def _grad_of_no_leaf(self, step: Step, scope: dict[str, Any], names: TensorNames) -> list[Hint]:
        """Only for a plain statement, in which each name is sure to mean the variable."""
        value = self._statement.value
        for name, tensor in errors.non_leaves_asked_for_grad(value, scope) if value else ():
            if name not in self._statement.binds:
                told = errors.no_leaf(name, tensor, names, f"{name}.grad stays None").explanation
                return [Hint(HintKind.NON_LEAF_GRAD, f"{told} Call {name}.retain_grad() before backward to keep it.")]
        return []
