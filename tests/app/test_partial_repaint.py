import io

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.text import Text

from tensorscope.ui.textual_patches.partial_repaint import without_repeats

STYLES = [
    "",
    "bold",
    "red",
    "bright_blue on bright_red",
    "reverse on #102030",
    "#000000 on #ffeedd",
    "#000000 on #38404a",
]


def picture(line):
    screen = pyte.Screen(40, 1)
    pyte.Stream(screen).feed(line + "end")
    return [screen.buffer[0][x] for x in range(40)]


@pytest.mark.parametrize("colours", ["standard", "256", "truecolor"])
@given(st.lists(st.sampled_from(STYLES), max_size=10))
def test_dropping_repeated_colours_changes_no_cell(colours, styles):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=colours)
    console.print(Text.assemble(*((f"{n}m", style) for n, style in enumerate(styles))), end="")
    line = console.file.getvalue()
    assert picture(without_repeats(line)) == picture(line)
    assert len(without_repeats(line)) <= len(line)
