"""Block formats, against gfloat, against plain torch, and one implementation against the other."""

import math
import random
from contextlib import suppress

import gfloat
import gfloat.formats
import numpy as np
import pytest
import torch

from tensorscope.core.errors import InputError
from tensorscope.core.formats.blocks import BLOCK_FORMATS, find_any_format, largest_value
from tensorscope.core.formats.parse import parse_numbers
from tensorscope.core.formats.quantize import EXAMPLE, quantize, relative_error, values_of
from tensorscope.core.formats.targets import Target
from tensorscope.engine.cast.measure import measure
from tensorscope.render.dtypes import reports

MX = {
    "mxfp8": gfloat.formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": gfloat.formats.format_info_mxfp8_e5m2,
    "mxfp6": gfloat.formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": gfloat.formats.format_info_mxfp6_e3m2,
    "mxfp4": gfloat.formats.format_info_mxfp4_e2m1,
}
every_format = pytest.mark.parametrize("fmt", BLOCK_FORMATS, ids=lambda fmt: fmt.name)


def rows_of_all_kinds(length):
    """Bell curves, long tails, and small whole numbers, which make ties. Each row has its own magnitude."""
    rng = np.random.default_rng(length)
    rows = [rng.normal(size=(4, length)), rng.standard_t(1.5, (4, length)), rng.integers(-40, 41, (4, length))]
    return (np.concatenate(rows) * 2.0 ** rng.integers(-12, 12, (12, 1))).astype(np.float32)


def loss_in(fmt, values):
    report = measure({"w": torch.as_tensor(values)}, [Target(fmt)], lambda update: None)
    return report.tensors[0].losses[fmt.name].scaled


@pytest.mark.parametrize("name", MX)
def test_mx_bits_and_errors_are_gfloats(name):
    fmt, info, rows = find_any_format(name), MX[name], rows_of_all_kinds(32)
    for row in rows.astype(np.float64):
        scale = gfloat.compute_scale_amax(info.etype.emax, row)
        (block,) = quantize(fmt, tuple(row.tolist()))
        patterns = [block.block_scale.pattern, *(value.pattern for value in block.values)]
        assert patterns == list(gfloat.encode_block(info, scale, row / scale))
        stored = gfloat.quantize_block(info, row, gfloat.compute_scale_amax)
        assert [value.stored for value in block.values] == stored.tolist()
        loss = loss_in(fmt, row.astype(np.float32))
        assert loss.relative_error == pytest.approx(np.linalg.norm(stored - row) / np.linalg.norm(row), rel=1e-5)
        assert loss.zeroed == np.count_nonzero((stored == 0) & (row != 0))


def test_nvfp4_has_the_scales_that_torch_rounds_to():
    values = torch.randn(8, 16, generator=torch.Generator().manual_seed(0)).double() * torch.logspace(-6, 0, 8)[:, None]
    tensor_scale = (values.abs().max() / (448 * 6)).float().item()
    scales = (values.abs().amax(1) / 6 / tensor_scale).clamp(min=2**-6).to(torch.float8_e4m3fn)
    blocks = quantize(find_any_format("nvfp4"), tuple(values.view(-1).tolist()))
    assert [block.block_scale.pattern for block in blocks] == scales.view(torch.uint8).tolist()
    assert {block.tensor_scale for block in blocks} == {tensor_scale}


def test_nf4s_values_are_quantiles_of_a_bell_curve():
    edge, quantile = 1 - (1 / 30 + 1 / 32) / 2, torch.distributions.Normal(0, 1).icdf
    levels = torch.cat([-quantile(torch.linspace(edge, 0.5, 8)), quantile(torch.linspace(edge, 0.5, 9)[:-1]).flip(0)])
    assert find_any_format("nf4").element.values == pytest.approx((levels / levels.max()).tolist(), abs=1e-6)


@every_format
def test_a_tensor_loses_what_its_blocks_lose(fmt):
    rows = rows_of_all_kinds(150)[:8]
    absmax = float(np.abs(rows).max())
    values = [value for row in rows for value in values_of(quantize(fmt, tuple(row.tolist()), absmax))]
    loss = loss_in(fmt, rows)
    assert loss.relative_error == pytest.approx(relative_error(values), rel=1e-5)
    assert loss.zeroed == sum(value.erased for value in values)


@pytest.mark.parametrize(
    ("name", "bits", "error"),
    [("mxfp8", 8.25, 0.029), ("mxfp6", 6.25, 0.028), ("mxfp4", 4.25, 0.114), ("nvfp4", 4.5, 0.095)],
)
def test_the_known_errors_on_a_bell_curve(name, bits, error):
    fmt, values = find_any_format(name), torch.randn(256, 256, generator=torch.Generator().manual_seed(0)) * 0.02
    assert (fmt.bits_per_value, loss_in(fmt, values).relative_error) == (bits, pytest.approx(error, abs=0.0015))


@every_format
def test_extreme_blocks_are_stored_and_drawn(fmt):
    rng = random.Random(0)
    extremes = [0.0, -0.0, math.nan, math.inf, 5e-324, 1e-45, -1e-39, 1, 3e38, -1.7e308]
    for numbers in [(n,) for n in extremes] + [tuple(rng.choices(extremes, k=rng.randint(2, 9))) for _ in range(8)]:
        (block,) = quantize(fmt, numbers)
        for value in block.values:
            assert (value.pattern is None) == (not math.isfinite(value.wanted))
            assert value.pattern is None or abs(value.element) <= largest_value(fmt.element)
        assert max(line.cell_len for line in reports.one_block(block, 80, is_example=False)) <= 80
        loss = loss_in(fmt, torch.tensor(numbers, dtype=torch.float64))
        assert loss.relative_error == pytest.approx(relative_error(block.values), abs=1e-5), numbers


def test_any_text_is_read_as_numbers_or_refused():
    rng, read = random.Random(0), 0
    for _ in range(500):
        text = "".join(rng.choices([*"0123456789", *" ,.-e/^[]", "inf", "0x", "\x1b"], k=rng.randint(0, 8)))
        with suppress(InputError):
            read += all(isinstance(number, float) for number in parse_numbers([text]))
    assert 50 < read < 500
    assert parse_numbers(["[0.5, -1/4", "2^3]"]) == (0.5, -0.25, 8)
    with pytest.raises(InputError, match="far more than any block"):
        parse_numbers(["1e9999 " * 100_000])


def test_smaller_blocks_erase_less_of_the_example():
    mx, nv = (values_of(quantize(find_any_format(name), EXAMPLE)) for name in ("mxfp4", "nvfp4"))
    assert [sum(value.erased for value in values) for values in (mx, nv)] == [28, 12]


def test_command(cli, assert_snapshot):
    reply = cli("dtype", "mxfp4", "0.1", "1", "-2.6", "40", "nan", "--json").json
    assert (reply["scale"], reply["scale_binary"], reply["bits_per_value"]) == (8, "10000010", 4.25)
    assert [(value["binary"], value["stored"]) for value in reply["values"]] == [
        ("0000", 0),
        ("0000", 0),
        ("1001", -4),
        ("0110", 32),
        (None, None),
    ]
    assert_snapshot("dtypes/block.txt", cli("dtype", "mxfp4", "0.1", "1", "-2.6", "40").out)
    out = cli("dtype", "nf4", "--ascii").out
    assert out.isascii() and "example" in out
