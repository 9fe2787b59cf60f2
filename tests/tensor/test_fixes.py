"""Every fix that is offered runs, holds the same elements and costs what it says."""

import random

import pytest

OPERANDS = [
    "t", "t[:, :2]", "t[..., ::2]", "t.flip(0)", "t.half()", "-t", "t + t", "named", "named[1:]", "held['t']",
    "torch.cat([t, t], 1)", "t[:1].expand(2, 3, 4)", "(t if n else named)",
]  # fmt: skip
TURNS = ["({}).transpose(0, 1)", "({}).permute(2, 0, 1)", "({}).mT", "torch.movedim({}, 0, 2)"]
ENDINGS = [
    "{}.view(-1)", "{}.view(\n-1)", "({}\n  .view(1, -1))", "torch.Tensor.view({}, -1)", "{}.view(size=(-1,))",
    "{}.reshape(-1)", "torch.flatten({})", "rearrange({}, 'a b c -> (a b c)')",
    "einops.rearrange({}, 'a ... -> (... a) ()')", "repeat({}, 'a b c -> (a r) b c', r=n)",
]  # fmt: skip


def elements(tensor):
    return tensor.dtype, sorted(tensor.flatten().tolist())


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_fix_runs_and_holds_the_same_elements(prompt, ending):
    prompt.run("t = torch.arange(24.).view(2, 3, 4)", "named: Float[T, 'b s d'] = t + 50", "held, n = {'t': t}, 2")
    rng, offered = random.Random(ending), 0
    for operand in rng.sample(OPERANDS, 8):
        turned = rng.choice(TURNS).format(operand)
        step = prompt.run(ending.format(turned))
        want = eval(turned, {**prompt.context.workspace.names}).repeat(2 if "repeat" in ending else 1, 1, 1)
        copied_anyway = prompt.run(turned).copied
        for fix in step.error.fixes if step.error else step.fixes:
            fixed = prompt.run(f"got = {fix.code}")
            assert fixed.error is None and elements(prompt["got"]) == elements(want), fix
            assert fixed.copied - copied_anyway == fix.bytes, fix
            offered += 1
    assert offered


@pytest.mark.parametrize(
    "code",
    ["x = x.t().reshape(-1)", "x.add_(1).t().view(-1)", "x.add_(1).t().reshape(-1)", "[x.view(-1) for x in [y]]"],
)
def test_no_fix_is_offered_whose_operand_would_now_be_another(prompt, code):
    step = prompt.run(code)
    assert (step.error.fixes if step.error else step.fixes) == ()


def test_inside_a_function_the_fix_is_told_and_not_offered(prompt):
    error = prompt.run("def flat(x):\n    return x[1:].view(-1)", "flat(y)").error
    assert error.fixes == () and error.explanation.endswith("To copy instead, write x[1:].reshape(-1).")
