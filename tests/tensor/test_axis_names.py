import pytest

from tensorscope.core.steps import script
from tensorscope.core.steps.script import ScriptEntry


@pytest.mark.parametrize(
    ("code", "axes"),
    [
        ("rearrange(torch.zeros(2, 3, 4), 'a ... -> (a ...)')", ("(a …0 …1)",)),
        ("rearrange(np.zeros((2, 3, 4)), 'a ... -> (a ...)')", ("(a …)",)),
        ("rearrange(a, 'r ... -> (r ...)')", ("(r …0)",)),
        ("rearrange(h, '... e -> e ...')", ("e", "b", "s")),
        ("rearrange(h, 'n ... -> n (...)')", ("n", "(s d)")),
        ("rearrange(h.transpose(0, 1), '... e -> (...) e')", ("(s b)", "e")),
        ("rearrange(h, '... b -> b ...')", ("b", "…0", "s")),
        ("reduce(h, '... e -> ...', 'sum')", ("b", "s")),
        ("einsum(h, h, '... e, ... f -> ... e f')", ("b", "s", "e", "f")),
        ("torch.einsum('...d,...e->...de', h, h)", ("b", "s", "d", "e")),
        ("rearrange([h, h], 'n ... e -> ... (n e)')", ("b", "s", "(n e)")),
        ("Rearrange('x y z -> y (x z)')(h)", ("y", "(x z)")),
        ("nn.Sequential(Reduce('... e -> e', 'max'), nn.ReLU())(h)", ("e",)),
    ],
)
def test_axes(prompt, code, axes):
    prompt.run("from einops.layers.torch import Rearrange, Reduce", "h: Float[Tensor, 'b s d'] = torch.zeros(2, 3, 4)")
    assert prompt.run(code).tensor.axes == axes


def test_a_list_is_stacked_into_the_first_axis(prompt):
    step = prompt.run("rearrange([x, x], 'n h w -> h (n w)')")
    assert [" ".join(stage.tensor.axes) for stage in step.stages] == ["h w", "n h w", "h n w", "h n w", "h (n w)"]


def test_annotations_are_objects_as_in_a_file(prompt):
    assert prompt.run("class A: n: int = 0", "A.__annotations__['n'] is int").output == "True"
    assert prompt.run("def f(n: Missing): pass").error.type == "NameError"
    assert prompt.run("def f(t: Float[Tensor, 'b d'] | None) -> Float[Tensor, 'b']: pass").error is None
    assert prompt.run("from __future__ import annotations", "def f(n: Missing): pass").error is None


@pytest.mark.parametrize(
    "codes",
    [
        ["class A: n: int = 0", "assert A.__annotations__['n'] is int"],
        ["h: Float[Tensor, 'b d'] = torch.zeros(2, 3)", "n: int = 1"],
        ["from __future__ import annotations", "n: Missing = 1"],
    ],
)
def test_saved_annotations_run_by_themselves_and_reopen_the_same(codes):
    entries = list(map(ScriptEntry, codes))
    exec(script.dump(entries), {})
    assert script.load(script.dump(entries), "steps.py") == entries


def test_steps_from_the_first_release_keep_their_annotations_as_text():
    saved = script.dump([ScriptEntry("n: Missing = 1")]).replace(
        "import random", "from __future__ import annotations", 1
    )
    assert script.load(saved, "steps.py")[0].code == "from __future__ import annotations"
