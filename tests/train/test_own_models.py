import numpy as np
import pytest
import torch

HEADER = "import torch\nfrom torch import nn\n"
TIED = """
def build(batch=4):
    print("café")
    embed, head = nn.Embedding(50, 16), nn.Linear(16, 50, bias=False)
    head.weight = embed.weight
    nn.init.trunc_normal_(embed.weight)
    return nn.Sequential(embed, head).to(torch.float64), torch.randint(50, (batch, 10))
"""
ENCODER = """
def build():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 3), {"src": torch.randn(2, 8, 16)}
"""
READS_VALUES = """
class Net(nn.Linear):
    def forward(self, x):
        x[super().forward(x) != 0].sum()
        return {"loss": super().forward(x).sum() * 0 + 7}

def build(dim=4):
    return Net(dim, dim), torch.ones(1, dim)
"""


@pytest.fixture
def own(tmp_path):
    def write(body, **how):
        (tmp_path / "net.py").write_text(HEADER + body, **{"encoding": "utf-8", **how})
        return f"{tmp_path / 'net.py'}:build"

    return write


@pytest.mark.parametrize("line", ["", "--fake"])
def test_tied_weights_count_once_and_nothing_is_predicted(step, own, line):
    reply = step(own(TIED, encoding="utf-8-sig", newline="\r\n"), f"--batch 5 --seq 9 {line}")
    assert (reply["parameters"], reply["tokens"], reply["predicted"]) == (800, 50, None)
    assert reply["measured"]["flops"] == 6 * 50 * 800
    assert reply["measured"]["memory"]["gradients"] == 8 * 800
    assert "no argument for seq" in reply["notes"][0]


def test_settings_apply_to_it(step, own):
    plain, fake, narrow, checkpointed = (
        step(own(ENCODER), line)["measured"] for line in ("", "--fake", "--precision bf16", "--checkpointing")
    )
    assert fake["memory"] == pytest.approx(plain["memory"], rel=0.01)
    assert 2 * narrow["memory"]["parameters"] == plain["memory"]["parameters"]
    assert checkpointed["memory"]["activations"] < plain["memory"]["activations"] / 4
    assert checkpointed["flops_by_phase"]["recomputed"] == plain["flops_by_phase"]["forward"]


def test_lazy_frozen_and_bilinear_layers(step, own):
    body = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.lazy, self.pair = nn.LazyLinear(2), nn.Bilinear(2, 2, 1)
    def forward(self, x, y):
        return self.pair(self.lazy(self.frozen(x)), y)
def build():
    return Net(), (torch.randn(3, 4), torch.randn(3, 2, requires_grad=True).exp())
"""
    reply = step(own(body), "--precision master")
    assert (reply["parameters"], reply["measured"]["memory"]["gradients"]) == (35, 2 * 15)
    assert reply["uncounted"] == []


def test_a_model_that_reads_values_runs_only_for_real(step, cli, own):
    assert step(own(READS_VALUES))["losses"] == [7, 7]
    fake = cli("step", own(READS_VALUES), "--fake")
    assert fake.code == 1 and "line 6" in fake.err and "without --fake" in fake.err
    huge = cli("step", own(READS_VALUES), "--dim", "1e6")
    assert huge.code == 2 and "16 TB" in huge.err and "--fake" in huge.err


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("def build():\n    return 1 / 0", 1, ["line 4", "ZeroDivisionError", "return 1 / 0"]),
        ("def build(:", 1, ["line 3", "SyntaxError"]),
        ("raise SystemExit(3)", 1, ["line 3", "SystemExit"]),
        ("def build():\n    return nn.Linear(4, 4), torch.ones(5)", 1, ["line 3", "Linear(in_features=4"]),
        ("def build():\n    return nn.Linear(4, 4)", 1, ["(module, inputs)", "Linear"]),
        ("def build():\n    return nn.ReLU(), torch.ones(1)", 1, ["no parameters"]),
        ("def built(): pass", 2, ["'build'", "did you mean built"]),
    ],
)
def test_errors_point_at_the_users_line(cli, own, body, code, words):
    done = cli("step", own(body))
    assert (done.code, done.out) == (code, "")
    assert all(word in done.err for word in words) and "Traceback" not in done.err


def test_edits_to_a_neighbouring_file_are_seen(step, own, tmp_path):
    model = own("import net_width\ndef build():\n    return nn.Linear(1, net_width.N, bias=False), torch.ones(1)")
    for width in (3, 400):
        (tmp_path / "net_width.py").write_text(f"N = {width}")
        assert step(model)["parameters"] == width


SMALL = "--layers 1 --dim 16 --batch 2 --seq 8 --data"
TOKENS = np.arange(2000) % 200


def test_a_token_file_reads_the_same_in_every_format(step, tmp_path):
    TOKENS.astype("uint16").tofile(tmp_path / "a.bin")
    TOKENS.astype("int32").tofile(tmp_path / "b.bin")
    np.save(tmp_path / "c.npy", TOKENS.astype(">i4").reshape(20, 100))
    torch.save({"train": torch.from_numpy(TOKENS), "test": torch.zeros(3)}, tmp_path / "d.pt")
    losses = [
        step("toy-gpt", f"{SMALL} {tmp_path / name}")["losses"]
        for name in ("a.bin", "b.bin:int32", "c.npy", "d.pt:train")
    ]
    assert losses[1:] == losses[:1] * 3
    assert losses[0] != step("toy-gpt", SMALL.removesuffix("--data"))["losses"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [(TOKENS + 256, "vocabulary"), (-1 - TOKENS, "vocabulary"), (TOKENS[:8], "needs 9"), (TOKENS / 2, "integers")],
)
def test_a_token_file_that_cannot_be_used_is_refused(cli, tmp_path, array, cause):
    np.save(tmp_path / "t.npy", array)
    done = cli("step", "toy-gpt", *SMALL.split(), tmp_path / "t.npy")
    assert done.code == 2 and cause in done.err


def test_ids_that_look_like_text_are_ids_and_text_needs_asking(step, cli, tmp_path):
    letters = 97 + TOKENS % 26
    letters.astype("uint16").tofile(tmp_path / "a.bin")
    letters.astype("uint8").tofile(tmp_path / "a.txt")
    as_ids, as_bytes = (step("toy-gpt", f"{SMALL} {tmp_path / name}") for name in ("a.bin", "a.txt:uint8"))
    assert as_ids["losses"] == as_bytes["losses"]
    assert "a.txt:uint8" in cli("step", "toy-gpt", *SMALL.split(), tmp_path / "a.txt").err


@pytest.mark.parametrize("kind", ["NamedTuple", "dataclass"])
def test_inputs_inside_a_record_are_cast_too(step, own, kind):
    heading = "class Batch(NamedTuple):" if kind == "NamedTuple" else "@dataclass\nclass Batch:"
    source = f"""
