from hypothesis import given
from hypothesis import strategies as st

from tensorscope.core.gpus import REFERENCE
from tensorscope.protocol.bench_file import load_run
from tensorscope.render.ascii import to_ascii
from tensorscope.render.bench.plots import roofline_plot
from tensorscope.render.plot import MARKERS, Axis, Series, plot
from tests.bench.samples import RECORDED

points = st.lists(st.tuples(st.floats(), st.floats()), max_size=6)


@given(st.lists(points, max_size=3), st.integers(0, 50), st.integers(0, 14), st.booleans(), st.booleans())
def test_any_data_fills_exactly_the_asked_size(curves, width, height, log_x, log_y):
    series = [Series("名前", curve) for curve in curves]
    lines = plot(series, width, height, Axis("x", log_x), Axis("y", log_y))
    assert [line.cell_len for line in lines] == [width] * height


def test_series_differ_without_colour_or_braille():
    assert len(set(to_ascii(MARKERS + "⠒"))) == len(MARKERS) + 1
    run = load_run(RECORDED)
    legend, *rows = (to_ascii(line.plain) for line in roofline_plot(run, run.fastest, REFERENCE, 76, 14))
    assert "A H100" in legend and "B this device" in legend
    assert all(letter in "".join(rows) for letter in "AB")


def test_points_land_on_their_ticks():
    series = [Series("a", [(1, 0), (100, 4)], line=False), Series("b", [(10, 2)], line=False)]
    assert [line.plain.rstrip() for line in plot(series, 23, 8, Axis(log=True))] == [
        "■ a  ▲ b",
        "4┤                    ■",
        " │",
        "2┤          ▲",
        " │",
        "0┤■",
        " └┬─────────┬─────────┬",
        "  1        10       100",
    ]
