"""One call of one operation, as subscribers see it. Whatever is costly is worked out only when it is read."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from tensorscope.core.kinds import Phase
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.devices import rating_of
from tensorscope.engine.observe import effects, flops, sites, torch_private
from tensorscope.engine.observe.effects import Copy, OpEffect
from tensorscope.engine.observe.sites import Blame, Site, SiteFinder
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.torch_private import Op

_rating_without_tf32 = cache(partial(rating_of, device=torch.device("cpu")))


@dataclass(frozen=True, slots=True)
class OpInfo:
    """What holds for every call of one operation."""

    op: Op
    name: str
    """Without its namespace and overload, such as `clone`."""
    arguments: tuple[str, ...]
    effect: OpEffect
    allocates: bool
    writes: tuple[str, ...]
    """The arguments whose elements it overwrites."""
    moved: tuple[int, ...]
    """The positions of the arguments whose elements it only moves into its result."""
    can_copy: bool
    is_heavy: bool
    """It has FLOPs, whether or not there is a formula for them."""
    is_pointwise: bool
    is_random: bool

    @classmethod
    @cache
    def of(cls, op: Op) -> "OpInfo":
        name, has_schema = torch_private.op_name(op), not torch_private.is_higher_order(op)
        tags = op.tags if has_schema else ()
        effect = effects.usual_effect(op, name)
        return cls(
            op,
            name,
            arguments=tuple(torch_private.argument_names(op)) if has_schema else (),
            effect=effect,
            allocates=effects.allocates(op, name),
            writes=effects.written_arguments(op, name),
            moved=effects.moved_arguments(op, name),
            can_copy=effects.can_copy(op, name),
            is_heavy=effect is not OpEffect.VIEW and flops.is_heavy(op, name),
            is_pointwise=torch.Tag.pointwise in tags,
            is_random=torch.Tag.nondeterministic_seeded in tags,
        )


class OpEvent:
    """Valid only while a subscriber handles it. Keeping one would keep its tensors alive."""

    __slots__ = ("_blame", "_finder", "_site", "_written", "allocated", "args", "copy", "info", "kwargs", "result")

    def __init__(
        self, info: OpInfo, args: Sequence[Any], kwargs: Mapping[str, Any], finder: SiteFinder, blame: Blame | None
    ) -> None:
        self.info = info
        self.args = args
        self.kwargs = kwargs
        self.result: Any = None
        """Set once the operation has run, as are `allocated` and `copy`."""
        self.allocated: Sequence[Storage] = ()
        """The storages that this operation brought into being."""
        self.copy: Copy | None = None
        self._finder = finder
        self._blame = blame
        self._site: Site | None = None
        self._written: list[torch.Tensor] | None = None

    def argument(self, name: str) -> Any:
        """By its name in the schema. None when it was left to its default, or there is no such argument."""
        names = self.info.arguments
        if name in names and (position := names.index(name)) < len(self.args):
            return self.args[position]
        return self.kwargs.get(name)

    def tensors_at(self, position: int) -> list[torch.Tensor]:
        return tensors_in(self.argument(self.info.arguments[position]))

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in([*self.args, *self.kwargs.values()] if self.kwargs else self.args)

    @property
    def outputs(self) -> list[torch.Tensor]:
        return tensors_in(self.result)

    @property
    def written(self) -> list[torch.Tensor]:
        """The tensors whose elements it overwrites. Known before it runs."""
        if self._written is None:
            if self.info.writes == ("self",):
                self._written = tensors_in(self.args[0])
            else:
                names = self.info.writes if effects.writes_now(self) else ()
                self._written = tensors_in([self.argument(name) for name in names])
        return self._written

    @property
    def changed(self) -> list[torch.Tensor]:
        """The tensors whose elements or layout it changes. Known before it runs."""
        return self.tensors_at(0) if self.info.effect is OpEffect.RELAYOUT else self.written

    @property
    def effect(self) -> OpEffect:
        return OpEffect.COPY if self.copy else self.info.effect

    @property
    def flops(self) -> int | None:
        """0 for elementwise work, and None for heavy work that has no formula."""
        return (
            flops.count(self.info.op, self.info.name, self.args, self.kwargs, self.result) if self.info.is_heavy else 0
        )

    @property
    def rating(self) -> str:
        """The format that a heavy operation's FLOPs run in, such as bf16 or tf32."""
        operand, name = self.args[0] if self.args else None, self.info.name
        if not isinstance(operand, torch.Tensor):
            operand = next(iter(self.inputs), None)
        if operand is None:
            return "other"
        # Attention's kernels ignore the TF32 switches.
        if not operand.is_cuda or "attention" in name:
            return _rating_without_tf32(operand.dtype)
        return rating_of(operand.dtype, operand.device, convolution="conv" in name or "rnn" in name)

    @property
    def phase(self) -> Phase:
        if torch_private.in_backward():
            # Backward runs with gradients off, except where a checkpoint runs its forward pass again.
            return Phase.RECOMPUTE if torch.is_grad_enabled() else Phase.BACKWARD
        return Phase.UPDATE if not torch.is_grad_enabled() and sites.running_optimizer_steps() else Phase.FORWARD

    @property
    def site(self) -> Site:
        """The line that asked for it."""
        if self._site is None:
            self._site = self._finder.find(sys._getframe(1))
        return self._site

    @property
    def blame(self) -> Blame:
        """The line of `site`, which is quicker to get, with the user's own line if that one is in a library."""
        if self._blame is None:
            self._blame = self._finder.blame(sys._getframe(1))
        return self._blame

    @property
    def module(self) -> torch.nn.Module | None:
        """The innermost module that is running."""
        return next(sites.running_modules(), None)
