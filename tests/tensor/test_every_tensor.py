"""Whatever the tensor, it is drawn or honestly described, and looking changes nothing."""

import pytest
import torch

from tensorscope.render.tensor.lines import length
from tensorscope.render.tensor.needs import next_need
from tensorscope.render.tensor.page import Heights, Page
from tensorscope.render.tensor.report import PrintedSteps
from tensorscope.render.tensor.scene import Scene
from tests.harness import printed

DTYPES = sorted({str(value) for value in vars(torch).values() if isinstance(value, torch.dtype)})


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("torch.tensor(2.5)", "0-D"),
        ("torch.zeros(0, 3)", "No elements"),
        ("torch.zeros(3, 0, 2)[1:]", "No elements"),
        ("torch.arange(720).view(1, 2, 3, 4, 5, 6)", "[0, 0, 0, 0]"),
        ("torch.zeros([1] * 40)", "contiguous"),
        ("torch.tensor([float('nan'), -float('inf')])", "-inf"),
        ("torch.tensor([1 + 2j]).conj()", "1-2j"),
        ("torch.tensor([1 + 2j]).conj().imag", "negation"),
        ("torch.tensor([2**63 - 1])", "9223372036854775807"),
        ("a[::-1, ::-1]", "×(-3)"),
        ("np.arange(4).astype('>f4')", "Big-endian"),
        ("np.array(['[b]', '\\x1b[2J'])", "[b]"),
        ("np.array([None, 1])", "pointers"),
        ("np.zeros(3, 'i1, f4')['f1']", "not whole elements"),
        ("np.array(['2020-01-01'], 'M8[D]')", "2020"),
        ("np.zeros((0, 2))", "No elements"),
        ("torch.ones(()).expand(10**6, 10**6, 10**6)", "uses 4 B"),
        ("torch.empty(49152, 12288, device='meta').t()", "2.42 GB"),
        ("torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)", "channels_last"),
        ("nn.Parameter(x) * 2", "MulBackward0"),
        ("x.to_sparse()", "11 entries"),
        ("x.to_sparse_csr()", "sparse_csr"),
        ("torch.nested.nested_tensor([x[0], x[1, :2]])", "2 parts"),
        ("torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged)", "2 parts"),
        ("torch.quantize_per_tensor(x, 0.5, 3, torch.quint8)", "Quantized"),
        ("nn.LazyLinear(3).weight", "lazy"),
        ("(lambda t: (t.untyped_storage().resize_(0), t)[1])(torch.ones(4))", "freed"),
        ("torch.tensor([0x2F], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)", "-6|1"),
    ],
)
def test_it_is_drawn_or_described(prompt, code, words):
    step = prompt.run(f"z = {code}")
    assert step.error is None
    assert words in printed(PrintedSteps(prompt.ask, [], ["z"], cursor=()).draw(120))
    for width, height, zoom in ((60, 7, None), (80, 15, 99), (130, 27, 0), (200, 36, None)):
        scene = Scene(prompt.details("z"))
        for picture in scene.pictures:
            picture.zoom = zoom
        page = Page(scene, width, Heights.within(height))
        while need := next_need(page):
            need.take(prompt.ask(need.request))
        assert list(map(length, page.lines())) == [width] * height


@pytest.mark.parametrize("dtype", [name for name in DTYPES if not name.startswith("torch.q")])
def test_every_dtype_reads_its_own_bits(empty_prompt, dtype):
    assert empty_prompt.run(f"z = torch.ones(32, dtype=torch.uint8).view({dtype})").error is None
    assert {cell.bits for cell in empty_prompt.cells("z")} == {int.from_bytes(b"\1" * eval(dtype).itemsize)}


def test_looking_leaves_the_storage_resizable_and_the_version_alone(prompt):
    version = prompt["x"]._version
    prompt.cells("y"), prompt.preview("np.asarray(x)"), prompt.preview("x.numpy()"), prompt.preview("a[0, 0] + x + a")
    assert prompt["x"].untyped_storage().resizable()
    assert prompt["x"]._version == version


@pytest.mark.gpu
def test_a_device_tensor_is_read_through_a_window(prompt):
    device = torch.accelerator.current_accelerator().type
    step = prompt.run(f"g = y.to({device!r})", f"big = torch.arange(10**7, device={device!r})[5::10**6]", "g.flip(0)")
    assert (step.effect, step.listing.values) == ("copy", prompt["y"].flip(0).tolist())
    assert [cell.value for cell in prompt.cells("big")] == list(range(5, 10**7, 10**6))
    assert prompt.run("g[0, 0] = 7").changed == ("g",)
