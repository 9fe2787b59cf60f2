import dataclasses
import json
import random
from pathlib import Path

import pytest
from rich.text import Text

from tensorscope.core.errors import InputError
from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import MOST_ROWS, load_report, report_json
from tensorscope.render.trace.compute import bench_settings
from tensorscope.render.trace.entries import column_widths, entry_row
from tensorscope.render.trace.page import detail_lines, summary_lines
from tensorscope.render.trace.printed import printed_report
from tensorscope.render.trace.report import sections_of
from tests.trace.test_memory import loop

RELEASED = Path(__file__).parents[1] / "samples/trace-format-1.json"
EVERYTHING = "kept.append(out.detach().t().contiguous()); out.t().contiguous(); loss.item(); loss / 0"
ODD = [None, True, -1, 0, 1, 10**30, 10**31, -0.5, 1e308, 1e-320, float("nan"), "", "[/b]\x1b[2J\0\ud800", [], [0], {}]


@pytest.fixture
def reports(profile):
    real, fake = profile(loop(EVERYTHING), steps="3", nan="on"), profile(loop(EVERYTHING), fake="on")
    return [TraceReport(found, "train.py", 1, 2) for found in (real, fake)]


def test_a_report_reads_back_as_it_was(reports, tmp_path):
    for report in reports:
        (tmp_path / "r.json").write_text(report_json(report))
        assert load_report(tmp_path / "r.json") == report


def test_the_releases_report_opens_whole():
    found, stored = load_report(RELEASED).findings, json.loads(RELEASED.read_text())
    read = json.loads(json.dumps(dataclasses.asdict(found)))
    for name in ("copies", "warnings"):
        assert stored[name] and all(
            old.items() <= new.items() for old, new in zip(stored[name], read[name], strict=True)
        )
    assert found.memory is None and "heads.py:3" in printed_report(found, 80).plain


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schema": 2}, "upgrade it"),
        ({"copies": [{}]}, r"copies\[0\].file is missing"),
        ({"notes": [""] * (MOST_ROWS + 1)}, "at most 20,000"),
        ({"notes": ["x" * 16_000_000]}, "over 16 MB"),
    ],
)
def test_refusals(tmp_path, change, words):
    (tmp_path / "r.json").write_text(json.dumps(json.loads(RELEASED.read_text()) | change))
    with pytest.raises(InputError, match=words):
        load_report(tmp_path / "r.json")


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


def test_a_damaged_report_is_refused_or_drawn(reports, tmp_path):
    chance, texts, drawn = random.Random(0), list(map(report_json, reports)), 0
    for _ in range(100):
        damaged = json.loads(chance.choice(texts))
        for holder, key in chance.sample(list(places_in(damaged)), chance.randint(1, 2)):
            alike = [each for each in ODD if type(each) is type(holder[key])]
            holder[key] = chance.choice(alike if alike and chance.random() < 0.8 else ODD)
        (tmp_path / "r.json").write_text(json.dumps(damaged))
        try:
            found = load_report(tmp_path / "r.json").findings
        except InputError:
            continue
        width, height, drawn = chance.randint(1, 200), chance.randint(1, 50), drawn + 1
        bench_settings(found.compute)
        for section in sections_of(found):
            lines = summary_lines(section, [Text("train.py")], width, height)
            assert len(lines) <= height
            for entry in section.entries[:1]:
                lines.append(entry_row(entry, column_widths(section.entries, width)))
                lines += detail_lines(entry, entry.source, None, width, height)
            assert "\x1b" not in "".join(line.plain for line in lines)
    assert 20 < drawn < 80
