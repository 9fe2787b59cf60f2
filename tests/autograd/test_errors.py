"""Autograd's errors name the guilty step, and einops' the user's own axes. torch says whether each fix works."""

import random

import einops
import pytest
import torch

from tensorscope.engine.einops_errors import why_no_fit
from tensorscope.protocol.session import Reset

W = "w = torch.ones(3, requires_grad=True)"
BACK = "loss.backward()"
AS_LEAF = "w = w.detach().requires_grad_()"
CELL = "cell, x, state = nn.GRUCell(2, 3), torch.ones(1, 2), None"
LSTM = "cell, x, state = nn.LSTMCell(2, 3), torch.ones(1, 2), None"
LOOP = "for _ in range(2):\n    state = cell(x, state)\n    state[0].sum().backward()"
BLOCK = "def block(x):\n    h = x.exp()\n    h *= 2\n    return h"

# The steps, the one to blame, words of the explanation, and the first fix.
CASES = [
    (f"{W} | h = w.relu() | h += 1 | h *= 2 | loss = h.sum() | {BACK}", 3, "w.relu()) saved h", "h = h + 1"),
    (f"{W} | h = w * 2 | h += 1 | loss = h.sin().sum() | h.mul_(2) | {BACK}", 5, "step 5 (h.mul_(2))", "h = h.mul(2)"),
    (f"{W} | h = w.exp() | h[0] = 0 | h.sum().backward()", 3, "exp in step 2", "h = h.clone()"),
    (f"{W} | {BLOCK} | loss = block(w).sum() | {BACK}", 3, "step 3 (h *= 2) overwrote", "h = h * 2"),
    (f"{W} | h = nn.ReLU(inplace=True)(w.sigmoid()) | h.sum().backward()", 2, "inplace=True", None),
    (f"{W} | w.grad = w.data * 1 | loss = w @ w | torch.optim.SGD([w], 1).step() | {BACK}", 4, "optimizer", None),
    (f"{W} | loss = w.exp().sum() | {BACK} | {BACK}", 3, "exp in step 2", "loss.backward(retain_graph=True)"),
    (f"{W} | h = w.exp() | h.sum().backward() | h.max().backward()", 3, "again", "h.sum().backward(retain_graph=True)"),
    (f"{CELL} | {LOOP}", 2, "through state", "state = state.detach()"),
    (f"{LSTM} | {LOOP}", 2, "through state[", "state = tuple(part.detach() for part in state)"),
    (f"{W} | w -= 1", 2, "w is a leaf", "with torch.no_grad(): w -= 1"),
    ("net = nn.Linear(2, 2) | net.weight[0] = 0", 2, "net.weight is a leaf", "with torch.no_grad(): net.weight[0] = 0"),
    (f"{W} * 0.1 | torch.optim.SGD([w], 1)", 1, "w is no leaf: mul in step 1", AS_LEAF),
    (f"{W} | w = w - 1 | w.sum().backward() | w - w.grad", 2, "w.grad stays None", AS_LEAF),
    (f"{W} | h = w.detach() | loss = (h * 2).sum() | {BACK}", 2, "without its graph", None),
    (f"{W} | h = w.data * 2 | loss = h.sum() | {BACK}", 2, "without its graph", None),
    (f"{W} | with torch.no_grad(): h = w * 2 | loss = h.sum() | {BACK}", 2, "gradients off", None),
    (f"{W} | best = w.argmax() | loss = (best == 1).float() | {BACK}", 2, "argmax in step 2", None),
    (f"{W} | loss = torch.tensor([w.sum().item()]).mean() | {BACK}", 2, "Python numbers", None),
    (f"{W} | loss = torch.tensor([w.sum(), w.max()]).mean() | {BACK}", 2, "torch.stack", None),
    (f"{W} | h = torch.from_numpy(w.detach().numpy() * 2) | h.sum().backward()", 2, "without its graph", None),
    (f"{W} | n = w.sum().item() | loss = torch.tensor(n) | {BACK}", 3, "requires_grad_()", None),
    (f"x = torch.ones(3) | loss = x.sum() | {BACK}", 2, "requires_grad_()", None),
    (f"{W} | loss = w * 2 | {BACK}", 3, "has shape (3,)", "loss.sum().backward()"),
]  # fmt: skip


