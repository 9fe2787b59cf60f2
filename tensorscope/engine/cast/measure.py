"""Read each tensor twice: once for its magnitudes, which give the scale, and once to cast it."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from tensorscope.core.formats import RealFormat
from tensorscope.core.formats.limits import limits_of
from tensorscope.engine.arrays import Array, dtype_name
from tensorscope.engine.cast import source as sources
from tensorscope.engine.cast.rounding import count_overflows, round_trip
from tensorscope.engine.cast.source import ChunkReader, NoValues
from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.cast import CastProgress, CastReport, Loss, Losses, Survey

_SECONDS_BETWEEN_UPDATES = 0.1
_FLOAT64_BIAS = 1023
_FAILURES = (NoValues, RuntimeError, TypeError, ValueError)


@contextmanager
def _one_thread() -> Iterator[None]:
    """A chunk is too small to share out: on a busy machine, threads that wait for each other were 10 times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def measure(
    tensors: Mapping[str, Array], targets: Sequence[RealFormat], progress: OnProgress, most_values: int | None = None
) -> CastReport:
    """Integer tensors beside floats are skipped, as `module.to(dtype)` skips them."""
    floats_only = not all(map(sources.is_whole, tensors.values()))
    surveys: dict[str, Survey] = {}
    opened: dict[str, ChunkReader] = {}
    for name, array in tensors.items():
        surveys[name] = Survey(name, dtype_name(array), 0, 0, {}, {})
        try:
            nbytes = sources.element_count(array) * array.itemsize
            surveys[name] = replace(surveys[name], values=sources.value_count(array), nbytes=nbytes)
            if floats_only and sources.is_whole(array):
                raise NoValues("is not a float")
            opened[name] = sources.open_source(array)
        except _FAILURES as error:
            surveys[name] = _skip(surveys[name], error)
    values = sum({source.identity: source.values for source in opened.values()}.values())
    if most_values is not None and values > most_values:
        return CastReport(tuple(surveys.values()), waiting=values)
    meter = _Meter(progress, values * (1 + len(targets)))
    first_names: dict[Hashable, str] = {}
    for name, source in opened.items():
        meter.name = name
        first = first_names.setdefault(source.identity, name) if source.values else name
        if first != name:
            surveys[name] = replace(surveys[first], name=name, same_as=first)
            continue
        try:
            surveys[name] = _survey(surveys[name], source, targets, meter.advance)
        except _FAILURES as error:
            surveys[name] = _skip(surveys[name], error)
    return CastReport(tuple(surveys.values()))


def _skip(survey: Survey, error: Exception) -> Survey:
    cause = str(error).partition("\n")[0]
    return replace(survey, skipped=cause if isinstance(error, NoValues) else f"cannot be read: {cause}")


class _Meter:
    def __init__(self, progress: OnProgress, work: int) -> None:
        self.name = ""
        self._progress = progress
        self._work = work
        self._done = 0
        self._next_update = 0.0

    def advance(self, work: int) -> None:
        self._done += work
        if time.monotonic() >= self._next_update:
            self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            self._progress(CastProgress(self.name, self._done / self._work))


@dataclass(frozen=True)
class _Chunk:
    values: torch.Tensor
    unit: torch.Tensor
    """The values over the tensor's largest magnitude, so that squares neither overflow nor vanish."""
    largest: float
    nonzero: int


class _Tally:
    """The losses of one tensor in one format, so far."""

    def __init__(self, fmt: RealFormat, scaled: bool) -> None:
        self._fmt = fmt
        self._scaled = scaled
        self._zeroed = self._subnormal = self._overflowed = 0
        self._error = 0.0

    def add(self, chunk: _Chunk) -> None:
        limits = limits_of(self._fmt)
        largest = float(limits.max) if self._scaled else chunk.largest
        values = chunk.unit * largest if self._scaled else chunk.values
        cast = round_trip(values, self._fmt, quantizing=self._scaled)
        if largest > limits.max or limits.min == 0:
            self._overflowed += count_overflows(values, cast, self._fmt)
        size = cast.abs()
        if float(size.nan_to_num(nan=math.inf).min()) < (limits.smallest_normal or 1):
            nonzero = int(torch.count_nonzero(size))
            self._zeroed += max(0, chunk.nonzero - nonzero)
            self._subnormal += int(torch.count_nonzero(size < (limits.smallest_normal or 1))) - (len(size) - nonzero)
        error = (cast - values).div_(largest)
        self._error += float(error @ error)

    def loss(self, norm: float, repeats: int) -> Loss:
        error = math.inf if math.isnan(self._error) else math.sqrt(self._error) / (norm or 1)
        return Loss(self._zeroed * repeats, self._subnormal * repeats, self._overflowed * repeats, error)


def _finite_chunks(source: ChunkReader) -> Iterator[tuple[torch.Tensor, int]]:
    """Each chunk's finite values, and how many others it had."""
    for values in source.chunks():
        finite = values if math.isfinite(values.sum()) else values[values.isfinite()]
        yield finite, len(values) - len(finite)


def _survey(
    survey: Survey, source: ChunkReader, targets: Sequence[RealFormat], advance: Callable[[int], None]
) -> Survey:
    largest, not_finite = 0.0, 0
    magnitudes: Counter[int] = Counter()
    for values, others in _finite_chunks(source):
        not_finite += others
        if len(values):
            sizes = values.abs()
            largest = max(largest, float(sizes.max()))
            magnitudes.update(_count_magnitudes(sizes))
        advance(len(values) + others)
    tallies = {fmt.name: (_Tally(fmt, scaled=False), _Tally(fmt, scaled=True)) for fmt in targets}
    squares = 0.0
    for values, others in _finite_chunks(source):
        chunk = _Chunk(values, values / (largest or 1), largest or 1, int(torch.count_nonzero(values)))
        squares += float(chunk.unit @ chunk.unit)
        for pair in tallies.values():
            for tally in pair if len(values) and largest else ():
                tally.add(chunk)
            advance(len(values) + others)
    norm, repeats = math.sqrt(squares), source.repeats
    return replace(
        survey,
        losses={name: Losses(*(tally.loss(norm, repeats) for tally in pair)) for name, pair in tallies.items()},
        magnitudes={power: count * repeats for power, count in magnitudes.items()},
        largest=largest,
        norm_over_largest=norm * math.sqrt(repeats),
        not_finite=not_finite * repeats,
    )


def _count_magnitudes(sizes: torch.Tensor) -> dict[int, int]:
    """Read from float64's exponent field, so its own subnormals all count as the lowest power."""
    counts = torch.bincount(sizes.view(torch.int64) >> 52)
    counts[0] -= len(sizes) - torch.count_nonzero(sizes)
    fields = counts.nonzero().flatten()
    return dict(zip((fields - _FLOAT64_BIAS).tolist(), counts[fields].tolist(), strict=True))
