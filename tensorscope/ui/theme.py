"""The dark and light themes. Hues follow Okabe and Ito's palette for colour-blind viewers."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

# Each colour as (dark, light).
_PALETTE = {
    "background": ("#12151c", "#ffffff"),
    "surface": ("#1e2430", "#e9edf3"),
    "frame": ("#566177", "#8590a3"),
    "foreground": ("#e2e6ee", "#14181f"),
    "muted": ("#8f9aae", "#566072"),
    "red": ("#ff8262", "#b83a00"),
    "green": ("#3ecf9f", "#00704f"),
    "yellow": ("#f2b93b", "#8f5c00"),
    "blue": ("#62b6f0", "#005fa3"),
    "magenta": ("#e39bc6", "#a03478"),
    "cyan": ("#8fdfe6", "#006c78"),
}
# The same among a terminal's sixteen. Its yellow and cyan cannot be read on white, so others stand in there.
_GREYS = {"background": (0, 15), "surface": (0, 7), "frame": (8, 8), "foreground": (15, 0), "muted": (7, 8)}
_HUES = {"red": (9, 1), "green": (2, 2), "yellow": (11, 5), "blue": (12, 4), "magenta": (13, 13), "cyan": (14, 12)}


def _colours(dark: bool) -> dict[str, str]:
    return {name: pair[0 if dark else 1] for name, pair in _PALETTE.items()}


def app_theme(dark: bool) -> Theme:
    colours = _colours(dark)
    return Theme(
        name="dark" if dark else "light",
        dark=dark,
        primary=colours["blue"],
        secondary=colours["magenta"],
        accent=colours["blue"],
        warning=colours["yellow"],
        error=colours["red"],
        success=colours["green"],
        foreground=colours["foreground"],
        background=colours["background"],
        surface=colours["surface"],
        panel=colours["surface"],
        variables={"border": colours["blue"], "border-blurred": colours["frame"], "text-muted": colours["muted"]},
    )


def sixteen_colours(dark: bool, greys_only: bool) -> dict[tuple[int, int, int], int]:
    """The ANSI number for each of the theme's colours."""
    colours, numbers = _colours(dark), _GREYS if greys_only else _GREYS | _HUES
    return {Color.parse(colours[name]).rgb: pair[0 if dark else 1] for name, pair in numbers.items()}


def named_colours(dark: bool) -> TerminalTheme:
    """What the colour names in `render.styles` become."""
    rgb = {name: Color.parse(colour).rgb for name, colour in _colours(dark).items()}
    hues = [rgb[name] for name in ("red", "green", "yellow", "blue", "magenta", "cyan", "foreground")]
    return TerminalTheme(rgb["background"], rgb["foreground"], [rgb["surface"], *hues], [rgb["muted"], *hues])
