"""Casts with a scale for each group, checkpoints that are quantized already, and what the command says of them."""

import math
import random
import sys
from dataclasses import astuple

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.core.formats.targets import find_target, parse_group
from tensorscope.engine.cast import source
from tensorscope.engine.cast.measure import measure
from tensorscope.engine.cast.pages import MappedFiles
from tensorscope.engine.cast.quantized import find_quantized

E4M3 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK", 500)


@pytest.fixture
def saved(tmp_path):
    def save(tensors):
        save_file(tensors, tmp_path / "w.safetensors")
        return tmp_path / "w.safetensors"

    return save


def noise(*shape):
    return torch.from_numpy(np.random.RandomState(sum(shape)).randn(*shape)).float()


def surveys(tensors, name, scale=None):
    report = measure(tensors, [find_target(name, scale and parse_group(scale))], lambda update: None)
    return {survey.name: survey for survey in report.tensors}


def words(done):
    return " ".join(done.out.split())


@pytest.mark.parametrize("shape", [(7, 3, 50), (2, 1300)], ids=["short rows", "rows longer than a chunk"])
@pytest.mark.parametrize("scale", ["tensor", "channel", "32", "7"])
@pytest.mark.parametrize(("name", "largest"), [("int8", 127), ("int4", 7), ("float8_e4m3fn", 448)])
def test_groups_lose_what_plain_torch_loses(name, largest, scale, shape):
    values = noise(*shape) ** 3
    rows = values.double().view(1 if scale == "tensor" else math.prod(shape[:-1]), -1)
    groups = rows.split(int(scale) if scale.isdigit() else rows.shape[1], 1)
    units = [group.abs().amax(1, keepdim=True) / largest for group in groups]
    rounded = torch.round if name.startswith("int") else lambda scaled: scaled.to(E4M3).double()
    stored = torch.cat([rounded(group / unit) * unit for group, unit in zip(groups, units, strict=True)], 1)
    survey, target = surveys({"w": values}, name, scale)["w"], find_target(name, parse_group(scale))
    loss = survey.losses[name].scaled
    assert loss.relative_error == pytest.approx(((stored - rows).norm() / rows.norm()).item(), rel=1e-4)
    assert loss.zeroed == (stored == 0).sum()
    assert survey.bytes_in(target) == values.numel() * target.element.bits // 8 + 4 * sum(map(len, units))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [None, "channel"])
def test_counting_distinct_values_gives_the_figures_of_casting_each(monkeypatch, dtype, scale):
    monkeypatch.setattr(source, "CHUNK", 20_000)
    values = (noise(300, 440) ** 7).to(dtype)
    values[0, :6] = torch.tensor([math.nan, 0, -math.inf, 0, -0.0, 0])
    names = ["float16", "e4m3", "e5m2fnuz", "e8m0", "fp4", "int8", "uint8", "bool", "mxfp4", "nvfp4", "nf4", "int4"]
    targets = [find_target(name, scale and parse_group(scale)) for name in names]
    for narrow in (values[:, ::2].T, values.view(2, -1)):
        counted, cast = measure({"a": narrow, "b": narrow.float()}, targets, lambda update: None).tensors
        assert (counted.magnitudes, counted.largest, counted.not_finite) == (
            cast.magnitudes,
            cast.largest,
            cast.not_finite,
        )
        for name, losses in cast.losses.items():
            for scaled in (False, True):
                assert astuple(counted.losses[name].of(scaled)) == pytest.approx(astuple(losses.of(scaled)), rel=1e-5)


