import contextlib
import gc
import math
import sys
import tracemalloc
import weakref

import einops
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from tensorscope.api.trace import trace
from tensorscope.engine.observe import ledger

MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]
x = torch.arange(24.0).view(4, 6)
heads = torch.ones(2, 5, 3, 4).transpose(1, 2)
mask = x[:, 0] > 0


def by_code(report):
    return {(row.code, row.backward): (row.count, row.bytes) for row in report.copies}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("work", "kind", "count", "nbytes", "words"),
    [
        (lambda: x.t().reshape(-1), "reshape", 1, 96, "reshape cannot give (24,) as a view"),
        (lambda: torch.flatten(x.t()), "reshape", 1, 96, "stride[0] = 4 × 6 = 24, but it is 1"),
        (lambda: einops.rearrange(x, "a b -> (b a)"), "reshape", 1, 96, "rearrange cannot give"),
        (lambda: x.t().contiguous(), "contiguous", 1, 96, "contiguous rewrites"),
        (lambda: heads @ heads.mT, "matmul", 2, 960, "@ folds an operand into (6, 5, 4)"),
        (lambda: torch.einsum("bhid,bhjd->bhij", heads, heads), "matmul", 2, 960, "einsum folds"),
        (lambda: x.half(), "cast", 1, 48, "from float32 to float16"),
        (lambda: torch.zeros(4, 6, dtype=torch.int8).copy_(x), "cast", 1, 24, "from float32 to int8"),
        (lambda: x.clone(), "clone", 1, 96, "separate copy"),
        (lambda: torch.cat([x, x]), "join", 1, 192, "every piece"),
        (lambda: x[mask], "gather", 1, 72, "Indexing"),
        (lambda: x.repeat(2, 1), "repeat", 1, 192, "every repetition"),
        (lambda: x.flip(0), "move", 1, 96, "never a view"),
    ],
)
def test_each_kind_of_copy(mode, work, kind, count, nbytes, words):
    with trace() as report, mode():
        work()
    (row,) = report.copies
    assert (row.file, row.line) == (__file__, work.__code__.co_firstlineno)
    assert (row.parts[0].kind, row.count, row.bytes, report.total_bytes) == (kind, count, nbytes, nbytes)
    assert words in row.cause


@pytest.mark.parametrize("mode", MODES)
def test_views_and_arithmetic_are_no_copies(mode):
    with trace() as report, mode():
        y = x.reshape(2, 12).contiguous().float().t()[1:].unsqueeze(0).expand(3, -1, -1) + 1
        y[0] = y[1]
        y[1] = 0
        (x @ x.t()).softmax(-1)
        torch.empty(3, 4, device="meta").t().reshape(-1)
        x[:0].clone()
    assert (report.copies, report.warnings, str(report).splitlines()[-1]) == ([], [], "Copies · none")


def test_compiled_code_still_compiles_and_is_mentioned_only_by_a_trace_in_which_it_ran():
    def step(value):
        sines = value.sin()
        torch._dynamo.graph_break()
        return sines * 2

    graphs, mentions = [], []
    compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)
    for work in (compiled, torch.sin, torch.compiler.disable(lambda value: value.sin()), compiled):
        with trace() as report:
            work(x)
        mentions.append(any("torch.compile" in note for note in report.notes))
    assert mentions == [True, False, False, True]
    assert len(graphs) == 2 and ".sin()" in graphs[0].code and all("dispatch" not in each.code for each in graphs)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.randoms(), st.sampled_from(MODES))
def test_a_reshape_is_listed_exactly_when_torch_copies(sizes, chance, mode):
    source = torch.zeros(sizes).permute(chance.sample(range(len(sizes)), len(sizes)))
    cut = chance.randint(0, len(sizes))
    with trace() as report, mode():
        result = source.reshape(math.prod(source.shape[:cut]), -1)
    assert report.total_bytes == (0 if result.data_ptr() == source.data_ptr() else source.nbytes)
    for row in report.copies:
        assert (row.parts[0].shape, row.parts[0].stride) == (source.shape, source.stride())
        assert "Merging dims" in row.cause


def test_a_call_is_named_after_python_has_specialised_it_and_without_source():
    code = compile("for _ in range(200):\n  y = (x\n    .t()\n    .reshape(len(x) * 6))", "<typed>", "exec")
    with trace() as report:
        exec(code, {"x": x})
    (row,) = report.copies
    assert (row.file, row.line, len(row.parts), row.count) == ("<typed>", 4, 1, 200)
    assert row.cause.startswith("reshape cannot")


def test_backward_is_marked_and_blamed_on_the_forward_line():
    weight = torch.ones(4, 6, requires_grad=True)
    with trace() as report:
        small = weight.half()
        loss = (small * 2).sum()
        loss.backward()
    assert by_code(report) == {("small = weight.half()", False): (1, 48), ("small = weight.half()", True): (1, 96)}


def test_a_copy_that_checkpointing_repeats_is_in_backward():
    def block(value):
        return value.t().reshape(-1).sin()

    with trace() as report:
        checkpoint(block, torch.ones(4, 6, requires_grad=True), use_reentrant=False).sum().backward()
    code = "return value.t().reshape(-1).sin()"
    assert by_code(report)[code, False] == by_code(report)[code, True] == (1, 96)
    assert "gradient" in [row.parts[0].kind for row in report.copies]


@pytest.mark.parametrize("mode", MODES)
def test_autocast_is_named_and_a_module_is_blamed_on_its_caller(mode):
    model = nn.Sequential(nn.Linear(6, 2, bias=False))
    with trace() as report, mode(), torch.autocast("cpu"):
        model(x)
    (row,) = report.copies
    assert (row.code, [(part.kind, part.bytes) for part in row.parts]) == (
        "model(x)",
        [("autocast", 48), ("autocast", 24)],
    )