from dataclasses import dataclass
from typing import NamedTuple
{heading}
    x: torch.Tensor
class Net(nn.Linear):
    def forward(self, batch):
        return super().forward(batch.x)
def build():
    return Net(4, 4), {{"batch": Batch(torch.ones(3, 4))}}
"""
    assert step(own(source), "--precision bf16")["tokens"] == 3


def test_running_out_of_memory_points_to_fake(cli, own):
    source = READS_VALUES.replace(".sum()\n", ".new_empty(1 << 57)\n")
    done = cli("step", own(source), "--device", "cpu")
    assert done.code == 2 and "ran out of memory" in done.err and "--fake" in done.err


HALF = """
def build():
    return nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 1)).to(DTYPE), torch.randn(32, 64).to(DTYPE)
"""


@pytest.mark.parametrize(("dtype", "rating"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_a_model_is_named_and_rated_by_its_own_dtype(step, own, dtype, rating):
    reply = step(own(HALF.replace("DTYPE", f"torch.{dtype}")), "--steps 3")
    assert (reply["precision"], reply["speed"]["rating"]) == (dtype, rating)


def test_fp16_scales_the_loss_and_keeps_float32_weights(step, own):
    reply = step(own(HALF.replace("DTYPE", "torch.float16")), "--precision fp16 --steps 12")
    assert (reply["precision"], reply["speed"]["rating"]) == ("fp16", "fp16")
    assert reply["measured"]["memory"]["parameters"] == 4 * reply["parameters"]
    assert reply["losses"][-1] < reply["losses"][0]


def test_its_tf32_switch_ends_with_its_run(step, own):
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    switches = (
        f"torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = {not before[0]}, {not before[1]}"
    )
    step(own(switches + ENCODER))
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == before


def test_fake_follows_cuda_and_names_what_is_alive_at_the_peak(step, own):
    body = """
class Net(nn.Linear):
    def forward(self, x):
        q = super().forward(x)
        return nn.functional.scaled_dot_product_attention(q, q, q, dropout_p=0.1)

def build():
    return Net(64, 64).cuda(), torch.ones(1, 1, 16384, 64).cuda()
"""
    reply = step(own(body), "--fake --device auto")
    peak, lines = reply["measured"]["memory"]["peak"], reply["alive_at_peak"]
    assert peak < 16384**2 and sum(row["bytes"] for row in lines) == peak
    assert "q = super().forward(x)" in [row["code"] for row in lines]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(
    ("dtype", "tf32", "line", "rating"),
    [
        ("float32", False, "", "fp32"),
        ("float32", True, "", "tf32"),
        ("bfloat16", False, "", "bf16"),
        ("float32", False, "--precision fp16", "fp16"),
    ],
)
def test_on_a_gpu_it_is_rated_by_what_ran_and_fake_agrees(step, own, dtype, tf32, line, rating):
    model = own(f"""
torch.backends.cuda.matmul.allow_tf32 = {tf32}
def build():
    layers = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4)))
    return layers.to(torch.{dtype}), torch.randn(8192, 4096).to(torch.{dtype})
""")
    real, fake = (step(model, f"--device cuda {line} {more}") for more in ("--steps 8", "--fake"))
    assert real["speed"]["rating"] == rating and not torch.backends.cuda.matmul.allow_tf32
    assert 0.1 < (real["speed"]["mfu"] or real["speed"]["mfu_against_matmul"]) < 1.2
    assert fake["measured"]["memory"] == pytest.approx(real["measured"]["memory"], rel=0.05)
