"""The codec against torch and ml_dtypes."""

import math
import random
import struct
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

from tensorscope.core.formats import FLOATS, INTEGERS, codec, find_format
from tensorscope.core.formats.limits import limits_of, significant_bits, special_values
from tensorscope.core.formats.stored import Element, Stored

ORACLES = {
    "float16": np.float16,
    "float4_e2m1fn_x2": ml_dtypes.float4_e2m1fn,
    **{fmt.name: getattr(ml_dtypes, fmt.name) for fmt in FLOATS if fmt.bits == 8 or fmt.name == "bfloat16"},
}


def spelled(values):
    """Tells -0 from 0, and makes NaN equal to itself."""
    return [repr(float(value)) for value in values]


@pytest.mark.parametrize("name", ORACLES)
def test_every_pattern_decodes_as_in_torch_and_ml_dtypes_and_encodes_back(name):
    fmt = find_format(name)
    patterns = np.arange(1 << fmt.bits, dtype=f"u{fmt.itemsize}")
    values = [codec.decode(fmt, pattern) for pattern in patterns.tolist()]
    with np.errstate(invalid="ignore"):
        assert spelled(values) == spelled(patterns.view(ORACLES[name]).astype(np.float64).tolist())
    if fmt.bits > 4:
        assert spelled(values) == spelled(torch.from_numpy(patterns).view(getattr(torch, name)).double().tolist())
    numbers = {pattern: value for pattern, value in enumerate(values) if not math.isnan(value)}
    assert [codec.encode(fmt, value) for value in numbers.values()] == list(numbers)


@pytest.mark.parametrize("fmt", FLOATS, ids=lambda fmt: fmt.name)
def test_midpoints_go_to_even_and_anything_beside_them_to_the_nearer_value(fmt):
    top, rng = codec.largest_pattern(fmt), random.Random(0)
    edges = [0, (1 << fmt.mantissa_bits) - 1, 1 << fmt.mantissa_bits, top - 1]
    for low in range(top) if fmt.bits <= 8 else [*edges, *(rng.randrange(top) for _ in range(300))]:
        below, above = (Fraction(codec.decode(fmt, pattern)) for pattern in (low, low + 1))
        middle, hair = (below + above) / 2, (above - below) / 10**30
        even = low + low % 2 if fmt.mantissa_bits else low + 1
        assert [codec.encode(fmt, middle + nudge) for nudge in (-hair, 0, hair)] == [low, even, low + 1]
        if fmt.sign_bits:
            assert codec.nearest(fmt, -middle) == -codec.decode(fmt, even)


@pytest.mark.parametrize("name", ORACLES)
def test_midpoints_overflow_and_special_values_round_as_in_ml_dtypes(name):
    fmt = find_format(name)
    limits, step = limits_of(fmt), 37 if fmt.bits == 16 else 1
    values = [codec.decode(fmt, pattern) for pattern in range(codec.largest_pattern(fmt) + 1)]
    numbers = [(low + high) / 2 for low, high in zip(values[::step], values[1::step], strict=False)]
    numbers += [limits.max + 2.0 ** codec.gap_power(fmt, limits.max) * part for part in (0.25, 0.5, 0.75, 9)]
    numbers += [0.0, math.inf, limits.smallest / 4]
    numbers += [-number for number in numbers]
    with np.errstate(all="ignore"):
        expected = np.array(numbers).astype(ORACLES[name]).astype(np.float64)
    assert spelled(codec.nearest(fmt, number) for number in numbers) == spelled(expected)


def test_float32_float64_and_tf32_agree_with_the_hardware():
    rng = random.Random(0)
    float32, float64, tf32 = map(find_format, ("float32", "float64", "tf32"))
    for _ in range(1000):
        word, fraction = rng.getrandbits(64), Fraction(rng.getrandbits(90) + 1, rng.getrandbits(90) + 1)
        assert spelled([codec.decode(float64, word)]) == spelled(struct.unpack("d", struct.pack("Q", word)))
        assert spelled([codec.decode(float32, word >> 32)]) == spelled(struct.unpack("f", struct.pack("I", word >> 32)))
        assert spelled([codec.decode(tf32, word >> 45)]) == spelled(
            struct.unpack("f", Element.from_bits(tf32, word >> 45).memory)
        )
        assert codec.nearest(float64, fraction) == float(fraction)
        assert codec.nearest(float32, float(fraction)) == float(np.float32(float(fraction)))


