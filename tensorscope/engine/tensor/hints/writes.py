"""A write through repeated indices keeps one value of several."""

import torch

from tensorscope.core.text.units import plural
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.tensor.hints.rule import MOST_ELEMENTS, Rule, RuleContext, bare_name, is_users_own

_ADDING_INSTEAD = {
    "index_put": "index_add_, or index_put_ with accumulate=True",
    "scatter": "scatter_add_",
    "index_copy": "index_add_",
}


class RepeatedIndex(Rule):
    """Writing one value many times, as in `seen[ids] = True`, loses nothing. `count[ids] += 1` does."""

    operations = frozenset({"index", "add", "sub", *_ADDING_INSTEAD})
    reads_values = True

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._table: Storage | None = None
        """What the latest `table[ids]` read from."""
        self._picked: Storage | None = None
        self._added_to: Storage | None = None
        """The result of adding to what was picked."""

    def applies(self, event: OpEvent) -> bool:
        name = bare_name(event.info)
        if name in ("add", "sub"):
            return self._picked is not None and self._picked in map(self.context.storage, event.inputs[:2])
        is_plain = not (event.argument("accumulate") or event.argument("reduce"))
        # A scatter into `empty` picks any one member of each group, as after `unique`.
        picks = name == "scatter" and self.context.storage(event.args[0]) in self.context.names.storages.unfilled_bytes
        return is_plain and not picks and "value" not in event.info.arguments

    def check(self, event: OpEvent) -> str | None:
        name, storage = bare_name(event.info), self.context.storage
        if name == "index":
            self._table, self._picked = storage(event.args[0]), storage(event.result)
        elif name in ("add", "sub"):
            self._added_to = storage((event.outputs or event.written)[0])
        elif event.result.numel() and is_users_own(event):
            return self._check_write(event, name)
        return None

    def _check_write(self, event: OpEvent, name: str) -> str | None:
        target, values = event.result, event.args[2 if name == "index_put" else 3]
        places = _picked(event, name, torch.arange(target.numel()).view(target.shape))
        if places.numel() > MOST_ELEMENTS:
            return None
        unique, counts = torch.unique(places, return_counts=True)
        if len(unique) == places.numel():
            return None
        is_adding = (self.context.storage(values), self.context.storage(target)) == (self._added_to, self._table)
        if not is_adding:
            # scatter may be given more values than it uses, and indexing spare dims of size 1.
            values = values[tuple(map(slice, places.shape))] if name == "scatter" and values.dim() else values
            if not ((_picked(event, name, target) != values) & (values == values)).any():
                return None
        worst = (
            [int(each) for each in torch.unravel_index(unique[counts.argmax()], target.shape)] if target.dim() else []
        )
        return (
            f"{places.numel():,} writes went to {plural(len(unique), 'element')}, and {worst} kept one of its "
            f"{int(counts.max()):,}: to add them all, use {_ADDING_INSTEAD[name]}."
        )


def _picked(event: OpEvent, name: str, tensor: torch.Tensor) -> torch.Tensor:
    """The elements of `tensor` at the places that the operation writes to."""
    if name == "index_put":
        picked: torch.Tensor = torch.ops.aten.index.Tensor(tensor, event.args[1])
        return picked
    dim, index = event.args[1:3]
    return tensor.gather(dim, index) if name == "scatter" else tensor.index_select(dim, index)
