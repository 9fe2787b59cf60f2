"""Read each tensor up to twice: once for its magnitudes, which give the scale, and once to cast it."""

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch

from tensorscope.core.formats.blocks import BlockFormat
from tensorscope.core.formats.targets import Target, Whole
from tensorscope.engine.arrays import Array, dtype_name
from tensorscope.engine.cast import source as sources
from tensorscope.engine.cast.distinct import Distinct, count_distinct
from tensorscope.engine.cast.magnitudes import Magnitudes
from tensorscope.engine.cast.quantized import Quantized, find_quantized
from tensorscope.engine.cast.source import READ_FAILURES, ChunkReader, NoValues, why_unread
from tensorscope.engine.cast.tally import Chunk, Tally
from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.cast import CastProgress, CastReport, Losses, Survey

_SECONDS_BETWEEN_UPDATES = 0.1


@contextmanager
def one_thread() -> Iterator[None]:
    """A chunk is too small to share out: on a busy machine, threads that wait for each other were 10 times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@one_thread()
def measure(
    tensors: Mapping[str, Array],
    targets: Sequence[Target],
    progress: OnProgress,
    names: Collection[str] | None = None,
    most_values: int | None = None,
) -> CastReport:
    """Cast those tensors that `names` lists, or all. The others may hold their scales."""
    surveys, opened = _open(tensors, tensors if names is None else names)
    distinct = {(source.identity, source.row_layout): source.values for source in opened.values()}
    values = sum(distinct.values())
    if most_values is not None and values > most_values:
        return CastReport(tuple(surveys.values()), waiting=values)
    meter = _Meter(progress, values * (1 + len(targets)))
    done: dict[Hashable, Survey] = {}
    for name, source in opened.items():
        meter.name, key = name, (source.identity, source.row_layout) if source.values else name
        try:
            done[key] = done.get(key) or _survey(surveys[name], source, targets, meter.advance)
            surveys[name] = replace(done[key], name=name, same_as=surveys[name].same_as)
        except READ_FAILURES as error:
            surveys[name] = replace(surveys[name], skipped=why_unread(error))
    return CastReport(tuple(surveys.values()))


def bytes_left(tensors: Mapping[str, Array], report: CastReport) -> int:
    """What the tensors weigh that the report did not cast. Scales that were applied are no longer needed."""
    gone = {name for survey in report.measured for name in (survey.name, survey.scaled_by)}
    seen: set[Hashable] = set()
    nbytes = 0
    for name in sorted(tensors, key=lambda name: name not in gone):
        with suppress(*READ_FAILURES):  # What has no values takes no room in a file.
            source = sources.open_source(tensors[name])
            if name not in gone and source.identity not in seen:
                nbytes += source.data.nbytes
            seen.add(source.identity)
    return nbytes


def _open(tensors: Mapping[str, Array], names: Collection[str]) -> tuple[dict[str, Survey], dict[str, ChunkReader]]:
    """What is known of each tensor without reading it, and a reader for those that are to be cast.

    Integers beside floats are skipped, as `module.to(dtype)` skips them, and so are scales beside their weights.
    """
    quantized = find_quantized(tensors)
    weights = {name for name in names if name not in quantized.companions} or set(names)
    floats = {name for name in weights if _holds_floats(name, tensors[name], quantized)} or weights
    surveys: dict[str, Survey] = {}
    opened: dict[str, ChunkReader] = {}
    first_names: dict[Hashable, str] = {}
    for name in names:
        array, scales, holds_codes = tensors[name], quantized.scales.get(name), name in quantized.codes
        survey = Survey(
            name, dtype_name(array), {}, 0, {}, {}, scaled_by=scales.name if scales else None, holds_codes=holds_codes
        )
        try:
            *leading, last = sources.stored_shape(array)
            rows = math.prod(leading)
            nbytes = rows * last * array.itemsize + (scales.grid.nbytes if scales else 0)
            survey = replace(survey, rows={last * sources.values_per_element(array): rows}, nbytes=nbytes)
            if name not in weights:
                raise NoValues("belongs to a quantized weight")
            if name not in floats:
                raise NoValues("holds quantized codes" if holds_codes else "is not a float")
            opened[name] = source = sources.open_source(array, scales)
            if source.values and (first := first_names.setdefault(source.identity, name)) != name:
                survey = replace(survey, same_as=first)
        except READ_FAILURES as error:
            survey = replace(survey, skipped=why_unread(error))
        surveys[name] = survey
    return surveys, opened


def _holds_floats(name: str, array: Array, quantized: Quantized) -> bool:
    return name in quantized.scales or not (name in quantized.codes or sources.is_whole(array))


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


def _survey(survey: Survey, source: ChunkReader, targets: Sequence[Target], advance: Callable[[int], None]) -> Survey:
    # A long row is cut where the groups of every target end.
    multiple = math.lcm(*(target.group for target in targets if isinstance(target.group, int)))
    magnitudes, distinct = _first_reading(source, multiple, targets, advance)
    dtype = source.exact_dtype if magnitudes.fit_float32 else torch.float64
    absmax, smallest = magnitudes.absmax, 2.0 ** min(magnitudes.powers, default=0)
    tallies, squares = {target: (Tally(), Tally()) for target in targets}, 0.0
    # Where a value stands matters only if less than the whole tensor shares a scale.
    by_place = [target for target in targets if not distinct or target.group is not Whole.TENSOR]

    def add_unplaced(chunk: Chunk) -> float:
        for target, (plain, scaled) in tallies.items():
            if not isinstance(target.fmt, BlockFormat):
                plain.add_plain(chunk, target.fmt)
            if target not in by_place:
                scaled.add_scaled(chunk, target)
        return chunk.sum_of_squares(chunk.values, absmax)

    if distinct and absmax:
        row = torch.from_numpy(distinct.values).to(dtype)[None]
        squares = add_unplaced(Chunk(row, absmax, smallest, None, distinct.counts))
        advance(source.values * (len(targets) - len(by_place)))
    for region in source.regions(multiple) if absmax and by_place else ():
        values = source.read(region, dtype)
        if magnitudes.non_finite:
            values.nan_to_num_(0, 0, 0)
        chunk = Chunk(values, absmax, smallest, magnitudes.row_absmax(region))
        squares += 0 if distinct else add_unplaced(chunk)
        for target in by_place:
            tallies[target][1].add_scaled(chunk, target)
            advance(values.numel())
    norm, repeats = math.sqrt(squares), source.repeats
    losses = {
        target.name: Losses((scaled if target.is_block else plain).loss(norm, repeats), scaled.loss(norm, repeats))
        for target, (plain, scaled) in tallies.items()
    }
    return replace(
        survey,
        losses=losses,
        magnitudes={power: count * repeats for power, count in magnitudes.powers.items()},
        largest=absmax,
        norm_over_largest=norm * math.sqrt(repeats),
        not_finite=magnitudes.non_finite * repeats,
    )


def _first_reading(
    source: ChunkReader, multiple: int, targets: Sequence[Target], advance: Callable[[int], None]
) -> tuple[Magnitudes, Distinct | None]:
    magnitudes = Magnitudes()
    row_is_cut = source.data.shape[-1] > sources.CHUNK - multiple
    needs_row_absmax = row_is_cut and any(target.group is Whole.ROW for target in targets)
    if not needs_row_absmax and (distinct := count_distinct(source, advance)):
        magnitudes.add_distinct(distinct)
        return magnitudes, distinct
    for region in source.regions(multiple):
        advance(magnitudes.add(source, region))
    return magnitudes, None