@pytest.mark.parametrize("name", ORACLES)
def test_limits_are_those_of_ml_dtypes(name):
    fmt, info = find_format(name), ml_dtypes.finfo(ORACLES[name])
    limits = limits_of(fmt)
    expected = spelled([info.min, info.max, info.eps, info.smallest_normal, info.smallest_subnormal])
    assert spelled([limits.min, limits.max, limits.eps, limits.smallest_normal, limits.smallest]) == expected
    gapless = limits.largest_gapless_integer
    assert all(codec.nearest(fmt, whole) == whole for whole in range(1, gapless + 1))
    assert codec.nearest(fmt, gapless + 1) != gapless + 1


@pytest.mark.parametrize("fmt", [fmt for fmt in FLOATS if fmt.bits <= 8], ids=lambda fmt: fmt.name)
def test_stepping_visits_every_value_in_order(fmt):
    values = sorted({value for bits in range(1 << fmt.bits) if not math.isnan(value := codec.decode(fmt, bits))})
    for direction, expected in ((1, values), (-1, values[::-1])):
        stored, visited = Stored.from_number(fmt, expected[0]), []
        while stored:
            visited.append(stored.value)
            stored = stored.neighbour(direction)
        assert visited == expected


@pytest.mark.parametrize("fmt", INTEGERS, ids=lambda fmt: fmt.name)
def test_integers_wrap_and_lie_in_memory_as_in_torch(fmt):
    for number in (0, 1, -1, 127, 128, 256, -129, 70_000, 2**31, 2**63 - 1, -(2**63)):
        tensor, element = torch.tensor([number]).to(getattr(torch, fmt.name)), Element.from_numbers(fmt, [number])
        assert (element.parts[0].value, element.memory) == (tensor.item(), bytes(tensor.view(torch.uint8).tolist()))


def test_complex_parts_lie_in_memory_as_in_torch():
    element = Element.from_numbers(find_format("complex64"), [1.5, -0.1])
    assert element.memory == bytes(torch.tensor([1.5 - 0.1j]).view(torch.uint8).tolist())
    assert element.pattern & 0xFFFFFFFF == 0x3FC00000


@pytest.mark.parametrize(
    ("name", "number", "outcome", "kind"),
    [
        ("fp16", 1e-8, "underflow", "zero"),
        ("bf16", 1e-8, "rounded", "normal"),
        ("fp16", 1e-6, "subnormal", "subnormal"),
        ("fp16", 65519, "rounded", "normal"),
        ("fp16", 65520, "overflow", "infinity"),
        ("e4m3", 464, "rounded", "normal"),
        ("e4m3", 465, "overflow", "nan"),
        ("fp4", 100, "saturated", "normal"),
        ("fp4", math.nan, "no NaN", "zero"),
        ("e8m0", -1, "no sign", "nan"),
        ("e8m0", 0, "no zero", "nan"),
        ("e8m0", 1e-60, "underflow", "normal"),
        ("int8", 200, "wrapped", "integer"),
        ("int8", -1.9, "truncated", "integer"),
        ("int8", math.inf, "no inf", "integer"),
        ("bool", 0.5, "not zero", "bool"),
    ],
)
def test_what_happens_is_named(name, number, outcome, kind):
    stored = Stored.from_number(find_format(name), number)
    assert (stored.outcome, stored.kind) == (outcome, kind)


def test_precision_thins_out_among_the_subnormals():
    assert [significant_bits(find_format("fp16"), power) for power in (-25, -24, -15, -14, 15, 16)] == [
        0,
        1,
        10,
        11,
        11,
        0,
    ]


def test_special_values_are_only_those_that_the_format_has():
    assert {"inf", "nan", "-0"} <= set(special_values(find_format("fp16")))
    assert {"inf", "nan", "-0"} & set(special_values(find_format("e4m3fnuz"))) == {"nan"}
