"""What each colour means.

These are the terminal's named colours, so headless output follows the user's scheme, and the app's
themes map them to a palette that is safe for colour-blind viewers. No meaning rests on colour alone.
"""

MUTED = "bright_black"
FRAME = "#6e788c"
"""For frames that we draw ourselves. It suits a dark and a light background."""
STRONG = "bold"
ACCENT = "blue"
KEY = "bold blue"
GOOD = "green"
CAUTION = "yellow"
BAD = "red"
CURSOR = "bold reverse"

# For series in a chart and parts of a whole, in the order that keeps neighbours apart.
SERIES = ("blue", "yellow", "green", "magenta", "cyan", "red")