@pytest.mark.parametrize(
    ("scale_name", "grid", "tile"),
    [
        ("weight_scale_inv", (2, 3), (128, 128)),
        ("weight_scale", (200, 1), (1, 300)),
        ("weight_scale", (200,), (1, 300)),
        ("weight_scale", (), (200, 300)),
        ("scale_weight", (1,), (200, 300)),
    ],
)
def test_codes_are_multiplied_by_their_scales(scale_name, grid, tile):
    codes, scales = (noise(200, 300) * 100).clamp(-448, 448).to(E4M3), noise(1, *grid)[0].abs() / 1000
    spread = scales.view(-(-200 // tile[0]), -1).repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)
    found = surveys({"a.weight": codes, f"a.{scale_name}": scales, "b": codes.float() * spread[:200, :300]}, "mxfp4")
    assert (found["a.weight"].losses, found["a.weight"].largest) == (found["b"].losses, found["b"].largest)
    assert found["a.weight"].scaled_by == f"a.{scale_name}" and found[f"a.{scale_name}"].skipped


@pytest.mark.gpu
def test_tensors_on_a_gpu_give_the_figures_of_their_copies(monkeypatch):
    monkeypatch.setattr(source, "CHUNK", 20_000)
    tensors = {"narrow": noise(300, 256).bfloat16(), "weight": noise(8, 64).to(E4M3), "weight_scale": noise(8, 1)}
    assert surveys({name: each.cuda() for name, each in tensors.items()}, "nvfp4") == surveys(tensors, "nvfp4")


def test_mx_scales_are_powers_of_two_in_plain_bytes():
    tensors = {"weight": torch.ones(1, 64).to(E4M3), "weight_scale": torch.tensor([[127, 130]], dtype=torch.uint8)}
    assert surveys(tensors, "bfloat16")["weight"].magnitudes == {0: 32, 3: 32}


@pytest.mark.parametrize(
    ("codes", "dtype", "beside"),
    [
        ("a.qweight", torch.int32, ["a.scales", "a.qzeros"]),
        ("a.up_blocks", torch.uint8, ["a.up_scales"]),
        ("a.weight", torch.uint8, ["a.weight.absmax", "a.weight.quant_map"]),
        ("a.weight", torch.uint8, ["a.weight_scale", "a.weight_scale_2"]),
        ("a.weight_packed", torch.int32, ["a.weight_scale"]),
        ("a.weight", torch.int8, ["a.weight_scale", "a.weight_zero_point"]),
    ],
)
def test_packed_layouts_are_called_codes(cli, saved, codes, dtype, beside):
    path = saved({codes: torch.ones(4, 8, dtype=dtype), "norm": noise(8), **{name: noise(4, 1) for name in beside}})
    reply = cli("cast", path, "--to", "nvfp4", "--json").json
    assert (reply["codes"], [row["name"] for row in reply["results"]]) == ([codes], ["norm"])
    assert f"{codes} holds quantized codes, not weights" in words(cli("cast", path, "--to", "nvfp4"))


def test_scales_of_any_shape_either_cover_the_codes_or_are_not_applied():
    rng, applied = random.Random(0), 0
    for _ in range(300):
        shape, grid = ([rng.choice([0, 1, 1, 2, 3, 6, 8]) for _ in range(rng.randint(0, 3))] for _ in "12")
        tensors = {"weight": torch.ones(shape).to(E4M3), "weight_scale": torch.full(grid, 4.0)}
        if "weight" in find_quantized(tensors).scales:
            applied += 1
            survey = surveys(tensors, "float16")["weight"]
            assert (survey.skipped, dict(survey.magnitudes)) == (None, {2: math.prod(shape)} if all(shape) else {})
        else:
            assert surveys(tensors, "float16")["weight"].holds_codes
    assert 30 < applied < 270


def test_the_command_says_that_it_applied_scales(cli, saved):
    path = saved({"a.weight": torch.full((4, 32), 448.0).to(E4M3), "a.weight_scale": torch.tensor(2.0**-12)})
    (row,) = cli("cast", path, "--to", "mxfp4", "--json").json["results"]
    assert (row["absmax"], row["scaled_by"]) == (448 / 4096, "a.weight_scale")
    assert "multiplied by the scales in a.weight_scale" in words(cli("cast", path, "--to", "mxfp4"))


def test_broken_tensors_come_first_and_then_the_largest_error_shown(cli, saved):
    tensors = {"calm": noise(4, 64) / 9, "spiky": noise(4, 64) ** 5 / 999, "nan": torch.tensor([1, math.nan, math.inf])}
    path = saved(tensors)
    rows = cli("cast", path, "--to", "int8", "--json").json["results"]
    assert [(row["name"], row["non_finite"]) for row in rows] == [("nan", 2), ("spiky", 0), ("calm", 0)]
    assert "nan already holds NaN or infinity" in words(cli("cast", path, "--to", "int8"))


def test_formats_stand_side_by_side_with_the_size_of_the_file(cli, saved, assert_snapshot):
    tensors = {f"model.layers.{n}.post_attention_layernorm.weight": noise(64 + n) for n in range(2)}
    path = saved({**tensors, "up": noise(64, 128), "down": noise(128, 64) ** 3, "ids": torch.arange(10)})
    reply = cli("cast", path, "--to", "mxfp4,nvfp4", "--matrices", "--json").json
    assert {row["name"] for row in reply["results"]} == {"up", "down"}
    left, values = 4 * (64 + 65) + 80, 2 * 64 * 128
    assert [total["file_bytes"] for total in reply["totals"]] == [values * 4.25 / 8 + left, values * 4.5 / 8 + 8 + left]
    assert_snapshot("dtypes/cast-blocks.txt", cli("cast", path, "--to", "mxfp4,nvfp4").out)


def test_tied_weights_are_in_the_file_once(cli, tmp_path):
    weight = noise(4, 32)
    torch.save({"embed": weight, "head": weight}, path := tmp_path / "w.pt")
    for skip in ([], ["--skip=head"]):
        assert cli("cast", path, "--to", "bf16", "--json", *skip).json["totals"][0]["file_bytes"] == 256


def test_short_rows_are_blamed_for_their_bits(cli, saved):
    out = words(cli("cast", saved({"conv": noise(8, 8, 1, 1)}), "--to", "mxfp4"))
    assert "12 bits a value" in out and "Rows that do not fill blocks of 32" in out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--scale", "0"], "from 1 to"),
        (["--scale=-8"], "'-8'"),
        (["--scale", "col"], "channel"),
        (["--matrices"], "row"),
    ],
)
def test_refusals(cli, saved, args, cause):
    done = cli("cast", saved({"bias": noise(4)}), *args)
    assert done.code == 2 and cause in done.err


@pytest.mark.skipif(sys.platform != "linux", reason="pages are released only on Linux")
def test_pages_that_were_read_are_released_and_pages_that_were_written_are_kept(tmp_path):
    size = 1 << 24
    for name in ("read", "written"):
        (tmp_path / name).write_bytes(b"\1" * size)
    read, written = (
        torch.from_file(str(tmp_path / name), size=size, dtype=torch.uint8) for name in ("read", "written")
    )
    written[0] = 7

    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if each.path == str(tmp_path / "read"))

    assert read.max() == 1 and resident() == size
    MappedFiles([read, written]).release()
    assert (resident(), read.min(), written[0]) == (0, 1, 7)
