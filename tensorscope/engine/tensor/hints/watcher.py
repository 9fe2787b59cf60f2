"""Run the rules over a step's operations, for a bounded amount of work."""

import copy
from collections.abc import Mapping
from functools import cache

import torch

from tensorscope.engine.arrays import map_tensors
from tensorscope.engine.observe import sites, torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.sites import Line
from tensorscope.engine.observe.subscriber import Call, Subscriber
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.hints.non_finite import NonFinite
from tensorscope.engine.tensor.hints.rounding import LossyCast, LostUpdate, Wraparound
from tensorscope.engine.tensor.hints.rule import Rule, RuleContext, can_read
from tensorscope.engine.tensor.hints.shapes import LoneAxis, MixedAxes, OuterBroadcast
from tensorscope.engine.tensor.hints.writes import RepeatedIndex
from tensorscope.protocol.hints import HintKind

MOST_OPERATIONS = 5_000
MOST_ELEMENTS_READ = 1 << 27
RULES: dict[HintKind, type[Rule]] = {
    HintKind.NON_FINITE: NonFinite,
    HintKind.OUTER_BROADCAST: OuterBroadcast,
    HintKind.MIXED_AXES: MixedAxes,
    HintKind.LONE_AXIS: LoneAxis,
    HintKind.REPEATED_INDEX: RepeatedIndex,
    HintKind.WRAPAROUND: Wraparound,
    HintKind.LOSSY_CAST: LossyCast,
    HintKind.LOST_UPDATE: LostUpdate,
}


@cache
def _kinds_for(op: torch_private.Op) -> list[HintKind]:
    return [] if torch_private.is_higher_order(op) else [k for k, rule in RULES.items() if rule.watches(OpInfo.of(op))]


class HintWatcher(Subscriber):
    call_names = frozenset(name for rule in RULES.values() for name in rule.calls)

    def __init__(self, context: RuleContext) -> None:
        self.found: dict[HintKind, tuple[str, Line | None]] = {}
        """The first of each kind, with the line that it is about."""
        self._rules = {kind: rule(context) for kind, rule in RULES.items()}
        non_finite = self._rules[HintKind.NON_FINITE]
        assert isinstance(non_finite, NonFinite)
        self.non_finite = non_finite
        self._operations_left = MOST_OPERATIONS
        self._elements_left = MOST_ELEMENTS_READ
        self._applying: list[HintKind] = []
        self._overwritten: dict[int, torch.Tensor] = {}
        """Copies of what the running operation writes to, by the `id` of each original."""

    def watches(self, info: OpInfo) -> bool:
        return self._operations_left > 0 and bool(_kinds_for(info.op))

    def calling(self, call: Call) -> None:
        if self._operations_left > 0:
            with torch_private.unwatched(), torch_private.without_modes():
                for kind, rule in self._rules.items():
                    if call.name in rule.calls and kind not in self.found and (message := rule.check_call(call)):
                        self.found[kind] = message, sites.running_blame().line

    def before(self, event: OpEvent) -> None:
        self._operations_left -= 1
        if self._operations_left == 0:
            self.ask_again()
        rules, self._applying, self._overwritten = self._rules, [], {}
        with torch_private.unwatched():
            inputs = event.inputs
            if any(each.is_nested or each.layout != torch.strided for each in inputs):
                return
            kinds = [
                kind for kind in _kinds_for(event.info.op) if rules[kind].applies(event) and kind not in self.found
            ]
            if any(rules[kind].reads_values for kind in kinds):
                if self._elements_left > 0 and all(map(can_read, inputs)):
                    self._elements_left -= sum(each.numel() for each in inputs)
                    self._overwritten = {id(each): each.clone() for each in event.written}
                else:
                    kinds = [kind for kind in kinds if not rules[kind].reads_values]
            self._applying = kinds

    def after(self, event: OpEvent) -> None:
        if not self._applying:
            return
        kinds, overwritten, self._applying, self._overwritten = self._applying, self._overwritten, [], {}
        with torch_private.unwatched():
            as_it_was, is_readable = event, all(map(can_read, event.outputs))
            if overwritten:
                as_it_was = copy.copy(event)
                as_it_was.args = map_tensors(lambda each: overwritten.get(id(each), each), list(event.args))
            for kind in kinds:
                rule = self._rules[kind]
                if rule.reads_values and not is_readable:
                    continue
                if message := rule.check(as_it_was if rule.reads_values else event):
                    self.found[kind] = message, event.site.line

    def failed(self, event: OpEvent, error: Exception) -> None:
        self._applying, self._overwritten = [], {}

    def finish(self, names: TensorNames, scope: Mapping[str, object]) -> None:
        """Call once the variables have been read again. Only then is it known whether a NaN has lasted."""
        was_cut_short = self._operations_left <= 0 or self._elements_left <= 0
        self.found = {kind: found for kind, found in self.found.items() if not self._rules[kind].is_excused}
        if found := self.non_finite.what_lasted(names, scope, was_cut_short):
            self.found = {HintKind.NON_FINITE: found, **self.found}
