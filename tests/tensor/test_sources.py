"""An element's sources are the input elements that change it in real torch, and its working adds up to it."""

import itertools
import math
import random
import re

import numpy as np
import pytest
import torch

from tensorscope.core.steps.script import PRELUDE
from tensorscope.protocol.tensor import FindSources, FindUse, ListCursor, TensorRef

SETUP = {
    "a": "torch.randn(3, 4)",
    "b": "torch.randn(4, 5)",
    "c": "torch.randn(3, 4)",
    "row": "torch.randn(4)",
    "col": "torch.randn(3, 1)",
    "one": "torch.randn(())",
    "h": "torch.randn(2, 3, 4)",
    "img": "torch.randn(1, 4, 4, 5)",
    "pair": "torch.randn(2, 4, 2, 2)",
    "cube": "torch.randn(1, 2, 3, 3, 3)",
    "q": "torch.randn(1, 4, 3, 2)",
    "k": "torch.randn(1, 2, 4, 2)",
    "v": "torch.randn(1, 2, 4, 2)",
    "ids": "torch.tensor([[2, 0, 1], [1, 2, 0]])",
    "t": "torch.tensor([1, 0, 2])",
    "keep": "torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0]]).bool()",
    "layer": "nn.Linear(4, 3)",
    "mlp": "nn.Sequential(nn.Linear(4, 3), nn.GELU(), nn.Linear(3, 2))",
    "table": "nn.Embedding(4, 3)",
    "grouped": "nn.Conv2d(4, 2, 3, stride=2, padding=1, groups=2)",
    "dilated": "nn.Conv2d(4, 2, (2, 1), dilation=2, padding='same', padding_mode='circular')",
    "up": "nn.ConvTranspose2d(4, 4, 2, stride=2, padding=1, output_padding=1, groups=2)",
    "along": "nn.Conv1d(3, 2, 2, stride=3, padding=2)",
    "solid": "nn.Conv3d(2, 1, 2)",
    "norm": "nn.LayerNorm(4)",
    "rms": "nn.RMSNorm(4)",
    "gn": "nn.GroupNorm(2, 4)",
    "bn": "nn.BatchNorm2d(4, track_running_stats=False)",
    "frozen": "nn.BatchNorm2d(4).eval()",
    "gru": "nn.GRUCell(4, 2)",
    "mha": "nn.MultiheadAttention(4, 2, batch_first=True).eval()",
    "block": "nn.TransformerEncoderLayer(4, 2, 3, activation='gelu', batch_first=True).eval()",
}
EXACT = """
    a.t()[1:] | a.t().reshape(2, 6) | a.unfold(1, 2, 1) | a.diagonal() | row.expand(2, 4) | a.double() | one
    torch.cat([a, b.t(), torch.zeros(0)]) | torch.stack([a, c], -1) | a.flip(1).roll(1, 0) | a.repeat(2, 1) | a.tril()
    a.triu(1) | F.pad(a, (1, -1), value=3) | F.pad(img, (1, 1, 2, 0), 'reflect') | F.pad(h, (2, 1), 'circular')
    torch.diag(row) | torch.block_diag(a, col) | F.pixel_shuffle(img, 2) | F.unfold(img, 2, stride=2) | a.trace()
    F.fold(a.t()[None], (2, 4), 2) | a.repeat_interleave(t, 0) | torch.kron(col, a) | a.diff() | torch.outer(row, a[0])
    a + row | col * row | (a - col).exp() / 2 | 1 - a ** 2 | -(a + one) * c | 2 / a | torch.add(a, c, alpha=3) | a @ a.T
    F.silu(a) * F.gelu(c) | F.glu(a) | F.logsigmoid(a) | a.lerp(c, 0.3) | torch.zeros_like(a) + c | a + a.flip(0)
    torch.view_as_real(torch.view_as_complex(a.view(3, 2, 2)) * torch.polar(row[:2].exp(), row[2:]))
    a.sum() | a.sum(0) | h.mean((0, -1), keepdim=True) | a.prod(1) | a.std(0) | a.norm(dim=1) | one.sum(0)
    a.cumsum(1) | h.cumprod(0).sum(1) | a.softmax(0) | F.log_softmax(h, 1) | F.normalize(a) | F.cosine_similarity(a, c)
    a @ b | a @ row | row @ b | row @ row | h @ b | h @ h.mT | torch.addmm(col, a, b, beta=0) | torch.addmv(one, a, row)
    torch.baddbmm(col, h, h.mT, beta=2, alpha=3) | torch.addbmm(one, h, h.mT) | a @ b / 2
    einsum(h, a, 'b i d, j d -> j b')
    layer(h) | mlp(a) | table(ids) | table(ids).sum(0) | norm(h) | rms(a) | gn(pair) | bn(pair) | frozen(pair)
    F.instance_norm(pair) | grouped(img) | dilated(img) | up(pair) | along(h) | solid(cube) | grouped(img).sum(1)
    F.avg_pool2d(img, 3, 2, 1) | F.adaptive_avg_pool2d(img, (3, 2)) | F.avg_pool1d(h, 2)
    F.interpolate(pair, scale_factor=2) | a[t] | a[:, t] | a[t, t] | a[-t]
    F.interpolate(pair, (3, 4), mode='bilinear') | h[ids[:1] % 2, :, t] | h[:, ids, 1:]
    a[keep] | h[:, keep] | a.gather(1, ids) | a.index_select(1, t) | a.take(ids) | row.masked_select(keep)
    a.index_add(0, t // 2, c) | a.index_copy(0, t[:2], c[:2]) | a.index_fill(1, t[:1], 5) | a.scatter(1, ids, b[:2, :3])
    a.scatter_add(1, ids // 2, c) | a.index_put((t // 2,), c, accumulate=True) | a.scatter(0, ids[:1], 1.5)
    F.cross_entropy(a, t) | F.cross_entropy(a, t, ignore_index=0) | F.cross_entropy(a, t, reduction='none')
    F.cross_entropy(a, t, label_smoothing=0.1) | F.cross_entropy(a, c.softmax(1)) | F.cross_entropy(row, t[0])
    F.nll_loss(a, t, row.exp(), reduction='sum') | F.cross_entropy(h.mT, ids, reduction='none') | F.mse_loss(a, c)
    F.mse_loss(a, c, reduction='none') | F.l1_loss(a, c) | F.huber_loss(a, c) | F.binary_cross_entropy_with_logits(a, c)
    sdpa(q[:, :2], k, v) | sdpa(q, k, v, enable_gqa=True) | sdpa(q, k, v, attn_mask=keep, enable_gqa=True, scale=0.3)
    sdpa(q, k, v, is_causal=True, enable_gqa=True)[:, :, 1:] | sdpa(q[0, :2], k[0], v[0], is_causal=True)[:, 1:]
    sdpa(q[0], k[0], v[0], attn_mask=keep, enable_gqa=True) | sdpa(q[0, 0], k[0, 0], v[0, 0], attn_mask=a)
    sdpa(q[:, :2], k, v).sum(-1) | (q[0, :2] @ k[0].mT / 2).softmax(-1) @ v[0]
    a += row | a[1] = row | a[:, 0] = 7 | a.t().mul_(col.t()) | a[t[:2]] = c[:2] | a.tril_() | a.zero_()
    a[:, :2] += a[:, 2:] | a.copy_(row) | a = a.t() @ a | a = a.softmax(1) + c | torch.mul(c, row, out=a) | a.t_()
    z = a.clone().index_add_(0, t, c).add_(row)
    for _ in range(2): a = a.roll(1, 1) + a
"""
COVERING = """
    a[keep] = 0
    a.max(1).values | a.amin() | a.argmax(0) | a.sort(0).values | a.topk(2).indices | a.median(1).values | a.relu()
    a.cummax(1).values | a.masked_fill(keep, 0) | torch.where(a > 0, a, row) | a[a[:, 0].argsort()] | a.kthvalue(2)[0]
    F.max_pool2d(img, 3, 2, 1) | F.max_pool1d(h, 2) | F.max_pool3d(cube, 2, 1) | F.adaptive_max_pool2d(img, 2)
    a.logsumexp(1) | F.interpolate(img, (5, 3), mode='bicubic') | torch.fft.rfft(a).abs() | a * c.clamp(0, 1)
    mha(h, h, h)[0] | block(h) | gru(a)
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" | ")]


def setup_for(code):
    """In float64, so that a small influence is not rounded away."""
    lines = ["sdpa = F.scaled_dot_product_attention", "torch.manual_seed(0)"]
    for name in dict.fromkeys(name for name in re.findall(r"\b\w+\b", code) if name in SETUP):
        lines.append(f"{name} = {SETUP[name]}" + ".double()" * ("tensor(" not in SETUP[name]))
        if SETUP[name].startswith("nn."):
            lines.append(f"for p in {name}.requires_grad_(False).parameters(): p.normal_()")
    return lines


def influences(code, target):
    """For each input element, which elements of the result other values in it change."""
    names = {}
    exec("\n".join([PRELUDE, *setup_for(code)]), names)
    inputs = {name: value for name, value in names.items() if name in SETUP and torch.is_tensor(value)}
    for name in (name for name in SETUP if isinstance(names.get(name), torch.nn.Module)):
        inputs |= {f"{name}.{part}": value for part, value in names[name].state_dict().items()}
    compiled = compile(f"_ = {code}" if target == "_" else code, "case", "exec")

    def result():
        fresh = names | {name: value.clone() for name, value in inputs.items()}
        exec(compiled, fresh)
        return fresh[target]

    before, found, is_exact = result(), {}, code in cases(EXACT)
    for name, tensor in ((name, tensor) for name, tensor in inputs.items() if tensor.is_floating_point()):
        for at in itertools.product(*map(range, tensor.shape)):
            kept = tensor[at].item()
            found[name, at] = np.zeros(before.shape, dtype=bool)
            for other in (kept + 0.7, -9.0) if is_exact else (kept + 0.7, 9.0, -9.0):
                tensor[at] = other
                found[name, at] |= ~torch.isclose(result(), before, 1e-13, 1e-14).numpy()
            tensor[at] = kept
    return before, found


def evaluated(working):
    """None if it uses a function that is not worth spelling out here, or leaves terms out."""
    functions = {"exp": math.exp, "log": math.log, "inf": math.inf, "where": lambda test, x, y: x if test else y}
    functions |= {
        "max": lambda *x: max(x),
        "min": lambda *x: min(x),
        "rsqrt": lambda x: x**-0.5,
        "norm": math.hypot,
        "abs": abs,
    }
    if "…" in working or not set(re.findall(r"\b[a-z_]\w*", working)) <= set(functions):
        return None
    return eval(working.replace("×", "*").replace("−", "-").replace("^", "**"), functions)


def cursor(prompt, *index):
    return prompt.ask(ListCursor(TensorRef(step=prompt.count), index))


def named(prompt, *index):
    found = cursor(prompt, *index)
    assert found.why is None
    return {source.name: list(source.elements) for source in found.sources}


@pytest.mark.parametrize("code", cases(EXACT) + cases(COVERING))
def test_sources_are_what_changes_the_element(empty_prompt, code):
    prompt = empty_prompt
    prompt.run("if True:\n    " + "\n    ".join(setup_for(code)))
    step = prompt.run(code)
    assert step.error is None
    is_expression = not re.match(r"for |\w+(\[.*\])? [+]?= ", code)
    result, found = influences(code, "_" if is_expression else step.name)
    floats, is_exact = {name for name, _ in found}, code in cases(EXACT)
    indices = list(itertools.product(*map(range, result.shape)))
    for index in {indices[0], indices[-1], *random.Random(code).sample(indices, min(len(indices), 5))}:
        listed = cursor(prompt, *index)
        assert listed.why is None
        told = {(source.name, at) for source in listed.sources if source.name in floats for at in source.elements}
        needed = {element for element, changed in found.items() if changed[index]}
        assert told == needed if is_exact else told >= needed, index
        if (working := listed.working) and (value := evaluated(working)) is not None:
            assert value == pytest.approx(result[index].item(), rel=0.05, abs=0.05), working


@pytest.mark.parametrize(
    ("code", "working"),
    [
        ("x @ y", "4×4 + 5×5 + 6×6 + 7×7"),
        ("(x - x[0]).exp() / 2", "exp(5 − 1) / 2"),
        ("x - -x * 3", "5 − (-5×3)"),
        ("x.t().reshape(2, 6)", "x[1, 2]"),
        ("x.long()", "int64(5)"),
        ("x.mean(0)", "(1 + 5 + 9) / 3"),
        ("x.masked_fill(x > 5, -torch.inf).softmax(1)", "exp(5) / (exp(4) + exp(5) + exp(-inf) + exp(-inf))"),
        ("F.mse_loss(x[:2, 0], x[:2, 1])", "((0 − 1)^2 + (4 − 5)^2) / 2"),
        ("F.max_pool1d(x, 2)", "max(6, 7)"),
        ("x[0, 1:].repeat(2, 3000).sum(1)", "1 + 2 + 3 + " * 4 + "… 8,988 more"),
        ("torch.rand(3, 4)", None),
    ],
)
def test_the_working(prompt, code, working):
    prompt.run(code)
    assert cursor(prompt, 1, 1).working == working


@pytest.mark.parametrize(
    ("code", "sources"),
    [
        ("x * 0", {"x": [(1, 1)]}),
        ("x[ids]", {"x": [(0, 1)], "ids": [(1,)]}),
        ("F.nll_loss(x[:2], ids)", {"x": [(0, 2), (1, 0)], "ids": [(0,), (1,)]}),
        ("F.one_hot(ids)[:, 1:]", {}),
        ("F.one_hot(ids)[:, :1]", {"ids": [(1,)]}),
        ("(lambda: x + 1)()", {"x": [(1, 1)]}),
        ("add_x(1)", {"x": [(1, 1)]}),
        ("wide + 1", {"wide": [(0, 1), (1, 1)]}),
        ("x[:, 1:] + y[:3]", {"x": [(1, 1), (1, 2)], "y": [(1, 1), (2, 1)]}),
        ("x.view(torch.int16)", {"x": [(1, 0)]}),
        ("x.view(torch.float64) + 1", {"x": [(1, 2), (1, 3)]}),
        ("F.dropout(x)", {"x": [(1, 1)]}),
        ("a[:, ::-1].T", {"a": [(1, 1)]}),
        ("a.T.reshape(2, 3)", {"a": [(0, 2)]}),
        ("torch.from_numpy(a)[:, 1:]", {"a": [(1, 2)]}),
        ("x.numpy()", {"x": [(1, 1)]}),
        ("with torch.inference_mode(): z = x[:, :1] @ x[:1]", {"x": [(0, 1), (1, 0)]}),
        ("torch.empty(3, 4, device='meta').fill_(1)", {}),
    ],
)
def test_indices_aliases_and_other_memory(prompt, code, sources):
    prompt.run("ids, wide = torch.tensor([2, 0]), torch.ones(4).expand(2, 4)", "def add_x(n): return x + n", code)
    assert named(prompt, 1, 1) == sources


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("torch.cdist(x, x)", "no rule for the operation _cdist_forward"),
        ("torch.linalg.qr(x).Q + 1", "linalg_qr"),
        ("x / x.sum().item()", ".item()"),
        ("x[x[0].argmax() - 1]", "read into Python"),
        ("x if x.sum() > 0 else -x", "read into Python"),
        ("torch.tensor(x.tolist())", "tolist()"),
        ("torch.tensor([x[0, 0], x[1, 1]])", "Python"),
        ("torch.from_numpy(np.sin(x.numpy()))", "NumPy"),
        ("x.numpy()[0] = 1", "NumPy"),
        ("a * 2", "NumPy"),
        ("x * a[1, 1]", "NumPy"),
        ("a[0, 0] = 5", "NumPy"),
        ("x + torch.empty(3, 4)", "empty"),
        ("x.unfold(1, 2, 1).add_(1)", "also reading or writing"),
        ("x.to_sparse().to_dense()", ""),
        ("for _ in range(1100): x = x + 1", "1,024 operations"),
        ("x + hidden()", "no variable holds"),
    ],
)
def test_nothing_is_guessed(prompt, code, words):
    prompt.run("hidden = (lambda kept: lambda: kept)(torch.ones(4))")
    assert prompt.run(code).error is None
    found = cursor(prompt, 0, 0)
    assert found.sources is None and found.working is None and words in found.why


def test_an_unknown_operation_off_the_elements_path_does_not_matter(prompt):
    prompt.run("torch.cat([x[:, :3], torch.cdist(x, x)])")
    assert named(prompt, 1, 1) == {"x": [(1, 1)]} and cursor(prompt, 4, 1).why


def test_large_operands_are_followed_without_being_kept(prompt):
    prompt.run(
        "u, w = torch.ones(64, 512), torch.ones(512, 64)", "ids = torch.arange(9000) % 64", "z = (u @ w)[ids + 0]"
    )
    assert [(source.name, source.count) for source in cursor(prompt, 70, 1).sources] == [
        ("u", 512),
        ("w", 512),
        ("ids", 1),
    ]
    assert cursor(prompt, 70, 1).working.startswith("1×1 + 1×1")
    prompt.run("u += 1")
    assert cursor(prompt, 0, 0).working is None, "its old values are gone"
    earlier = prompt.ask(ListCursor(TensorRef(step=prompt.count - 1), (70, 1)))
    assert earlier.working is None and earlier.sources[0].elements[0] == (6, 0)
    prompt.run("m = torch.ones(10**5, 10**5, device='meta')", "m.sum()")
    assert cursor(prompt).sources[0].count == 10**10


def test_the_picture_lights_each_alias_by_its_own_name(prompt):
    prompt.run("z = x @ y")
    left, right = prompt.ask(FindSources(TensorRef("z"), ((0, 2),)))[0, 2].parts
    assert (left.slots.runs, left.boxes) == ((range(4),), ((range(1), range(4)),))
    assert (right.slots.runs, right.boxes) == ((range(8, 12),), ((range(4), range(2, 3)),))


def test_an_input_leads_to_an_element_that_used_it(prompt):
    prompt.run("w = torch.ones(4, 7)", "z = x[1:] @ w")
    assert prompt.ask(FindUse(TensorRef("z", beside=0), 9, near=(0, 5))) == (1, 5)
    assert prompt.ask(FindUse(TensorRef("z", beside=1), 10, near=(1, 5))) == (1, 3)
    assert prompt.ask(FindUse(TensorRef("z", beside=0), 0, near=(0, 0))) == "No element of the result was made from it."


def test_a_transformers_model_is_followed_to_its_earlier_tokens(prompt):
    pytest.importorskip("transformers")
    prompt.run(
        "from transformers import LlamaConfig, LlamaModel",
        "sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=2, num_key_value_heads=1, vocab_size=9)",
        "model = LlamaModel(LlamaConfig(num_hidden_layers=2, **sizes))",
        "ids = torch.tensor([[3, 1, 4, 5], [2, 6, 7, 8]])",
        "model(ids).last_hidden_state",
    )
    sources = named(prompt, 1, 2, 0)
    assert sources["ids"] == [(1, 0), (1, 1), (1, 2)] and sources["model.norm.weight"] == [(0,)]
    assert {token for token, _ in sources["model.embed_tokens.weight"]} == {2, 6, 7}


@pytest.mark.gpu
def test_on_a_device(prompt):
    device = torch.accelerator.current_accelerator().type
    prompt.run(f"g, ids = x.to({device!r}), torch.tensor([2, 0], device={device!r})", "(g @ g.T)[ids]")
    assert cursor(prompt, 1, 1).working == "0×4 + 1×5 + 2×6 + 3×7"
    assert named(prompt, 1, 1) == {"g": [(row, n) for row in (0, 1) for n in range(4)], "ids": [(1,)]}
    for dtype in ("float16", "float32"):
        prompt.run(f"q, k, v = (torch.randn(1, h, 8, 64, device={device!r}, dtype=torch.{dtype}) for h in (4, 2, 2))")
        prompt.run("F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)")
        if device == "cuda":
            assert named(prompt, 0, 3, 2, 5)["v"] == [(0, 1, key, 5) for key in range(3)]
