"""Restyle only what a change of focus can affect.

Textual restyles everything inside the outermost frame with a `:focus-within` rule, even when the focus stays inside
that frame, so each move between two fields of a form would restyle the whole form. Here such a rule may
style only the widget that it tests, or a direct child of it.
"""

from textual.screen import Screen
from textual.widget import Widget


class FocusStylesScreen(Screen[None]):
    def _update_focus_styles(self, focused: Widget | None = None, blurred: Widget | None = None) -> None:
        entered, left = (set(widget.ancestors_with_self if widget else ()) for widget in (focused, blurred))
        inside = {inner for node in entered ^ left for inner in (node, *node.children)}
        # The flag marks the nodes that a `:focus-within` rule may style, and not those that hold the focus.
        self.app.stylesheet.update_nodes(node for node in inside if node._has_focus_within)
