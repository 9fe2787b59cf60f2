"""Each kind of hint has hits, whose numbers are torch's, and near misses, which are correct code."""

import pytest

from tensorscope.engine.tensor.hints import rule, watcher
from tensorscope.protocol.hints import HintKind

HEADS = "h: Float[Tensor, 'b head s d'] = torch.ones(2, 2, 4, 8)"
COLUMN = "guess, truth = torch.ones(5, 1), torch.ones(5)"
VOTES = "ids, tally = torch.tensor([2, 0, 2, 2]), torch.zeros(4)"
BYTES = "u = torch.tensor([10, 200], dtype=torch.uint8)"
ROOTS = "d = torch.tensor([0., 4, -9], requires_grad=True)"
HALF = "w = nn.Parameter(torch.ones(3, dtype=torch.{})); w.grad = torch.tensor([0, 1e-4, .5], dtype=w.dtype)"
SCALED = """def scaled_step(w):
    scaler, optimizer = torch.GradScaler('cpu'), torch.optim.SGD([w])
    scaler.scale((w.half() * 9).sum().float()).backward()
    scaler.unscale_(optimizer)
    assert w.grad.norm().item() == torch.inf"""
DIVERGES = """for _ in range({}):
    (w ** 2).sum().backward()
    w.data -= {} * w.grad
    w.grad = None"""

