"""The Storage panel: a band for each storage, with a note on how it was read."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tensorscope.core.text import units
from tensorscope.protocol.tensor import Colouring
from tensorscope.render.styles import CAUTION, MUTED
from tensorscope.render.tensor import sentences
from tensorscope.render.tensor.band import Band, RowKind, is_temporary
from tensorscope.render.tensor.lines import Line, fitted, gap, words
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene

_NOTE_WIDTH = 22
_WIDEST_CELL = 9
_ROWS_BEFORE_GAPS = 2


def bands_of(pictures: Sequence[Picture]) -> list[Band]:
    """The result comes last, together with the inputs that it is a view of."""
    with_slots, result = [each for each in pictures if each.facts.layout and each.facts.slots], pictures[-1]
    shared = [e for e in with_slots if (e.facts.storage, e.facts.dtype) == (result.facts.storage, result.facts.dtype)]
    apart = [Band([each], is_result=False) for each in with_slots if each not in shared]
    return [*apart, Band(shared, is_result=True)] if shared else apart


class Strip:
    """Where everything goes, for one size. It does not depend on the cursor."""

    def __init__(self, scene: Scene, pictures: Sequence[Picture], width: int, height: int) -> None:
        self._scene, self._width = scene, width
        bands = bands_of(pictures)
        is_computed = (
            bool(scene.inputs) and scene.result.show_cursor and scene.result.details.colouring is Colouring.VALUE
        )
        # Without a line for each, how the inputs were read tells more than where the result went.
        is_result_kept = not is_computed or len(bands) == 1
        kept = [*bands[: max(height - 1, 0)], *bands[-1:]] if is_result_kept else bands[: max(height, 1)]
        self.bands = bands = bands if len(bands) <= height else kept
        labels = [band.label for band in bands]
        labels += [label for band in bands for label, _ in band.numbers if height > len(bands)]
        self._label_width = 2 + max(map(len, labels), default=0)
        self._room = max(width - self._label_width - 1, 1)
        self._has_notes = len(pictures) > 1 and is_computed and self._room >= 2 * _NOTE_WIDTH
        self._beside_notes = self._room - (_NOTE_WIDTH - 1) * self._has_notes
        # Storages that only just fit are shown whole, and their notes make way.
        only_just_fit = self._beside_notes < max((band.whole_width for band in bands), default=0) <= self._room
        for band in bands:
            band.values_width = self._room if only_just_fit else self._beside_notes
            band.map_width = self._beside_notes
        # The line above the panel works out the cursor's slot, unless it is busy with the inputs.
        has_working = bool(scene.inputs) and scene.result.show_cursor
        self._has_formula = has_working and not self._has_notes and height > len(bands) + 1
        self._has_ruler = len(bands) > 1 and self._widen_cells() and height - self._has_formula > len(bands)
        self._align_short_bands()
        self._is_spaced = False
        spare = self._choose_rows(height - self._has_formula - self._has_ruler)
        if has_working and not self._has_formula and spare > self._is_spaced:
            self._has_formula, spare = True, spare - 1
        self._has_gap = self._has_formula and spare > 0
        self.height = height - spare + self._has_gap
        if len(bands) == 1:
            self._widen_cells()

    def _widen_cells(self) -> bool:
        """If every storage fits on a line, they get cells of one width, and so can share their slot numbers."""
        width = min(self.bands[0].values_width // max(band.count for band in self.bands), _WIDEST_CELL)
        if width < max(band.cell_width for band in self.bands):
            return False
        for band in self.bands:
            band.cell_width = width
        return True

    def _align_short_bands(self) -> None:
        """Storages that fit on a line stand in columns, with their digits under the slot numbers."""
        cell_width = max((band.cell_width for band in self.bands), default=0)
        value_width = max((band.value_width for band in self.bands), default=0)
        for band in self.bands:
            if band.count * cell_width <= (band.values_width if self._has_ruler else self._beside_notes):
                band.cell_width, band.value_width = cell_width, value_width

    def _choose_rows(self, height: int) -> int:
        """Each band in turn gets its next most telling row. Gives the lines that are left."""
        wanted = {band: self._rows_wanted(band) for band in reversed(self.bands)}
        spare = height
        for turn in range(max(_ROWS_BEFORE_GAPS + 1, *map(len, wanted.values()), 0)):
            if turn == _ROWS_BEFORE_GAPS and spare >= len(wanted) - 1:
                self._is_spaced, spare = True, spare - max(len(wanted) - 1, 0)
            for band, rows in wanted.items():
                if turn < len(rows) and (spare > 0 or not turn):
                    band.rows, spare = sorted(rows[: turn + 1]), spare - 1
        self._keep_slot_numbers_apart()
        for band in sorted(self.bands, key=lambda band: band.count):
            rows, folds = [kind for kind in band.rows if kind != RowKind.MAP], math.ceil(band.count / band.fit)
            is_clear = folds <= 1 or len(self.bands) == 1 or (folds == 2 and RowKind.SLOTS in rows)
            if rows and is_clear and (more := len(rows) * folds - band.height) <= spare:
                band.rows, band.folds, spare = rows, folds, spare - more
            elif rows != band.rows:
                band.values_width = self._room
        return spare

    def _keep_slot_numbers_apart(self) -> None:
        """Values without slot numbers would be read by those of the band above, so the lower band takes the row."""
        for lower, upper in pairwise(reversed(self.bands)):
            if RowKind.SLOTS in upper.rows and RowKind.VALUES in lower.rows and RowKind.SLOTS not in lower.rows:
                upper.rows.remove(RowKind.SLOTS)
                lower.rows.insert(0, RowKind.SLOTS)

    def _covers_note(self, band: Band) -> bool:
        return RowKind.MAP not in band.rows and min(band.count, band.fit) * band.cell_width > self._beside_notes

    def grow_to(self, height: int) -> None:
        """Make the cells taller, if there is room for that."""
        if self.height + 2 * sum(band.folds for band in self.bands) <= height:
            for band in self.bands:
                band.rows = sorted([*band.rows, RowKind.ABOVE, RowKind.BELOW])

    def _rows_wanted(self, band: Band) -> list[RowKind]:
        """Beside other storages, the pattern of the reading tells more than a few values do."""
        rows = [RowKind.VALUES, *[RowKind.SLOTS] * (not self._has_ruler), *[RowKind.NUMBERS] * len(band.numbers)]
        if not band.is_whole:
            rows.insert(3 if len(self.bands) == 1 else int(band.picture is self._scene.result), RowKind.MAP)
        elif band.whole_width > self._beside_notes and band.picture is not self._scene.result:
            rows.append(RowKind.NOTE)
        return rows

    def _tops(self) -> Iterator[tuple[int, Band]]:
        y = self._has_formula + self._has_gap + self._has_ruler
        for band in self.bands:
            yield y, band
            y += band.height + self._is_spaced

    def slot_at(self, x: int, y: int) -> tuple[Picture, int] | None:
        for top, band in self._tops():
            if top <= y < top + band.height and x >= self._label_width:
                slot = band.slot_at(x - self._label_width, y - top)
                return None if slot is None else (band.picture, slot)
        return None

    def slots_a_row(self) -> int:
        return max(len(self.bands[-1].folded()[0]), 1) if self.bands else 1

    def lines(self) -> list[Line]:
        width, result = self._width, self._scene.result
        if not self.bands:
            told = " The storage is empty." if result.facts.layout else " It has no slots to show."
            return [fitted([words(told, MUTED)], width)]
        lines = [fitted(sentences.formula(result, width), width), *[[gap(width)]] * self._has_gap] * self._has_formula
        if self._has_ruler:
            numbers = self.bands[-1].slot_numbers(range(max(band.count for band in self.bands)))
            lines.append(fitted(fitted([words(" slot", MUTED)], self._label_width) + numbers, width))
        for top, band in self._tops():
            lines += [[gap(width)]] * (top - len(lines))
            note, note_row = self._note(band), RowKind.MAP if RowKind.MAP in band.rows else RowKind.VALUES
            for kind, label, cells in band.lines():
                line = fitted([gap(1), label], self._label_width) + cells
                if kind is RowKind.NOTE:
                    line += note
                elif note and kind is note_row and not self._covers_note(band):
                    line, note = [*fitted(line, self._notes_start()), gap(1), *note], []
                lines.append(fitted(line, width))
        return lines

    def _notes_start(self) -> int:
        used = (b.map_width if RowKind.MAP in b.rows else min(b.count, b.fit) * b.cell_width for b in self.bands)
        return min(self._label_width + max(used) + 2, self._width - _NOTE_WIDTH)

    def _note(self, band: Band) -> Line:
        if not self._has_notes:
            return []
        if band.picture is self._scene.result:
            is_wanted = band.picture.show_cursor and not self._has_formula
            return sentences.short_formula(band.picture, _NOTE_WIDTH - 1) if is_wanted else []
        return [words(sentences.access(band.picture.lit), CAUTION)] if band.picture.lit else []

    def title(self) -> str:
        facts, details = self._scene.result.facts, self._scene.result.details
        if facts.layout is None:
            return "Storage"
        slots = f"{facts.slots:,} × {facts.dtype}"
        parts = (
            [f"Storage {facts.storage}", slots] if len(self.bands) < 2 else ["Storage", f"{facts.storage} is {slots}"]
        )
        parts.append(units.size(facts.storage_bytes))
        if source := details.copied_from:
            parts.append(f"copied from {'a temporary' if is_temporary(source) else source}")
        if details.relatives:
            names = [relative.name for relative in details.relatives] + [""] * details.relatives_left_out
            parts.append(f"shared with {units.listing(names, 3)}")
        return " · ".join(parts)
