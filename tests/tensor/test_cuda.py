"""The Tensor pane and its previews on CUDA. What a step does there is held against the same step on the CPU."""

import pytest
import torch

from tensorscope.engine.devices import lasting_fault
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.session import Preview, Reset, RunStep
from tests.harness import running, synchronous

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA or ROCm")]
DEVICE = "cuda:0"
STEPS = [
    ("t = g.t()", "view"),
    ("g[1:, ::2]", "view"),
    ("g.expand(2, 3, 4)", "view"),
    ("rearrange(g, 'a (b c) -> a b c', b=2)", "view"),
    ("g.contiguous()", "same"),
    ("c = t.reshape(-1)", "copy"),
    ("g.to(torch.bfloat16)", "copy"),
    ("g.flip(0)", "copy"),
    ("g @ t", "new"),
    ("g > 4", "new"),
    ("t[0].fill_(-1)", "in-place"),
    ("c.mul_(2)", "in-place"),
    ("t.view(12)", "error"),
]


def outcome(prompt, code):
    step = prompt.run(code)
    values = step.listing and step.listing.values
    return (
        step.effect,
        step.allocated,
        step.copied,
        step.flops,
        step.changed,
        step.tensor and step.tensor.layout,
        values,
    )


def test_views_copies_and_writes_are_as_on_the_cpu(prompt):
    outcomes = []
    for device in ("cpu", DEVICE):
        prompt.run(f"g = torch.arange(12., device={device!r}).view(3, 4)")
        outcomes.append([outcome(prompt, code) for code, _ in STEPS])
        assert str(prompt["c"].device) == prompt.details("c").facts.device == device
        prompt.run("del g, t, c")
    on_cpu, on_gpu = outcomes
    assert [effect for effect, *_ in on_gpu] == [effect for _, effect in STEPS]
    assert on_gpu == on_cpu


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float8_e4m3fn", "int64", "bool"])
def test_values_and_bits_are_read_back(prompt, dtype):
    prompt.run(f"h = (x / 3 - 1).to(torch.{dtype})", f"g = h.to({DEVICE!r})", "h, g = h.t()[1:], g.t()[1:]")
    on_cpu, on_gpu = ([(cell.value, cell.bits) for cell in prompt.cells(name)] for name in "hg")
    assert on_gpu == on_cpu and [value for value, _ in on_gpu] == prompt["h"].float().flatten().tolist()


def test_a_preview_says_what_enter_then_does_and_writes_nothing(prompt):
    prompt.run(f"g = x.to({DEVICE!r}, copy=True)")
    for code in ("g.t()", "g.t().reshape(-1)", "g @ g.t() + 1", "g.t().view(12)"):
        seen, ran = prompt.preview(code), prompt.run(code)
        assert (seen.effect, seen.copied, seen.flops) == (ran.effect, ran.copied, ran.flops), code
    assert prompt.preview("g.add_(1)") is None
    assert prompt["g"].tolist() == prompt["x"].tolist()


@synchronous
async def test_a_mistyped_index_in_a_preview_leaves_the_context_alive():
    """In a process of its own, since a failure would take the GPU from every later test."""
    engine = EngineClient()
    try:
        await engine.ask(Reset())
        setup = f"g = torch.arange(12., device={DEVICE!r}).view(3, 4)", f"i = torch.tensor([0, 99], device={DEVICE!r})"
        for number, code in enumerate(setup, start=1):
            assert (await engine.ask(RunStep(code, number))).error is None
        mistakes = "g[i]", "g[[0, 99]]", "g[:, i]", "g[99]", "g.index_select(0, i)", "g[0].gather(0, i)", "g.take(i)"
        for code in (*mistakes, "F.embedding(i, g)", "F.one_hot(i, 3)", "F.cross_entropy(g[:2], i)"):
            seen = await engine.ask(Preview(code))
            assert seen is None or seen.error, code
        step = await engine.ask(RunStep("g.sum()", 3, in_full=True))
        assert (step.error, step.listing.values, engine.losses) == (None, 66.0, 0)
    finally:
        engine.close()


@synchronous
async def test_the_pane_shows_a_write_through_a_view_and_undoes_it():
    code = f"g = torch.arange(12., device={DEVICE!r}).view(3, 4) + 700", "t = g.t()", "t[0, 0] = 4000 + 321"
    async with running((120, 40)) as ui:
        for line in code:
            await ui.press(line, "enter")
        assert all(words in ui.text for words in ("711", "4321", DEVICE.partition(":")[0]))
        await ui.press("ctrl+z")
        assert "711" in ui.text and "4321" not in ui.text
    assert lasting_fault() == ""
