"""What a stored value is, in labelled lines: formula, digits, error, neighbours, memory and torch's answer."""

from fractions import Fraction

from rich.text import Text

from tensorscope.core.formats import FloatFormat, IntFormat, codec
from tensorscope.core.formats.differences import Why, why_torch_differs
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.stored import Element, Outcome, Stored
from tensorscope.protocol.dtypes import Stores
from tensorscope.render.dtypes.bits import EXPONENT, MANTISSA, SIGN
from tensorscope.render.dtypes.numbers import OUTCOME_STYLES, error_of, exact, fitted, rough, signed_percent
from tensorscope.render.dtypes.tables import joined, muted
from tensorscope.render.styles import BAD, CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted

_LABEL = 9
_KIND_STYLES = {"subnormal": CAUTION, "infinity": BAD, "nan": BAD}


def facts(element: Element, active: int, stores: Stores | None, width: int, rows: int | None) -> list[Text]:
    """Four rows hold the essentials, and six everything. Without a limit, no digit is left out."""
    stored, room = element.parts[active], width - _LABEL
    roomy = rows is None or rows >= 6
    outcome, by_torch = _outcome(stored), _by_torch(stored, stores)
    if not roomy and stores and (_differs(stored, stores) or stored.outcome is not Outcome.EXACT):
        outcome = _first_that_fits(room, [outcome, by_torch], [_verdict(stored), by_torch], [by_torch])
    digits = _digits(stored.value, room, None if rows is None else max(1, rows - 5))
    labelled = [
        ("formula", _first_that_fits(room, [_formula(stored), _kind(stored)], [_formula(stored)])),
        *zip(["exactly", *[""] * len(digits)], digits, strict=False),
        ("error", outcome),
        ("between", neighbours(stored, room)),
    ]
    if roomy:
        labelled += [("memory", _memory(element)), ("torch", _by_torch(stored, stores, subject=""))]
    return [Text.assemble((label.ljust(_LABEL), MUTED), text) for label, text in labelled]


def _first_that_fits(room: int, *choices: list[Text]) -> Text:
    lines = [dotted(choice) for choice in choices]
    return next((line for line in lines if line.cell_len <= room), lines[-1])


def _formula(stored: Stored) -> Text:
    fmt = stored.fmt
    if isinstance(fmt, IntFormat):
        if fmt.is_bool:
            return Text("0 is False and 1 is True" if stored.pattern < 2 else "torch writes only 0 and 1")
        if not fmt.signed:
            return Text.assemble((str(stored.pattern), MANTISSA), ", in plain binary")
        sign, rest = divmod(stored.pattern, -fmt.min)
        weight = f" × −{rough(-fmt.min)} + "
        return Text.assemble((str(sign), SIGN), weight, (str(rest), MANTISSA), ", in two's complement")
    if not codec.is_finite(stored.value):
        return Text(fmt.specials.value)
    sign, exponent, mantissa = codec.split(fmt, stored.pattern)
    normal = stored.kind == "normal"
    line = Text.assemble(("+−"[sign], SIGN), " 2^(", (str(exponent), EXPONENT) if normal else "1", f" − {fmt.bias})")
    if fmt.mantissa_bits:
        whole = 1 << fmt.mantissa_bits if fmt.mantissa_bits <= 10 else f"2^{fmt.mantissa_bits}"
        line += Text.assemble(f" × ({int(normal)} + ", (str(mantissa), MANTISSA), f"/{whole})")
    return line


def _kind(stored: Stored) -> Text:
    kind = stored.kind if isinstance(stored.fmt, FloatFormat) else ""
    return Text.assemble((kind.replace("nan", "not a number"), _KIND_STYLES.get(kind, "")))


def _digits(value: float, room: int, rows: int | None) -> list[Text]:
    text, room = exact(value), max(room, 30)
    if rows is not None and len(text) > room * rows:
        mantissa, e, power = text.partition("e")
        ending = f"…{e}{power} ({len(mantissa.replace('.', '').lstrip('-0'))} digits)"
        text = mantissa[: room * rows - len(ending)] + ending
    return [Text.assemble((text[start : start + room], STRONG)) for start in range(0, len(text), room)]


