import io

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.text import Text

from tensorscope.ui.textual_patches.pacing import Backlog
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
    cells = (screen.buffer[0][x] for x in range(40))
    return [cell.bg if cell.data == " " and not cell.reverse else cell for cell in cells]


@pytest.mark.parametrize("colours", ["standard", "256", "truecolor"])
@given(st.lists(st.sampled_from(STYLES), max_size=10))
def test_dropping_repeated_colours_changes_no_cell(colours, styles):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=colours)
    console.print(Text.assemble(*((f"{n}m" if n % 3 else "  ", style) for n, style in enumerate(styles))), end="")
    line = console.file.getvalue()
    assert picture(without_repeats(line)) == picture(line)
    assert len(without_repeats(line)) <= len(line)


@pytest.mark.parametrize(("answers_after", "frames"), [(None, range(10, 16)), (0.002, range(90, 91))])
def test_a_held_key_queues_under_a_second_and_a_quick_terminal_misses_no_frame(answers_after, frames):
    backlog, sent = Backlog(), 0
    for press in range(90):
        now = 100 + press / 30
        backlog.pressed("down", now)
        if not backlog.wait(now):
            sent += 1
            if backlog.sent(2000, now) and answers_after:
                backlog.answered(now + answers_after)
    assert sent in frames
    backlog.pressed("up", now + 0.01)
    assert not backlog.wait(now + 0.01)


def test_a_held_key_is_paced_on_a_machine_that_handles_it_late():
    backlog = Backlog()
    for now in (100, 100.03):
        backlog.pressed("down", now, waited=0.5)
    backlog.sent(4000, 100.54)
    assert backlog.wait(100.56) > 0.3
