import re

import pytest

from tensorscope.render.trace.printed import printed_report
from tests.trace.test_memory import loop


def test_an_overflow_has_its_line_module_step_and_inputs(profile):
    found = profile(
        """
        class Gain(nn.Module):
            def forward(self, x):
                return x * 10 ** (step + 1)
        model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(Gain()))
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(4):
            model[1][0](torch.ones(1))
            nn.Sequential(nn.Identity(), model[1])(torch.tensor([-1, 100], dtype=torch.half))
            optimizer.step()
        """,
        nan="on",
    )
    first = found.non_finite
    assert (first.code[:10], first.module, first.op, first.step) == ("return x *", "1.0 (Gain)", "mul", 3)
    assert (first.kind, first.dtype, first.backward) == ("inf", "float16", False)
    assert (first.inputs[0].min, first.inputs[0].max) == (-1, 100)
    assert "input float16 (2,): -1 to 100" in printed_report(found, 100).plain


@pytest.mark.parametrize(
    ("source", "line", "kind", "backward"),
    [
        ("w = torch.zeros(3, requires_grad=True)\nr = w.sqrt()\nr.sum().backward()", 3, "inf", True),
        ("s = torch.full((2, 2), -torch.inf)\np = s.softmax(-1)", 3, "nan", False),
        ("x = torch.zeros(2)\nx /= x\ny = x + 1", 3, "nan", False),
        ("x = torch.tensor([7e4])\ny = x.half()", 3, "inf", False),
        ("x = torch.tensor([[float('nan')]])\ny = nn.Linear(1, 1)(x)", 3, "nan", False),
    ],
)
def test_where_it_first_appears(profile, source, line, kind, backward):
    first = profile(source, nan="on").non_finite
    assert (first.line, first.kind, first.backward) == (line, kind, backward)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("torch.tensor([0.0, 1e30]).square()", "The result is beyond float32's"),
        ("torch.zeros(2) ** -3", "An input is zero"),
        ("torch.tensor(-1.0).sqrt()", "not defined for them"),
        ("q = torch.full((1, 1, 2, 2), 1e30); F.scaled_dot_product_attention(q, q, q)", "overflow inside"),
    ],
)
def test_the_cause(profile, source, words):
    assert words in profile(source, nan="on").non_finite.cause


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("w.sqrt()", "div inside SqrtBackward0.*sqrt has no finite slope at 0"),
        ("w ** 0.5", "This power has no finite slope at 0"),
        ("(w + 1).acos()", "acos has no finite slope at ±1"),
    ],
)
def test_backward_names_the_forward_function_and_the_way_out(profile, result, words):
    found = profile(f"w = torch.zeros(3, requires_grad=True)\n({result}).sum().backward()", nan="on")
    assert re.search(rf"✗ infinity at \S+:3.*{words}", printed_report(found, 200).plain, re.DOTALL)


@pytest.mark.parametrize(
    "source",
    [
        loop(),
        "torch.ones(3, 3).masked_fill(torch.ones(3, 3).triu(1) > 0, -torch.inf).softmax(-1)",
        "torch.full((2,), torch.finfo().min).half()",
        "nn.Transformer.generate_square_subsequent_mask(4) + 1",
    ],
)
def test_masks_and_healthy_runs_have_none(profile, source):
    found = profile(source, nan="on", steps="3")
    assert (found.checked_finite, found.non_finite) == (True, None)