@pytest.mark.parametrize(("code", "blamed", "words", "fix"), CASES)
def test_the_guilty_step_and_a_fix(prompt, code, blamed, words, fix):
    *earlier, last = (prompt.run(line) for line in code.split(" | "))
    assert not any(step.error for step in earlier)
    assert words in last.error.explanation
    assert (last.error.blamed_step, next((each.code for each in last.error.fixes), None)) == (blamed, fix)


@pytest.mark.parametrize(
    ("code", "guilty", "fixed"),
    [
        (f"{W} | h = w.relu() | h += 1 | h.sum().backward()", "h += 1", "{}"),
        (f"{W} | h = w.exp() | h[0] = 0 | h.sum().backward()", "h[0] = 0", "{} | h[0] = 0"),
        (f"{W} | loss = w.exp().sum() | {BACK} | {BACK}", BACK, "{}"),
        (f"{LSTM} | {LOOP}", "].sum().backward()", "].sum().backward()\n    {}"),
        (f"{W} | w -= 1", "w -= 1", "{}"),
        (f"{W} * 0.1 | torch.optim.SGD([w], 1)", "0.1", "0.1 | {}"),
    ],
)
def test_the_fix_works(prompt, code, guilty, fixed):
    fix = prompt.run(*code.split(" | ")).error.fixes[0].code
    prompt.ask(Reset())
    assert not any(prompt.run(line).error for line in code.replace(guilty, fixed.format(fix), 1).split(" | "))


def test_a_pass_that_failed_freed_nothing(prompt):
    step = prompt.run(W, "y = w.exp()", "y.backward()", "y.sum().backward()", "y.sum().backward()")
    assert step.error.blamed_step == 4


def test_other_errors_blame_no_step(prompt):
    error = prompt.run("None + 1").error
    assert (error.explanation, error.blamed_step) == ("", None)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("rearrange(x, 'c (x px) -> c x px', px=2)", "(x px) is dim 1 of (4, 7), and 7 does not divide by px=2"),
        ("rearrange(x, 'a b c -> c b a')", "names 3 dims, but the tensor has 2"),
        ("rearrange(x, '(a b) c -> a b c')", "all but one of a and b"),
        ("rearrange(x, '... w -> w ...', w=8)", "has size 7, and not w=8"),
        ("rearrange(x, 'c width -> widht c')", "Is it width, misspelt?"),
        ("rearrange(x.numpy(), 'a b -> a')", "b is only on the left"),
        ("repeat(x, 'a b -> a b n')", "n=its size"),
        ("reduce(x, 'a (b 2) -> a b', 'max')", "Crop it to 6, or pad it to 8"),
        ("rearrange([x, x.T], 'n a b -> a b n')", "its shapes must agree"),
        ("__import__('einops.layers.torch').layers.torch.Rearrange('(a b) c -> a b c', b=3)(x)", "divide by b=3"),
        ("einsum(x, x, 'a width, width b -> a b')", "width is 7 in (4, 7), but 4 in (4, 7)"),
        ("einsum(x, x, 'a b c, a b -> c')", "a b c names 3 dims"),
    ],
)
def test_einops_errors_use_the_users_axes(prompt, code, words):
    assert words in prompt.run("x = torch.ones(4, 7)", code).error.explanation


def test_a_pattern_is_explained_exactly_when_einops_refuses_it():
    choose = random.Random(0)
    for _ in range(300):
        left = choose.choice(["a b c", "(a b) c", "a (b c)", "... (a b) c", "a 1 (b c)", "(a b c)"])
        right = choose.choice(["c b a", "(a c) b", "a b", "a b c d"]) + " ..." * ("..." in left)
        shape = tuple(choose.choice([1, 2, 3, 6]) for _ in range(choose.randint(1, 3)))
        lengths = {name: choose.randint(1, 3) for name in choose.sample("abc", choose.randint(0, 2))}
        try:
            einops.rearrange(torch.empty(shape), f"{left} -> {right}", **lengths)
            refused = False
        except einops.EinopsError:
            refused = True
        assert bool(why_no_fit(f"{left} -> {right}", shape, lengths)) == refused, (left, right, shape, lengths)
