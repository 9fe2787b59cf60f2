"""`show` and `trace` call the same things copies and lost writes, and an origin is right or unknown."""

import pytest

from tensorscope.api.trace import trace
from tensorscope.core.steps.script import PRELUDE
from tests.tensor.conftest import Prompt

SETUP = [
    "half = torch.zeros(4, 6, dtype=torch.half)",
    "x = torch.arange(24.).view(4, 6)",
    "rows = torch.tensor([2, 0])",
    "mask = x[:, 0] > 0",
]


def in_both(code):
    names = {}
    exec("\n".join([PRELUDE, *SETUP]), names)
    with trace() as report:
        exec(code, names)
    return Prompt().run(*SETUP, code), report, names


@pytest.mark.parametrize("mode", ["", "with torch.inference_mode(): "])
@pytest.mark.parametrize(
    ("code", "nbytes"),
    [
        ("x.slice_scatter(x[2:], 0, 0, 2)", 96),
        ("x.select_scatter(x[0], 0, 1)", 96),
        ("x.diagonal_scatter(x[0, :4])", 96),
        ("x.index_copy(0, rows, x[2:])", 96),
        ("x.index_put((rows,), x[1])", 96),
        ("x.scatter(1, rows.expand(4, 2), x)", 96),
        ("x.masked_scatter(x > 9, x)", 96),
        ("F.pad(x[None], (1, 1), mode='circular')", 128),
        ("F.pad(x[None, None], (1, 2, 2, 1), mode='circular')", 252),
        ("F.pad(x[None], (1, 1), mode='reflect')", 128),
        ("F.interpolate(x[None, None], scale_factor=2)", 384),
        ("F.interpolate(x[None], size=4, mode='nearest-exact')", 64),
        ("torch.cat([x, x], out=torch.empty(8, 6))", 192),
        ("torch.index_select(x, 0, rows, out=torch.empty(0))", 48),
        ("torch.zeros(4, 6).copy_(x)", 96),
        ("torch.empty(6, 4).t().copy_(x)", 96),
        ("torch.block_diag(x[:1, 1:], x[1:2])[0, :5]", 88),
        ("torch.unbind_copy(x)[1]", 96),
    ],
)
def test_whatever_only_moves_elements_is_a_copy_with_a_true_origin(mode, code, nbytes):
    step, report, names = in_both(f"{mode}y = {code}")
    assert (step.effect, step.copied, report.total_bytes) == ("copy", nbytes, nbytes)
    # x holds its own slot numbers.
    assert step.origin == tuple(names["y"].flatten().long().tolist())


@pytest.mark.parametrize(
    "code",
    [
        "torch.as_strided_copy(x.t(), (2, 2), (1, 2), 3)",
        "x.t().as_strided_scatter(x[:2, :2], (2, 2), (1, 2))",
        "torch.view_copy(x, torch.int16)",
        "x.slice_scatter(torch.ones(2, 6), 0, 0, 2)",
        "F.pad(x, (1, 1), value=3)",
        "__import__('copy').deepcopy(x)",
    ],
)
def test_an_origin_that_cannot_be_told_is_null(code):
    step, report, _ = in_both(f"y = {code}")
    assert (step.effect, step.origin, step.copied) == ("copy", None, report.total_bytes)


@pytest.mark.parametrize(
    ("code", "nbytes", "is_lost"),
    [
        ("half.copy_(x)", 48, False),
        ("x[0] = x[1]", 0, False),
        ("y = x.scatter(1, rows.expand(4, 2), 5.)", 0, False),
        ("y = x.index_put((rows,), x[1], accumulate=True)", 0, False),
        ("x.clone()[0] = 1", 96, True),
        ("x.clone().zero_()", 96, False),
        ("x[mask][:, 1] = 0", 72, True),
        ("x[mask].add_(1)", 72, True),
        ("y = x[mask].add_(1).tolist()", 72, False),
        ("for _ in range(300): x[rows][0] = 1", 300 * 48, True),
    ],
)
def test_writes(code, nbytes, is_lost):
    step, report, _ = in_both(code)
    assert (step.copied, report.total_bytes) == (nbytes, nbytes)
    messages = [warning.message for warning in report.warnings if warning.kind == "lost-write"]
    assert [warning.message for warning in step.warnings] == messages and bool(messages) == is_lost


def test_a_write_to_a_sparse_tensor_is_in_place():
    step = Prompt().run("sparse = torch.eye(3).to_sparse()", "sparse.mul_(2)")
    assert (step.effect, step.changed) == ("in-place", ("sparse",))


def test_packing_numpy_arrays_is_a_copy():
    step = Prompt().run("a = np.arange(4).reshape(2, 2)", "packed, sizes = einops.pack([a, a[:, 0]], 'i *')")
    assert (step.effect, step.origin) == ("copy", (0, 1, 0, 2, 3, 2))
