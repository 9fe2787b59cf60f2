"""The number and the format that every view of the pane shows."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from tensorscope.core.errors import InputError
from tensorscope.core.formats import Format, RealFormat
from tensorscope.core.formats.blocks import BlockFormat
from tensorscope.core.formats.codec import Number, as_float
from tensorscope.core.formats.differences import same
from tensorscope.core.formats.limits import special_values
from tensorscope.core.formats.parse import parse_element
from tensorscope.core.formats.stored import Element, Outcome, Stored, part_format, part_names
from tensorscope.core.formats.table import BFLOAT16
from tensorscope.core.formats.targets import Group, TargetFormat
from tensorscope.core.text.names import clip
from tensorscope.protocol.dtypes import Reported, StoreNumber, Stores
from tensorscope.render.dtypes.numbers import elided, exact
from tensorscope.render.dtypes.tables import REAL_FORMATS
from tensorscope.ui.panes.dtypes.block_selection import BlockSelection

_NAME_ROOM = 24
_LANDMARKS = {
    "subnormal": "the smallest subnormal",
    "tiny": "tiny, the smallest normal value,",
    "eps": "eps, the gap above 1,",
    "gapless": "the largest gapless integer",
    "max": "max, the largest value,",
    "min": "min, the lowest value,",
}


class Selection:
    """Keeps the value as it was entered, so that passing through a small format loses nothing."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._typed = "0.1"
        self._source = ""
        self._entered = self.element = parse_element(BFLOAT16, self._typed)
        self._entered_part = 0
        self._block_chosen = False
        self.block = BlockSelection(changed)
        self.scale: Group | None = None
        """What shares a scale in a cast, if the user has said."""
        self.only_matrices = False
        """Whether the cast view leaves out vectors."""
        self.bit = 0
        self.reported: Reported | None = None
        self._answered: tuple[str, Stores] = ("", {})
        """torch's last answer, with the question that it belongs to."""
        self._torch_differed = False

    @property
    def fmt(self) -> Format:
        return self.element.fmt

    @property
    def real_format(self) -> RealFormat:
        return part_format(self.fmt)

    @property
    def target(self) -> TargetFormat:
        """What tensors are cast to: the scalar format or the block format, whichever was chosen last."""
        return self.block.fmt if self._block_chosen else self.real_format

    @property
    def part(self) -> int:
        """The part of the element that has the cursor."""
        return min(self._entered_part, len(self.element.parts) - 1)

    @property
    def stored(self) -> Stored:
        return self.element.parts[self.part]

    @property
    def number(self) -> Number:
        return self.stored.wanted

    @property
    def question(self) -> StoreNumber:
        return StoreNumber.of(self.number)

    @property
    def stores(self) -> Stores | None:
        """None until torch has answered for this number."""
        question, stores = self._answered
        return stores if question == repr(self.question) else None

    @property
    def expects_remark(self) -> bool:
        """Whether torch's answer is likely to change the screen. A flipped bit leaves it nothing to round."""
        return self.reported is not None and (self._torch_differed or self.stored.outcome is not Outcome.EXACT)

    @property
    def text(self) -> str:
        """What to type for this value in this format. Bits and words such as `max` mean other things in others."""
        if self.fmt is self._entered.fmt:
            return self._typed
        with suppress(InputError):
            if same(parse_element(self.fmt, self._typed).parts[self.part].wanted, self.number):
                return self._typed
        return exact(self.number if isinstance(self.number, int) else as_float(self.number))

    @property
    def number_name(self) -> str:
        """As typed, unless that was bits, a landmark's name or more than one part."""
        text, plain_number = self.text, len(self.element.parts) == 1 and self.text not in _LANDMARKS
        if plain_number and len(text) <= _NAME_ROOM and not text.lower().startswith(("0x", "0b")):
            return text
        if isinstance(self.number, int):
            return str(self.number)
        return min(exact(as_float(self.number)), repr(as_float(self.number)), key=len)

    @property
    def title(self) -> str:
        if self._source:
            how = "in memory," if self.fmt is self._entered.fmt else "cast"
            return f"{clip(self._source, 36)} {how} as {self.fmt.name}"
        return f"{_LANDMARKS.get(self.text, elided(self.text, 36))} as {self.fmt.name}"

    @property
    def settings(self) -> dict[str, str]:
        source = self._source if self.fmt is self._entered.fmt else ""
        bit = self.part * self.real_format.bits + self.bit
        return {"dtype": self.fmt.name, "value": self.text, "source": source, "bit": str(bit)}

    def take_answer(self, number: Number, stores: Stores) -> None:
        self._answered = repr(StoreNumber.of(number)), stores
        self._torch_differed = any(
            not same(Stored.from_number(fmt, number).value, stores[fmt.name])
            for fmt in REAL_FORMATS
            if fmt.name in stores
        )

    def enter(self, text: str, fmt: Format | None = None, source: str = "") -> None:
        """Raises InputError, and then keeps the last good value."""
        element = parse_element(fmt or self.fmt, text)
        self._entered_part, self._block_chosen = 0, False
        self._replace(element, text.strip(), source)

    def choose(self, fmt: Format | BlockFormat) -> None:
        self._block_chosen = isinstance(fmt, BlockFormat)
        if isinstance(fmt, BlockFormat):
            self.block.set_format(fmt)
            self._changed()
            return
        numbers = [part.wanted for part in self._entered.parts]
        if len(part_names(fmt)) == 1:
            numbers = numbers[min(self._entered_part, len(numbers) - 1) :]
        self._show(self._entered if fmt is self._entered.fmt else Element.from_numbers(fmt, numbers))

    def turn(self, by: int, among: Sequence[Format | BlockFormat]) -> None:
        last_chosen = [self.block.fmt] * self._block_chosen
        current = next(fmt for fmt in (*last_chosen, self.fmt, self.real_format, self.block.fmt) if fmt in among)
        self.choose(among[(among.index(current) + by) % len(among)])

    def point_at(self, part: int, bit: int) -> None:
        """Within a part, only the editor has anything to redraw."""
        self.bit = bit
        if part != self.part:
            self._entered_part = part
            self._changed()

    def set_bits(self, pattern: int) -> None:
        self._edit(Stored.from_bits(self.real_format, pattern))

    def step(self, direction: int) -> bool:
        if beside := self.stored.neighbour(direction):
            self._edit(beside, str(beside.wanted) if beside.outcome is Outcome.WRAPPED else "")
        return beside is not None

    def jump(self, by: int) -> None:
        """Go to the next special value, or the one before."""
        specials = {
            name: Stored.from_number(self.real_format, n) for name, n in special_values(self.real_format).items()
        }
        names = list(specials)
        here = [name for name in names if specials[name].pattern == self.stored.pattern]
        last = self._typed if self._typed in here else here[-1] if here else None
        name = names[(names.index(last) + by) % len(names) if last else min(by, 0)]
        self._edit(specials[name], name)

    def _edit(self, stored: Stored, name: str = "") -> None:
        self._entered_part = self.part
        element = self.element.with_part(self.part, stored)
        self._replace(element, name if name and len(element.parts) == 1 else element.hex, "")

    def _replace(self, element: Element, typed: str, source: str) -> None:
        self._entered, self._typed, self._source = element, typed, source
        self._show(element)

    def _show(self, element: Element) -> None:
        self.element = element
        self.bit = min(self.bit, self.real_format.bits - 1)
        self._changed()