@pytest.mark.gpu
def test_a_transfer_and_its_backward():
    weight = torch.ones(4, 6, requires_grad=True)
    with trace() as report:
        moved = weight.to(torch.accelerator.current_accelerator())
        (moved * 2).sum().backward()
    assert [(row.parts[0].kind, row.bytes, row.backward) for row in report.copies] == [
        ("transfer", 96, False),
        ("transfer", 96, True),
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("x[mask][:, 1] = 0", "lost-write"),
        ("x[mask][:, 1] += 1", "lost-write"),
        ("x[[0, 1]][0:1] = 5; y = x + 1", "lost-write"),
        ("x.t().reshape(-1).copy_(torch.ones(24))", "lost-write"),
        ("torch.nn.init.normal_(x[mask])", "lost-write"),
        ("x.t().contiguous()", "dropped-result"),
        ("x.to(torch.float16)", "dropped-result"),
        ("x[mask] += 1", None),
        ("x[mask, 1] = 0", None),
        ("x[1:][:, 1] = 0", None),
        ("x[1:] = x[mask]", None),
        ("x.reshape(-1).zero_()", None),
        ("y = x[mask]; y[0] = 1; y.tolist(); del y", None),
        ("y = x[mask].add_(1)", None),
        ("x[mask].add_(1).tolist()", None),
        ("kept = {}; kept.setdefault(0, x.clone()).add_(1)", None),
        ("torch.nn.Sequential(torch.nn.ReLU(inplace=True))(x[mask])", None),
        ("y = x.t().contiguous()", None),
        ("torch.nn.Linear(2, 2).half()", None),
    ],
)
def test_warnings(mode, code, kind):
    names = {"torch": torch, "x": x.clone(), "mask": mask}
    with trace() as report, mode():
        exec(f"\n{code}", names)
    assert [(warning.kind, warning.line) for warning in report.warnings] == ([(kind, 2)] if kind else [])
    if kind:
        assert torch.equal(names["x"], x)


def test_a_failed_view_is_explained_only_when_it_ends_the_block():
    with trace() as report, contextlib.suppress(RuntimeError):
        x.t().view(-1)
    assert report.warnings == []
    with pytest.raises(RuntimeError, match="view size"), trace(max_copied=0) as report:
        x.clone().t().view(-1)
    (warning,) = report.warnings
    assert (warning.kind, report.total_bytes) == ("failed-view", 96)
    assert "4 × 6 = 24, but it is 1" in warning.message and "x.clone().t().reshape(-1)" in warning.message


def test_the_limit():
    with trace(max_copied=96):
        x.clone()
    with pytest.raises(AssertionError, match=r"(?s)96 B copied, over the limit of 95 B.*x\.clone"), trace("95B"):
        x.clone()
    with pytest.raises(ValueError, match="max_copied"), trace(-1):
        pass


@pytest.mark.parametrize("mode", MODES)
def test_traces_nest_and_end(mode):
    with trace() as outer, mode():
        x.clone()
        with trace() as inner:
            x.t().reshape(-1)
        assert outer.total_bytes == 192
    x.clone()
    assert (outer.total_bytes, outer.copies[1:]) == (192, inner.copies)


def train_step():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model(torch.randn(2, 5, 8)).square().sum().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("mode", "work"),
    [
        (contextlib.nullcontext, train_step),
        (contextlib.nullcontext, lambda: F.bilinear(x / 7, x / 7, torch.ones(2, 6, 6))),
        (contextlib.nullcontext, lambda: torch.cdist(x.repeat(8, 1) / 7, x.repeat(8, 1))),
        (torch.inference_mode, lambda: torch.tensordot(x / 7, x.t(), 1)),
        (torch.inference_mode, lambda: torch.cdist(x.repeat(8, 1) / 7, x.repeat(8, 1))),
        (torch.inference_mode, lambda: torch.linalg.vecdot(x * 1j, x + 1j)),
        (torch.inference_mode, lambda: torch.vmap(torch.ravel)(heads)),
        (torch.no_grad, lambda: x.to_sparse().clone().to_dense()),
    ],
)
def test_results_are_the_same_to_the_bit(mode, work, autocast):
    with mode(), torch.autocast("cpu", enabled=autocast):
        want = work()
        with trace():
            got = work()
    assert got.dtype == want.dtype and torch.equal(got, want)


def test_no_tensor_is_kept_alive():
    with trace():
        source = torch.ones(4, 6)
        copy = source.t().reshape(-1)
        with contextlib.suppress(RuntimeError):
            source.t().view(-1)
        watched = [weakref.ref(value) for value in (source, copy, source.untyped_storage(), copy.untyped_storage())]
        del source, copy
        assert [reference() for reference in watched] == [None] * 4


def test_memory_does_not_grow_with_steps_or_shapes(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_MOMENTS", 4)

    def steps(sizes):
        for size in sizes:
            value = torch.ones(size, 2, requires_grad=True)
            value.t().reshape(-1).half().sum().backward()
            value.detach()[[0]][0] = 1
        # Python keeps up to 4,096 attribute names that torch has looked up.
        sys._clear_type_cache()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with trace() as report:
        steps(range(2, 12))
        tracemalloc.start()
        try:
            before, after = steps(range(12, 42)), steps(range(42, 242))
        finally:
            tracemalloc.stop()
    assert after - before < 4000
    assert report.warnings[0].count == 240
