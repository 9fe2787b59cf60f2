"""One number in many formats, with what happens to it in each."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.formats import FloatFormat, RealFormat
from tensorscope.core.formats.codec import Number
from tensorscope.core.formats.differences import why_torch_differs
from tensorscope.core.formats.stored import Outcome, Stored
from tensorscope.core.formats.table import FLOAT32
from tensorscope.protocol.dtypes import Stores
from tensorscope.render.dtypes.bits import bit_string
from tensorscope.render.dtypes.numbers import OUTCOME_STYLES, fitted, signed_percent
from tensorscope.render.dtypes.tables import Cell, columns, muted, row_label, styled
from tensorscope.render.styles import BAD, CAUTION, STRONG

_WITH_ERROR = (Outcome.ROUNDED, Outcome.SUBNORMAL)
_WIDE = 110


def elsewhere(
    number: Number,
    formats: Sequence[RealFormat],
    current: RealFormat | None,
    stores: Stores | None,
    width: int,
    heading: bool,
) -> list[Text]:
    """Column widths depend on the width alone, so that nothing shifts while the number changes."""
    wide = width >= _WIDE
    digits = 13 if not wide else 16 if width < 160 else 24
    bits_room = min(66, width - digits - (60 if wide else 31))
    exponent_room = max((fmt.exponent_bits for fmt in formats if isinstance(fmt, FloatFormat)), default=0)
    if 3 + exponent_room + FLOAT32.mantissa_bits > bits_room:
        # float64 steps out of line, so that float32 stays whole.
        exponent_room = min(exponent_room, FLOAT32.exponent_bits)
    titles = [
        "",
        "bits".ljust(bits_room),
        "stored".ljust(digits + (not wide)),
        "error".ljust(18 * wide),
        "torch, if different",
    ]
    rows: list[list[Cell]] = [[muted(title) for title in titles]]
    for fmt in formats:
        stored = Stored.from_number(fmt, number)
        style = BAD if OUTCOME_STYLES[stored.outcome] == BAD else STRONG if fmt is current else ""
        value = styled([(fitted(stored.value, digits), style)])
        error, by_torch = _error(stored), _by_torch(stored, stores, wide)
        if by_torch and not wide:
            error = Text.assemble(error, by_torch) if len(error) + len(by_torch) <= 18 else by_torch[1:]
        rows.append([row_label(fmt, current), bit_string(stored, exponent_room, bits_room), value, error, by_torch])
    shown = 5 if wide else 4
    return columns([row[:shown] for row in rows], "<" * shown, width, 2 if wide else 1)[not heading :]


def _error(stored: Stored) -> Text:
    word = "" if stored.outcome is Outcome.ROUNDED else stored.outcome.value
    error = stored.relative_error if stored.outcome in _WITH_ERROR else None
    amount = "" if error is None else signed_percent(error)
    return styled([(word, OUTCOME_STYLES[stored.outcome]), (" " * bool(word and amount) + amount, "")])


def _by_torch(stored: Stored, stores: Stores | None, wide: bool) -> Text:
    """Only differences, so that the column stays still while torch is asked again."""
    value = (stores or {}).get(stored.fmt.name)
    if value is None or not (why := why_torch_differs(stored, value)):
        return Text()
    return Text.assemble((f"{fitted(value, 9)}: {why.brief}" if wide else f" torch {fitted(value, 9)}", CAUTION))
