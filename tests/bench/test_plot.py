from hypothesis import given
from hypothesis import strategies as st

from tensorscope.render.plot import Axis, Series, plot

points = st.lists(st.tuples(st.floats(), st.floats()), max_size=6)


@given(st.lists(points, max_size=3), st.integers(0, 50), st.integers(0, 14), st.booleans(), st.booleans())
def test_any_data_fills_exactly_the_asked_size(curves, width, height, log_x, log_y):
    series = [Series("名前", curve) for curve in curves]
    lines = plot(series, width, height, Axis("x", log_x), Axis("y", log_y))
    assert [line.cell_len for line in lines] == [width] * height


def test_points_land_on_their_ticks():
    series = [Series("a", [(1, 0), (100, 4)], line=False), Series("b", [(10, 2)], line=False)]
    assert [line.plain.rstrip() for line in plot(series, 23, 8, Axis(log=True))] == [
        "● a  ▲ b",
        "4┤                    ●",
        " │",
        "2┤          ▲",
        " │",
        "0┤●",
        " └┬─────────┬─────────┬",
        "  1        10       100",
    ]
