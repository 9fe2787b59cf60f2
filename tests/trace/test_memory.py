import gc
import re
import sys
import tracemalloc
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.utils.checkpoint import checkpoint

import tensorscope
from tensorscope.engine.observe import ledger
from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import report_json
from tensorscope.render.trace.printed import printed_report

LOOP = """
model = nn.Sequential(nn.Linear(8, 32, bias=False), nn.GELU(), nn.Linear(32, 4, bias=False))
optimizer, kept, total, cache = torch.optim.AdamW(model.parameters()), [], 0, torch.zeros(0, 4)
model.log = {"outputs": []}
for step in range(10**9):
    out = model(torch.randn(64, 8))
    loss = out.square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    EXTRA
"""
WEIGHT_BYTES, OUT_BYTES = 4 * (8 * 32 + 32 * 4), 4 * 64 * 4


def loop(extra="pass"):
    return LOOP.replace("EXTRA", extra)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 4)), (32, 16)),
        (lambda: nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), (1, 64)),
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)), (4, 3, 12, 12)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (4, 8, 16)),
        (lambda: Checkpointed(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)), (32, 16)),
    ],
)
def test_the_peak_is_memtrackers(build, shape):
    def step():
        model(torch.ones(shape)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    with tensorscope.trace() as report:
        model = build()
        optimizer = torch.optim.AdamW(model.parameters())
        step()
        step()
    tracker = MemTracker()
    tracker.track_external(model, optimizer)
    with tracker:
        step()
    assert report.memory.peak_bytes == tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    with tensorscope.trace() as midway:
        step()
    assert midway.memory.peak_bytes == pytest.approx(report.memory.peak_bytes, rel=0.01)


def test_the_peak_by_line_counts_a_storage_once(profile):
    memory = profile("""
        a = torch.ones(1000)
        view = a[::2]
        b = torch.ones(3, 1000)
        del b
        c = torch.ones(2, 1000, dtype=torch.float64)
        del a, c
    """).memory
    assert (memory.peak_bytes, memory.peak_at.code[:3]) == (20_000, "c =")
    assert [(row.code[0], row.bytes, row.shape, row.dtype) for row in memory.lines] == [
        ("c", 16_000, (2, 1000), "float64"),
        ("a", 4000, (1000,), "float32"),
    ]


def test_a_steady_loop_peaks_in_its_second_step_and_does_not_grow(profile):
    memory = profile(loop(), steps="5").memory
    assert (memory.peak_at.step, memory.peak_at.phase, memory.growth) == (2, "backward", [])
    assert (memory.by_kind.parameters, memory.by_kind.optimizer) == (WEIGHT_BYTES, 2 * WEIGHT_BYTES + 8)
    assert memory.by_kind.total == sum(row.bytes for row in memory.lines) == memory.peak_bytes
    assert max(moment.held.total for moment in memory.timeline) == memory.peak_bytes


def test_a_librarys_line_comes_with_the_users(profile):
    found = profile("""
        library = {}
        exec(compile("def twice(x): return x.repeat(2)", "/lib/site-packages/tools.py", "exec"), library)
        y = library["twice"](torch.ones(10))
    """)
    for row in (found.memory.lines[0], found.copies[0]):
        assert (row.file, row.caller.code[:3]) == ("/lib/site-packages/tools.py", "y =")


def test_running_out_of_memory_still_gives_the_report(profile):
    found = profile("kept = torch.ones(1000)\ntorch.empty(10**15)")
    assert (found.memory.out_of_memory.line, found.memory.lines[0].line) == (3, 2)
    assert "ran out of memory at" in printed_report(found, 200).plain
    assert profile("try: torch.empty(10**15)\nexcept RuntimeError: pass").memory.out_of_memory is None


@pytest.mark.parametrize(
    ("extra", "holder", "through_graph", "per_step"),
    [
        ("kept.append(out.detach())", "kept", False, OUT_BYTES),
        ("model.log['outputs'].append(out.detach())", "model.log['outputs']", False, OUT_BYTES),
        ("cache = torch.cat([cache, out.detach()])", "cache", False, OUT_BYTES),
        ("total = total + model(torch.ones(64, 8)).sum()", "total", True, None),
    ],
)
def test_a_leak_has_a_rate_and_a_holder(profile, extra, holder, through_graph, per_step):
    first = profile(loop(extra), steps="8").memory.growth[0]
    assert (first.holder, first.through_graph) == (holder, through_graph)
    assert first.bytes_per_step == per_step if per_step else first.bytes_per_step > 64 * 32 * 4


@pytest.mark.parametrize(
    ("extra", "is_sliced"),
    [("kept.append(out.detach()[-1])", True), ("kept += out.detach()", False), ("kept.append(out.detach())", False)],
)
def test_a_leak_through_small_views_is_told_to_clone(profile, extra, is_sliced):
    found = profile(loop(extra), steps="3")
    assert found.memory.growth[0].through_view == is_sliced == ("keep .clone()" in printed_report(found, 200).plain)


@pytest.mark.parametrize(
    "extra",
    ["kept = [*kept[-2:], out.detach()]", "kept.append(loss.item())", "best = out.clone() if step == 3 else None"],
)
def test_what_stops_growing_is_no_leak(profile, extra):
    assert profile(loop(extra), steps="9").memory.growth == []


def test_a_pile_without_an_optimizer(profile):
    source = "model, kept = nn.Linear(8, 8), []\nfor _ in range(20): kept.append(model(torch.ones(4, 8)){})"
    first = profile(source.format(".tanh().sum()")).memory.growth[0]
    assert "kept" in first.holder and (first.through_graph, first.bytes_per_step) == (True, None)
    assert profile(source.format(".tanh().sum().item()")).memory.growth == []


def test_the_limit():
    with tensorscope.trace(max_memory=400):
        torch.ones(100)
    with pytest.raises(AssertionError, match="400 B at the peak, over the limit of 399 B"):  # noqa: SIM117
        with tensorscope.trace(max_memory=399):
            torch.ones(100)


def test_neither_our_memory_nor_the_report_grows_with_ten_times_the_steps(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_MOMENTS", 4)
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def after(steps):
        for _ in range(steps):
            model(torch.ones(2, 4).t().reshape(2, 4)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        written = len(report_json(TraceReport(report._findings())))
        sys._clear_type_cache()
        gc.collect()
        return written, tracemalloc.get_traced_memory()[0]

    with tensorscope.trace() as report:
        after(3)
        tracemalloc.start()
        try:
            few, many = after(60), after(540)
        finally:
            tracemalloc.stop()
    assert many[0] - few[0] < 100 and many[1] - few[1] < 4000


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/trace.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {})
    assert "Alive at the peak" in capsys.readouterr().out