# Steps are set apart by " | ". The last one gets the hint, whose message holds the words.
HITS = {
    "non-finite": [
        ("y = torch.tensor([4., -9]).sqrt() + 1", "y is NaN in 1 of 2 elements, since sqrt(-9) gave NaN"),
        ("torch.tensor([0., 1]).log()", "The result is inf in 1 of 2 elements, since log(0) gave -inf"),
        ("x = torch.zeros(2) | x /= x", "div(0, 0) gave NaN"),
        ("x = torch.tensor([100.]) | p = x.exp() / x.exp().sum()", "exp(100) gave inf"),
        ("torch.zeros(2).pow(-0.5)", "keep the input of pow above 0"),
        ("torch.tensor([1e5]).half()", "float16 ends at 65,504"),
        ("torch.full((2, 2), -torch.inf).softmax(-1)", "leave one position of each row unmasked"),
        ("torch.eye(2) * -torch.inf", "mul(0, -inf) gave NaN"),
        ("print(torch.zeros(1).log())", "log(0)"),
        ("n = torch.zeros(()).log().item()", "log(0)"),
        (f"{ROOTS} | y = torch.where(d > 0, d.sqrt(), 0) | y.sum().backward()", "sqrt(-9) gave NaN in step 2"),
        (f"{ROOTS} | torch.where(d > 0, d.sqrt(), 0).sum().backward()", "mends forward only"),
        (f"{ROOTS} | y = d[:2].sqrt() | y.sum().backward()", "in the backward of sqrt in step 2"),
        (f"{ROOTS} | y = d.log().sum() | y = d.sqrt().sum() | g, = torch.autograd.grad(y, d)", "g is NaN"),
        (f"{HALF.format('float16')} | torch.optim.Adam([w]).step()", "keep the parameters in float32"),
        (f"{HALF.format('float16')} | torch.optim.Adam([w], foreach=True).step()", "keep the parameters in float32"),
        (f"w = torch.ones(2, requires_grad=True) | {DIVERGES.format(9, 1e9)}", "float32 ends at 3.4e38"),
    ],
    "outer-broadcast": [
        (f"{COLUMN} | guess - truth", "guess (5, 1) against truth (5,) broadcast to 5 × 5"),
        (f"{COLUMN} | (truth == guess).float().mean()", "guess.squeeze(1)"),
        (f"{COLUMN} | F.mse_loss(guess, truth)", "5 × 5"),
        ("x = torch.ones(5) | (nn.Linear(1, 1)(x[:, None]) - x).square()", "call squeeze(1) on the column"),
        ("x = torch.ones(5).unsqueeze(1) | guess = 2 * x | guess - torch.ones(5)", "5 × 5"),
        ("y = torch.ones(5).view(-1, 1) | torch.ones(5) - y", "y (5, 1)"),
        ("torch.ones(9, 1, device='meta') - torch.ones(9, device='meta')", "9 × 9"),
    ],
    "mixed-axes": [
        (f"{HEADS} | h.view(2, 4, 16)", '"b head s d -> b s (head d)"'),
        (f"{HEADS} | h.transpose(1, 2).reshape(2, 2, 4, 8)", "s (4) and head (2)"),
        (f"{HEADS} | out = (h @ h.mT).softmax(-1) @ h | out.view(2, 4, 16)", "b s (head d)"),
        (f"{HEADS} | F.scaled_dot_product_attention(h, h, h).reshape(2, 4, 16)", "head (2), s (4) and d (8)"),
        ("x: Float[Tensor, 'h w c'] = torch.ones(4, 4, 2) | x.view(2, 4, 4)", "h w c -> c h w"),
        ("x: Float[Tensor, 'b s d'] = torch.ones(1, 3, 8) | x.view(1, 2, 3, 4)", "s (3) and d (8)"),
    ],
    "lone-axis": [
        ("einsum(torch.ones(2, 3), torch.ones(3, 4), 'a width, widht b -> a b')", "width and widht both have size 3"),
        ("torch.einsum('...ij,kl->...il', torch.ones(5, 2, 3), torch.ones(3, 4))", "j and k"),
    ],
    "repeated-index": [
        (f"{VOTES} | tally[ids] += 1", "4 writes went to 2 elements, and [2] kept one of its 3"),
        (f"{VOTES} | tally[ids] = tally[ids] + 1", "index_add_"),
        (f"{VOTES} | tally[ids] = torch.arange(4.)", "4 writes"),
        (f"{VOTES} | tally.scatter_(0, ids, torch.arange(5.))", "scatter_add_"),
        (f"{VOTES} | tally.index_copy(0, ids, torch.arange(4.))", "index_add_"),
        (f"{VOTES} | grid = torch.zeros(2, 4) | grid[:, ids] -= 1", "8 writes went to 4 elements"),
        (f"{VOTES} | tally[[-1, 3]] += 1", "[3] kept one of its 2"),
    ],
    "wraparound": [
        (f"{BYTES} | u - 42", "1 of 2 elements, so that -32 became 224"),
        (f"{BYTES} | u += 100", "300 became 44"),
        (f"{BYTES} | u ** 2", "40,000 became 64"),
        (f"{BYTES} | u @ u", "uint8 holds 0 to 255"),
        ("torch.tensor([2 ** 30], dtype=torch.int32) * 2", ".long()"),
    ],
    "lossy-cast": [
        ("torch.arange(1024).bfloat16()", "1,024 different whole numbers became 513 in bfloat16"),
        ("torch.arange(4096, dtype=torch.float16)", "only up to 2,048"),
        ("torch.tensor([2 ** 24, 2 ** 24 + 1]).float()", "float64"),
        ("with torch.autocast('cpu'): torch.ones(1, 1) @ torch.arange(7e4, 70008)[None]", "outside autocast"),
    ],
    "lost-update": [
        ("w = torch.ones(4).bfloat16() | w -= 1e-4", "of w in 4 of 4 elements, since 1 - 1e-4 is 1 again in bfloat16"),
        ("w = torch.ones(4).half() | w.mul_(0.99999)", "float16"),
        ("w = torch.ones(4).half() | w += 1e-5", "1 + 1e-5 is 1 again"),
        ("n = torch.tensor(2. ** 24) | n += 1", "float64"),
        (f"{HALF.format('bfloat16')} | torch.optim.SGD([w], 1e-3).step()", "of w in 2 of 3 elements"),
        (f"{HALF.format('bfloat16')} | torch.optim.AdamW([w], foreach=True).step()", "float32"),
    ],
    "non-leaf-grad": [
        ("w = torch.ones(2, requires_grad=True) * 2 | w.sum().backward() | print(w.grad)", "mul in step 1"),
    ],
}  # fmt: skip
CORRECT = [
    "x = torch.tensor([-1., 2]) | torch.where(x > 0, x.log(), 0) | x.sqrt().nan_to_num() | 1 / (1 + (x * 99).exp())",
    "m = torch.ones(3, 3).tril().log() | (torch.randn(3, 3) + m).softmax(-1) | torch.full((2, 2), -torch.inf).triu(1)",
    "x = torch.tensor([torch.nan, 1]) | x * 2 | x.nanmean() | torch.empty(999).exp() | torch.zeros(2).fill_(torch.nan)",
    "m = torch.full((2,), torch.finfo(torch.float32).min) | m + m | m.half()",
    "x = torch.zeros(3, requires_grad=True) | x.norm().backward() | x.std().backward() | (x ** 0).sum().backward()",
    f"{ROOTS} | torch.where(d > 0, d.clamp(min=1e-6).sqrt(), 0).sum().backward()",
    "torch.ones(2, 2).masked_fill(torch.eye(2) > 0, -1e9).half()",
    "torch.distributions.Uniform(0, 1, validate_args=False).log_prob(torch.tensor(2.))",
    f"{HALF.format('float16')} | scaler = torch.GradScaler('cpu') | scaler.scale(w.float().sum()).backward()",
    "y = torch.zeros(2)\ny /= y\ny[y.isnan()] = 0",
    "i = torch.arange(5.) | i[:, None] - i | i.view(-1, 1) * i.flip(0) | c = i[:, None].double() | (c * 2) - (i + 1)",
    "x = torch.randn(5, 3) | n = x.square().sum(1, keepdim=True) | n + x.square().sum(1) - 2 * x @ x.T",
    f"{COLUMN} | guess - truth[:4] | guess - truth[None] | guess.squeeze(1) - truth | F.mse_loss(guess[:, 0], truth)",
    f"{HEADS} | h.transpose(1, 2).reshape(2, 4, 16) | h.view(4, 4, 8) | h.flatten(1) | h.view(2, 2, 4, 2, 4)",
    f"{HEADS} | rearrange(h, 'b h s d -> b s (h d)') | torch.ones(2, 3).view(3, 2) | h.view(torch.int16)",
    f"{HEADS} | out = (h @ h.mT).softmax(-1) @ h | out.transpose(1, 2).contiguous().view(2, 4, 16) | out.view(4, 4, 8)",
    "x: Float[Tensor, 'b c h w'] = torch.ones(1, 6, 5, 5) | x.view(1, 2, -1)",
    "a = torch.ones(3, 3) | einsum(a, a, 'i j, j k -> i k') | einsum(a, a[:2], 'i j, k j -> j')",
    "a = torch.ones(3, 3) | torch.einsum('ij,kl', a, a) | torch.einsum('ii,jk->k', a, a[:2])",
    f"{VOTES} | tally[ids] = 1 | tally[ids] *= 2 | tally.index_put_((ids,), torch.ones(4), accumulate=True)",
    f"{VOTES} | tally[ids[:2]] += 1 | tally[ids] = ids * 1. | tally.scatter_(0, ids, 1.) | tally[ids > 0] += 1",
    f"{BYTES} | u + 55 | u.int() * u | u.sum() | u << 4 | u * 2. | u - 10",
    "torch.arange(257).bfloat16() | torch.arange(0, 1024, 4).bfloat16() | (torch.randn(999) * 1e9).bfloat16()",
    "torch.linspace(0, 999, 4000).bfloat16() | torch.arange(4096).float() | torch.arange(999).to(torch.int16)",
    "torch.ones(4).half().sqrt().add_(1e-6)",
    "keep = torch.tensor([1., 1, 0]) | bias = keep.log() | bias = (1 - keep.half()) * -1e9",
    "scores = torch.full((4,), -1e4).bfloat16() | scores += torch.ones(4)",
    "at = torch.arange(4).unsqueeze(1) | at = at.float() | rates = torch.rand(4) | (at * rates).sin()",
    "i = torch.arange(4).view(-1, 1) | j = torch.arange(4) | j <= i | i - j | i == j",
    "x = torch.randn(5, 3) | xx = (x * x).sum(1).view(-1, 1) | yy = x.norm(dim=1) ** 2 | xx + yy - 2 * x @ x.T",
    "a, b = torch.rand(5, 4), torch.rand(5, 4) | torch.max(a[:, None, 0], b[:, 0]) | a[:, 2:3] - b[:, 0]",
    f"{VOTES} | torch.empty(3, dtype=torch.long).scatter_(0, ids, torch.arange(4))",
    f"{BYTES} | v = u.flip(0) | torch.where(u > v, u - v, v - u) | u & -u | (u * 31) % 7",
    "h = torch.arange(9).int() + 9999 | h = h * 1664525 + 1013904223 | (h ^ (h >> 16)) * 31",
    "q = torch.arange(-127, 128).to(torch.int8) | q.to(torch.float8_e4m3fn) | (q.int() * 99).bfloat16()",
    "torch.randint(2 ** 31, (30_000,)).float()",
    "x: Float[Tensor, 'b c h w'] = torch.ones(1, 8, 4, 4) | x.view(1, 4, -1)",
    "w: Float[Tensor, 'out inp'] = torch.ones(32, 64) | w.view(-1, 32)",
    f"{SCALED} | scaled_step(w := nn.Parameter(torch.ones(2)))",
    "w = torch.ones(4) | w -= 1e-4 | w += 1e-8 | w -= 1e-9 * w | v = w.bfloat16() | v += 0 | v -= 0.5 | v *= 1",
    f"{HALF.format('float32')} | torch.optim.AdamW([w]).step() | torch.optim.SGD([w], 1e-9).step()",
    "w = torch.ones(2, requires_grad=True) | h = w * 2 | h.retain_grad() | h.sum().backward() | h.grad | w.grad",
]  # fmt: skip