def _verdict(stored: Stored) -> Text:
    return Text.assemble((stored.outcome.value, OUTCOME_STYLES[stored.outcome]))


def _outcome(stored: Stored) -> Text:
    fmt, limits = stored.fmt, limits_of(stored.fmt)
    if stored.outcome is Outcome.EXACT:
        return Text.assemble("none: ", _verdict(stored))
    causes = {
        Outcome.UNDERFLOW: f"the smallest {fmt.short} is {rough(limits.smallest)}",
        Outcome.OVERFLOW: f"the largest {fmt.short} is {rough(limits.max)}",
        Outcome.SATURATED: f"the largest {fmt.short} is {rough(limits.max)}",
        Outcome.WRAPPED: f"{fmt.short} counts modulo {rough(1 << fmt.bits)}",
        Outcome.NOT_ZERO: "anything but zero is True",
    }
    if stored.outcome in causes:
        return Text.assemble(_verdict(stored), f": {causes[stored.outcome]}")
    if stored.relative_error is None:
        return Text.assemble(f"{fmt.short} has ", _verdict(stored))
    return dotted([f"{error_of(stored)} ({signed_percent(stored.relative_error)})", _verdict(stored)])


def _differs(stored: Stored, stores: Stores) -> Why | None:
    return why_torch_differs(stored, stores[stored.fmt.name]) if stored.fmt.name in stores else None


def _by_torch(stored: Stored, stores: Stores | None, subject: str = "torch ") -> Text:
    if stored.outcome is Outcome.EXACT and not (stores and _differs(stored, stores)):
        return muted(f"{subject}has nothing to round")
    if stores is None:
        return Text()
    if stored.fmt.name not in stores:
        return muted(f"{subject}has no cast to {stored.fmt.short}")
    if why := _differs(stored, stores):
        return Text.assemble((f"{subject}stores {fitted(stores[stored.fmt.name], 20)}: {why.clause}", CAUTION))
    return muted(f"{subject}agrees")


def neighbours(stored: Stored, room: int) -> Text:
    if stored.kind == "nan":
        return muted("NaN is unordered, so it has no neighbours")
    spacing = ""
    if stored.spacing is not None and isinstance(stored.fmt, FloatFormat):
        spacing = f"spacing {rough(stored.spacing)}"
    each = min(24, (room - len(spacing) - 8) // 2)
    below, above = (stored.neighbour(direction) for direction in (-1, 1))
    wraps = any(side and side.outcome is Outcome.WRAPPED for side in (below, above))
    left, right = (fitted(side.value, max(each, 8)) if side else "nothing" for side in (below, above))
    if left == right and spacing:
        return Text(spacing)
    spare = min(41, room - len(left + right + spacing) - 5)
    between = Text("and")
    if below and above and spare >= 9 and not wraps and codec.is_finite(below.value) and codec.is_finite(above.value):
        between = _number_line(below.value, stored, above.value, spare)
    return dotted([Text.assemble(left, " ", between, " ", right), spacing, "wraps around" * wraps])


def _number_line(below: float, stored: Stored, above: float, width: int) -> Text:
    """The stored value between its neighbours, and the number that was rounded to it."""

    def column(number: codec.Number) -> int:
        return round((Fraction(number) - Fraction(below)) / (Fraction(above) - Fraction(below)) * (width - 1))

    cells = [("├", MUTED), *[("─", MUTED)] * (width - 2), ("┤", MUTED)]
    if below < stored.wanted < above:
        cells[column(stored.wanted)] = "┃", STRONG
    cells[column(stored.value)] = "●", MANTISSA
    return joined(cells)


def _memory(element: Element) -> Text:
    order = "lowest address first" if len(element.memory) > 1 else ""
    return dotted([element.memory.hex(" "), muted(order)])
