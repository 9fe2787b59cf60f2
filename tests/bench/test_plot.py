from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorscope.core.bench.kinds import Kernel
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.gpus import REFERENCE
from tensorscope.protocol.bench_file import load_run
from tensorscope.render.ascii import to_ascii
from tensorscope.render.bench.roofline import roofline_plot
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.plot import MARKERS, Axis, Label, Series, plot
from tests.bench.samples import H100, OTHER_CPU, RECORDED, made_up, throttled

points = st.lists(st.tuples(st.floats(), st.floats()), max_size=6)


@given(st.lists(points, max_size=3), st.integers(0, 50), st.integers(0, 14), st.booleans(), st.booleans())
def test_any_data_fills_exactly_the_asked_size(curves, width, height, log_x, log_y):
    series = [Series("名前", curve) for curve in curves]
    lines = plot(series, width, height, Axis("x", log_x), Axis("y", log_y))
    assert [line.cell_len for line in lines] == [width] * height


def test_series_differ_without_colour_or_braille():
    assert len(set(to_ascii(MARKERS + "⠒"))) == len(MARKERS) + 1


@pytest.mark.parametrize(("width", "height"), [(56, 8), (76, 12), (116, 16), (116, 25), (196, 34)])
def test_the_roofline_names_its_parts_in_words(width, height):
    for run in (load_run(RECORDED), load_run(OTHER_CPU), throttled()):
        for row in run.timed[:: max(1, len(run.timed) // 6)]:
            lines = roofline_plot(run, row, REFERENCE, None, width, height)
            text = "\n".join(line.plain for line in lines)
            assert [line.cell_len for line in lines] == [width] * height
            words = ["memory-bound", "compute-bound", "FLOPs a byte"] + ["FLOP/s ", "B/s", "ridge"] * (height > 8)
            assert [word for word in words if word not in text] == [], text
            assert "?" not in to_ascii(text)


def test_both_sides_of_the_ridge_have_points():
    run = load_run(RECORDED)
    bounds = {
        result.case.kernel: own_roof(run, result.case).bound(result.case) for result in (*run.kernels, run.fastest)
    }
    assert bounds == dict.fromkeys(Kernel, "memory") | {None: "compute"}


def test_a_label_takes_the_first_free_place_and_covers_nothing():
    labels = [Label(["too long for the plot", name], [(5, 1)], [(0, 1), (0, -1)]) for name in ("名", "b", "c")]
    lines = plot([Series("", [(5, 1)], line=False)], 16, 3, Axis(include=[0, 10]), Axis(ticks=[1]), labels=labels)
    assert lines[0].plain == "1┤     b ■ 名   "


def test_a_faster_row_never_has_the_shorter_bar():
    mixed = made_up(H100, (1000, 1000, 1000, 2e9 / 400e12))
    mixed = replace(mixed, rows=(*made_up(H100, (1000, 1000, 1000, 2e9 / 60e12), dtype="float32").rows, *mixed.rows))
    for run, full in ((load_run(RECORDED), load_run(RECORDED).fastest.flop_per_s), (mixed, 989.4e12)):
        table = ResultTable(run, REFERENCE, 200)
        for result in run.timed:
            line = table.line(result).plain
            eighths = sum(line.count(block) * size for size, block in enumerate("▏▎▍▌▋▊▉█", start=1))
            assert eighths == pytest.approx(48 * 8 * result.flop_per_s / full, abs=1)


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