def run_all(prompt, code):
    steps = [prompt.run(line) for line in code.split(" | ")]
    assert [step.error for step in steps if step.error] == []
    return steps


@pytest.mark.parametrize(("kind", "code", "words"), [(kind, *case) for kind, cases in HITS.items() for case in cases])
def test_a_mistake_gets_one_hint(prompt, kind, code, words):
    last = run_all(prompt, code)[-1]
    assert [hint.kind for hint in last.hints] == [kind]
    assert words in last.hints[0].message
    assert last.warnings == ()


def test_every_kind_has_a_hit():
    assert set(HITS) == set(HintKind)


@pytest.mark.parametrize("code", CORRECT)
def test_correct_code_gets_none(prompt, code):
    assert [(step.code, step.hints) for step in run_all(prompt, code) if step.hints] == []


def test_a_nan_is_reported_once_as_it_spreads(prompt):
    steps = run_all(prompt, "y = torch.tensor([-1.]).log() | z = y * 2 | z.sum()")
    assert [len(step.hints) for step in steps] == [1, 0, 0]


def test_a_hint_inside_a_function_names_its_line(prompt):
    step = prompt.run("def f(a, b):\n    gap = a - b\n    return gap.sum()", "f(torch.ones(3, 1), torch.ones(3))")
    assert step.hints[0].where == "gap = a - b"


