"""What an operation does to memory: the only classifier of views, copies and writes."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import torch

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.torch_private import Op

if TYPE_CHECKING:
    from tensorscope.engine.observe.events import OpEvent
    from tensorscope.engine.observe.storages import StorageTable


class OpEffect(Enum):
    VIEW = auto()
    """The result shares the memory of an input."""
    COPY = auto()
    """The result is filled by moving or casting elements, with no arithmetic."""
    WRITE = auto()
    """Elements of an argument are overwritten."""
    RELAYOUT = auto()
    """An argument gets another shape, strides or storage, as by `t_` and `resize_`."""
    NEW = auto()


@dataclass(frozen=True, slots=True)
class Copy:
    """The tensors that one operation moved elements from and into."""

    sources: list[torch.Tensor]
    results: list[torch.Tensor]
    nbytes: int
    """The bytes that arrived."""


_MOVES_FIRST = """
    _chunk_cat _pin_memory _reshape_copy _to_copy _unsafe_index _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d block_diag cat channel_shuffle clone constant_pad_nd diag_embed embedding flip gather
    im2col index index_select masked_select max_unpool2d max_unpool3d narrow_copy native_channel_shuffle pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d roll rot90 stack take upsample_nearest1d upsample_nearest2d upsample_nearest3d
""".split()  # noqa: SIM905
_MOVED_ARGUMENTS = {
    **dict.fromkeys(_MOVES_FIRST, (0,)),
    **dict.fromkeys(("as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter"), (0, 1)),
    **dict.fromkeys(("_unsafe_index_put", "index_put", "masked_scatter", "put"), (0, 2)),
    **dict.fromkeys(("index_copy", "scatter"), (0, 3)),
    "copy": (1,),
}
# The schemas of these do not say what they alias or write.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"}
_UPDATES_STATISTICS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
FROM_OUTSIDE = {"lift_fresh", "lift_fresh_copy"}
"""These hand torch a tensor that was made from a list, a number or a NumPy array."""
_UNFILLED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_PLACEHOLDERS = {
    "set_",
    *(form.format(fill) for fill in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")),
}
MAKE_ROOM = _UNFILLED | _PLACEHOLDERS
"""These allocate memory that is likely to be filled by another operation."""
_COPIES_INTO = {"copy_", "_foreach_copy_"}


def usual_effect(op: Op, name: str) -> OpEffect:
    """What the operation does whatever its arguments are. `copy_of` may find that one call is a copy after all."""
    if torch_private.is_higher_order(op) or name in FROM_OUTSIDE:
        return OpEffect.NEW
    if torch.Tag.inplace_view in op.tags or name == "set_":
        return OpEffect.RELAYOUT
    if torch_private.declared_writes(op):
        return OpEffect.WRITE
    # A prim operation only asks about a tensor, and a profiler one only marks a time, so both are as free as a view.
    touches_no_element = op.namespace in ("prim", "profiler")
    return OpEffect.VIEW if op.is_view or name in _UNDECLARED_VIEWS or touches_no_element else OpEffect.NEW


def allocates(op: Op, name: str) -> bool:
    """Whether a result's storage that has not been seen before is the operation's own work."""
    effect = usual_effect(op, name)
    # `set_` is how torch.load and deepcopy bring in a storage that they have allocated themselves.
    return (
        effect is OpEffect.NEW or name == "set_" or (effect is OpEffect.WRITE and torch_private.declares_new_result(op))
    )


def written_arguments(op: Op, name: str) -> tuple[str, ...]:
    if name in _UPDATES_STATISTICS:
        return ("running_mean", "running_var", *torch_private.declared_writes(op))
    return tuple(torch_private.declared_writes(op)) if usual_effect(op, name) is OpEffect.WRITE else ()


def writes_now(event: "OpEvent") -> bool:
    """Batch norm updates its statistics only while training."""
    return event.info.name not in _UPDATES_STATISTICS or bool(event.argument("training"))


def moved_arguments(op: Op, name: str) -> tuple[int, ...]:
    """The positions of the arguments whose elements end up in the result, for an operation that only moves them."""
    if torch_private.is_higher_order(op) or op.namespace != "aten" or name in FROM_OUTSIDE:
        return ()
    if name == "scatter" and not {"value", "reduce"}.isdisjoint(torch_private.argument_names(op)):
        return ()
    is_view_copy = any(str(tag).endswith("view_copy") for tag in op.tags)
    return _MOVED_ARGUMENTS.get(name, (0,) if is_view_copy else ())


def can_copy(op: Op, name: str) -> bool:
    return name in _COPIES_INTO or bool(moved_arguments(op, name))


def copy_of(event: "OpEvent", storages: "StorageTable") -> Copy | None:
    """The copy that a finished operation made, if it made one."""
    if event.info.name in _COPIES_INTO:
        return _copy_into(event, storages)
    if event.argument("accumulate"):
        return None
    sources = [tensor for position in event.info.moved for tensor in event.tensors_at(position)]
    results = event.outputs or event.written
    if not sources or not results or not all(map(_is_strided, sources + results)):
        return None
    return Copy(sources, results, sum(map(_bytes_of, results)))


def _copy_into(event: "OpEvent", storages: "StorageTable") -> Copy | None:
    """`copy_` is a plain write, unless it casts, changes device or fills memory that was made for the purpose."""
    sources, results, total = [], [], 0
    for target, source in zip(event.tensors_at(0), event.tensors_at(1), strict=False):
        if not (source.dim() and _is_strided(source) and _is_strided(target)):
            continue
        nbytes = _first_filling(target, storages)
        if (source.dtype, source.device) != (target.dtype, target.device):
            nbytes = _bytes_of(target)
        if nbytes:
            sources.append(source)
            results.append(target)
            total += nbytes
    return Copy(sources, results, total) if total else None


def _first_filling(target: torch.Tensor, storages: "StorageTable") -> int:
    """How many bytes of a write to `target` replace no values that mattered."""
    nbytes = _bytes_of(target)
    for storage in storages.within(target)[:1]:
        is_whole_placeholder = storage in storages.placeholders and nbytes == storage.nbytes
        return nbytes if is_whole_placeholder else min(nbytes, storages.unfilled_bytes.get(storage, 0))
    return 0


def note_filling(event: "OpEvent", storages: "StorageTable") -> None:
    """Keep track of memory that waits to be filled: what `empty` gave, or what `zeros` gave a moment ago."""
    name = event.info.name
    for storage in event.allocated:
        if name in _UNFILLED and storage.nbytes:
            storages.unfilled_bytes[storage] = storage.nbytes
        if storage.nbytes:
            # deepcopy sets up its target and then its source, each with `set_`.
            earlier = storages.placeholders[-1:] if name == "set_" else ()
            storages.placeholders = (*earlier, storage) if name in _PLACEHOLDERS else ()
    if event.info.writes:
        for target in event.written:
            for storage in storages.within(target):
                if (unfilled := storages.unfilled_bytes.pop(storage, 0)) and unfilled > _bytes_of(target):
                    storages.unfilled_bytes[storage] = unfilled - _bytes_of(target)
                if storage in storages.placeholders:
                    storages.placeholders = ()


def _is_strided(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _bytes_of(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()
