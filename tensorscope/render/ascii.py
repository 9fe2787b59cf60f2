"""Stand-ins for terminals without box characters. Each is as wide as what it replaces."""

import re
import unicodedata
from functools import cache

from rich.cells import cell_len

_STAND_INS = {
    "-": "─━╌┄−–—╴╶╸╺",
    "|": "│┃╎┆▏▎▍▕",
    "#": "█▌▋▊▉▐■▇▆▅▀║╔╗╚╝",
    "%": "▓",
    "=": "▒▄▃≡═",
    ":": "░",
    "_": "▁▂",
    ".": "·…⋯⋮",
    "x": "×✗▚",
    "/": "÷▞╱",
    "*": "•●◆★",
    "o": "○◇°",
    ">": "→▸▶›≥⇒❯",
    "<": "←◂◀‹≤",
    "^": "↑▲▴",
    "v": "↓▼▾√",
    "~": "≈",
    "u": "µ",
    "+": "±✓",
    "!": "≠⚠",
    "'": "‘’",
    '"': "“”",
    " ": "\u2800",
}
_TABLE = {character: stand_in for stand_in, characters in _STAND_INS.items() for character in characters}
# One by one, these would read as something else: ctrl+v, a comparison, a hexadecimal or a decimal number.
_PHRASES = {"↑↓": "v^", "↑ ↓": "^/v", "← →": "</>", " → ": "-->", "→ ": "->"}
_PHRASE_OR_PRODUCT = re.compile("|".join([*_PHRASES, r"(?<=\w)[×·](?=[\w(])"]))


def to_ascii(text: str) -> str:
    if text.isascii():
        return text
    return "".join(map(_stand_in, _PHRASE_OR_PRODUCT.sub(lambda found: _PHRASES.get(found[0], "*"), text)))


@cache
def _stand_in(character: str) -> str:
    if character.isascii():
        return character
    if character in _TABLE:
        return _TABLE[character]
    if "\u2500" <= character <= "\u257f":
        return "+"
    if "\u2580" <= character <= "\u259f" or "\u2800" <= character <= "\u28ff":
        return "*"
    base = unicodedata.normalize("NFKD", character)[0]
    return (base if base.isascii() else "?") * cell_len(character)


def needs_ascii(encoding: str | None) -> bool:
    try:
        "╭█▸→".encode(encoding or "ascii")
    except (UnicodeError, LookupError):
        return True
    return False
