"""Collect what can be done here from the bindings that widgets declare."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from textual.binding import Binding
from textual.dom import DOMNode

_SPELLINGS = {"escape": "esc", "question_mark": "?", "slash": "/", "pageup": "pgup", "pagedown": "pgdn"}
_ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
_ARROW_NAMES = {arrow: name for name, arrow in _ARROWS.items()}


@dataclass(frozen=True)
class KeyAction:
    node: DOMNode
    binding: Binding

    @property
    def key(self) -> str:
        """In ASCII, arrows are spelled out, since ^ already means ctrl."""
        arrows = re.findall("[↑↓←→]", self._symbol)
        if not (arrows and self.node.app.has_class("-ascii")):
            return self._symbol
        return "arrows" if len(arrows) > 2 else "/".join(_ARROW_NAMES[arrow] for arrow in arrows)

    @property
    def _symbol(self) -> str:
        if self.binding.key_display:
            return self.binding.key_display
        from textual.keys import key_to_character

        key = self.binding.key.split(",")[0]
        if key in _SPELLINGS or key in _ARROWS:
            return (_SPELLINGS | _ARROWS)[key]
        if key[0] == "f" and key[1:].isdigit():
            return key.upper()
        character = key_to_character(key)
        return character if character and character.isprintable() and character != " " else key.replace("ctrl+", "^")

    @property
    def meaning(self) -> str:
        """The tooltip is the long form of the description."""
        return self.binding.tooltip or self.binding.description


def actions_of(node: DOMNode) -> Iterator[KeyAction]:
    """The described bindings that our own classes declare; Textual's editing keys need no listing."""
    for kind in type(node).__mro__:
        if kind.__module__.startswith("tensorscope."):
            for binding in vars(kind).get("BINDINGS", ()):
                if binding.description:
                    yield KeyAction(node, binding)