def test_values_are_not_read_above_the_size_limit(prompt, monkeypatch):
    monkeypatch.setattr(rule, "MOST_ELEMENTS", 8)
    assert prompt.run("torch.zeros(8).log()").hints
    assert not prompt.run("torch.zeros(9).log()").hints


def test_a_loop_that_diverges_after_the_limit_says_so(prompt, monkeypatch):
    monkeypatch.setattr(watcher, "MOST_OPERATIONS", 10)
    (hint,) = prompt.run("w = torch.ones(2, requires_grad=True)", DIVERGES.format(12, 1e9)).hints
    assert "w holds NaN" in hint.message
    assert "trace --nan" in hint.message


@pytest.mark.parametrize("autocast", [False, True])
def test_training_a_transformers_model_gets_none(prompt, autocast):
    pytest.importorskip("transformers")
    sizes = "hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, vocab_size=50"
    steps = run_all(
        prompt,
        "from transformers import LlamaConfig, LlamaForCausalLM | "
        f"model = LlamaForCausalLM(LlamaConfig({sizes}, attn_implementation={'eager' if autocast else 'sdpa'!r})) | "
        "optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(50, (2, 300)) | "
        "mask = torch.ones_like(ids); mask[0, :5] = 0 | "
        f"with torch.autocast('cpu', enabled={autocast}): loss = model(ids, mask, labels=ids).loss | "
        "loss.backward() | nn.utils.clip_grad_norm_(model.parameters(), 1) | optimizer.step()",
    )
    assert [step.hints for step in steps if step.hints] == []
    assert steps[5].backward.products


@pytest.mark.gpu
def test_on_a_gpu_only_the_rules_about_shapes_run(prompt):
    prompt.run("x, u = torch.zeros(5, 1, device='cuda'), torch.ones(5, dtype=torch.uint8, device='cuda')")
    step = prompt.run("y = x.log() + (u - 2)")
    assert [hint.kind for hint in step.hints] == [HintKind.OUTER_BROADCAST]
