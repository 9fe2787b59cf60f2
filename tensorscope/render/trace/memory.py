"""The peak, what was alive at it, whether it fits, and what grows."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.gpus import CUDA_ALLOWANCE
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.core.text.units import plural, size
from tensorscope.core.train.trace_options import FAKE_STEPS
from tensorscope.protocol.memory import LiveLine, LivePart
from tensorscope.protocol.trace import Growth, Memory
from tensorscope.render.styles import BAD, CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.text import plain
from tensorscope.render.trace.chart import kind_label
from tensorscope.render.trace.entries import Entry, Section, place, shape_in_words

OTHER_MEANS = "“Other” is inputs, buffers and short-lived results."
_GROWTH_MEANS = (
    "A line is listed here when it has more tensors alive after each step than after the one before, as when a loop "
    "appends its outputs to a list, or adds up its losses with their graphs."
)
_TIGHT = 0.9
_PARTS_NAMED, _LEAST_SHARE = 3, 0.02


def verdict(memory: Memory) -> Text:
    """Empty without a GPU in mind."""
    if memory.gpu is None or memory.gpu_bytes is None:
        return Text()
    if memory.fits is None:
        return plain(f"? cannot tell if it fits the {memory.gpu}", f"{STRONG} {CAUTION}")
    needs = f"needs {'at least ' * bool(memory.doubt)}{size(memory.peak_bytes)}"
    holds = plain(f"; the {memory.gpu} holds {size(_capacity(memory))}")
    if not memory.fits:
        return Text.assemble((f"✗ {needs}", f"{STRONG} {BAD}"), holds)
    if _is_tight(memory):
        return Text.assemble((f"⚠ tight: {needs}", f"{STRONG} {CAUTION}"), holds)
    if _growth_on_device(memory):
        return Text.assemble((f"⚠ fits for now: {needs}", f"{STRONG} {CAUTION}"), holds)
    return Text.assemble((f"✓ fits: {needs}", f"{STRONG} {GOOD}"), holds)


def _growth_on_device(memory: Memory) -> int:
    return sum(row.bytes_per_step or 0 for row in memory.growth if row.device == memory.device)


def _capacity(memory: Memory) -> int:
    """What is left for tensors, which is also the figure that Budget gives."""
    return max(0, (memory.gpu_bytes or 0) - CUDA_ALLOWANCE)


def _is_tight(memory: Memory) -> bool:
    return memory.peak_bytes > _TIGHT * _capacity(memory)


def _when(memory: Memory, steps: int) -> str:
    at = memory.peak_at
    if at is None:
        return ""
    if at.step > steps and at.phase is Phase.FORWARD:
        return f", after step {steps:,}" * bool(steps)
    return f", in step {at.step:,}" * bool(steps) + f", during {at.phase.in_words}"


def memory_section(memory: Memory, steps: int) -> Section:
    where = "the host" if memory.device == "cpu" else memory.device
    lead = Text.assemble("peak " if not memory.doubt else "peak so far ", (size(memory.peak_bytes), STRONG))
    lead += plain(f" on {where}{_when(memory, steps)}")
    if memory.peak_at:
        places = filter(None, (memory.peak_at, memory.peak_at.caller))
        lead += plain(f", at {', called from '.join(place(each, name_only=True) for each in places)}")
    entries = live_entries(memory.lines, memory.peak_bytes)
    return Section("memory", "Memory", lead, _remarks(memory), "Alive at the peak", entries, timeline=memory.timeline)


def _remarks(memory: Memory) -> list[Text]:
    remarks = [plain(memory.doubt, CAUTION)] if memory.doubt else []
    if memory.fits is False and (way_to_fit := _way_to_fit(memory)):
        remarks.append(Text(f"→ {way_to_fit}", GOOD))
    if failed := memory.out_of_memory:
        within = f", called from {place(failed.caller)}" if failed.caller else ""
        remarks.append(plain(f"✗ It ran out of memory at {place(failed)}{within}: {failed.code}", BAD))
    if memory.allocator_peak_bytes is not None:
        allocated, reserved = size(memory.allocator_peak_bytes), size(memory.allocator_reserved_bytes or 0)
        told = f"CUDA's allocator had a peak of {allocated}, with the kernels' own workspaces, and reserved {reserved}."
        remarks.append(Text(told))
    if memory.gpu and memory.device == "cpu":
        told = "The script put nothing on a GPU, so this is what the CPU's kernels need, with the data on the host."
        remarks.append(Text(told, CAUTION))
    if memory.gpu and memory.fits is not None:
        told = f"Of the card's {size(memory.gpu_bytes or 0)}, {size(CUDA_ALLOWANCE)} is set aside for CUDA itself"
        is_close = memory.fits and _is_tight(memory)
        remarks.append(Text(told + (", but gaps between allocations may take the rest." if is_close else "."), MUTED))
    if memory.by_kind.scratch > _LEAST_SHARE * memory.peak_bytes:
        remarks.append(Text(OTHER_MEANS, MUTED))
    return remarks


def _way_to_fit(memory: Memory) -> str:
    """Only a bound, since the peak may come at another moment once this one is lower."""
    held, excess = memory.by_kind, memory.peak_bytes - _capacity(memory)
    if excess <= 0:
        return ""
    if held.parameters + held.optimizer + held.gradients > _capacity(memory):
        return (
            "The weights, their gradients and the optimizer's state alone are too large, so a smaller batch will not "
            "help. tensorscope budget compares ZeRO, FSDP and LoRA."
        )
    if held.activations <= max(excess, held.scratch):
        return ""
    leak = "mending the growth, " * bool(_growth_on_device(memory))
    return (
        f"At least {size(excess)} must go, and activations hold {size(held.activations)}. "
        f"Try {leak}a smaller batch with accumulation, or checkpointing."
    )


def live_entries(lines: Sequence[LiveLine], whole: int) -> list[Entry]:
    return [_live_entry(row, whole) for row in lines]


def _live_entry(row: LiveLine, whole: int) -> Entry:
    named = [part for n, part in enumerate(row.parts[:_PARTS_NAMED]) if not n or part.bytes > _LEAST_SHARE * row.bytes]
    details = [_part_line(part, alone=part.count == row.count) for part in named]
    if (others := row.count - sum(part.count for part in named)) > 0:
        rest = size(row.bytes - sum(part.bytes for part in named))
        details.append(Text(f"  and {rest} in {plural(others, 'other tensor')}", MUTED))
    if row.made_earlier and row.line:
        details.append(Text("  made out of the trace's sight, and first used here", MUTED))
    kind = row.parts[0].kind if row.parts else MemoryKind.SCRATCH
    shape = shape_in_words(row.parts[0].count if row.parts else row.count, row.dtype, row.shape)
    facts = Text.assemble(kind_label(kind)[:2], plain(shape + " …" * (len(row.parts) > 1)))
    return Entry(Text(size(row.bytes), STRONG), row, facts, details, row.bytes / max(1, whole))


def _part_line(part: LivePart, alone: bool) -> Text:
    share = "" if alone else f"{size(part.bytes)} in "
    made = ", made in backward" * (part.backward and part.kind is MemoryKind.SCRATCH)
    return kind_label(part.kind) + plain(f": {share}{shape_in_words(part.count, part.dtype, part.shape)}{made}")


def growth_section(memory: Memory, steps: int) -> Section:
    each_step = sum(row.bytes_per_step or 0 for row in memory.growth)
    remarks = []
    if each_step:
        lead = Text(f"⚠ {size(each_step)} a step", f"{STRONG} {CAUTION}")
        if memory.fits and memory.gpu_bytes and (on_device := _growth_on_device(memory)):
            left = max(0, _capacity(memory) - memory.peak_bytes) // on_device
            remarks.append(plain(f"At this rate the {memory.gpu} is full after {plural(left, 'more step')}."))
    elif memory.growth:
        lead = Text(f"⚠ {size(sum(row.bytes for row in memory.growth))} piles up", f"{STRONG} {CAUTION}")
    elif steps >= FAKE_STEPS:
        lead = Text(f"none in {plural(steps, 'step')}", GOOD)
    else:
        lead = Text(f"none seen; it takes {FAKE_STEPS} steps to tell a leak from a warm-up" if steps else "none")
    entries = [_growth_entry(row, memory) for row in memory.growth]
    return Section("growth", "Growth", lead, remarks, entries=entries, if_empty=_GROWTH_MEANS)


def _growth_entry(row: Growth, memory: Memory) -> Entry:
    if row.holder is None:
        held = Text("no variable was found to hold it", MUTED)
    else:
        held = Text.assemble("held by ", plain(row.holder, STRONG))
    where = f" on {'the host' if row.device == 'cpu' else row.device}" * (row.device != memory.device)
    largest = shape_in_words(1, row.dtype, row.shape)
    so_far = f"{size(row.bytes)} in {plural(row.count, 'tensor')}{where}, such as {largest}"
    if row.bytes_per_step is None:
        amount, told = row.bytes, f"At least {so_far}."
    else:
        amount, told = row.bytes_per_step, f"That much more with each step: so far {so_far}."
    advice = ["Keep .item() or .detach() of it, or compute it under torch.no_grad()."] * row.through_graph
    advice += ["A view keeps its whole storage alive, so keep .clone() of the slice."] * row.through_view
    how = ", through its graph" if row.through_graph else ", through slices" * row.through_view
    return Entry(
        Text(f"+{size(amount)}", STRONG),
        row,
        held,
        [held + how, plain(told)],
        advice=advice,
    )
