"""Names and values as people type them, and the digits that we print."""

import math
import random
from fractions import Fraction

import pytest
import torch

from tensorscope.core.errors import InputError
from tensorscope.core.formats import FORMATS, codec, find_format
from tensorscope.core.formats.parse import parse_element
from tensorscope.render.dtypes.numbers import exact, fitted, rough


def test_names_and_torchs_own_aliases_resolve_to_the_same_dtype():
    for alias in ("half", "float", "double", "short", "int", "long", "cfloat", "cdouble", "chalf"):
        assert f"torch.{find_format(f'torch.{alias}').name}" == str(getattr(torch, alias))
    for fmt in FORMATS:
        assert all(find_format(name.upper()) is fmt for name in (fmt.name, fmt.short, *fmt.aliases))
        assert fmt.short in ("tf32", "e2m3fn", "e3m2fn") or getattr(torch, fmt.name).itemsize == fmt.itemsize


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("0.1", Fraction(1, 10)),
        (" −1E-8 ", Fraction(-1, 10**8)),
        ("-1 / 3", Fraction(-1, 3)),
        ("1/-3", Fraction(-1, 3)),
        ("2**-14", Fraction(1, 2**14)),
        ("-2^3", -8),
        ("65,504", 65504),
        ("1_000.", 1000),
        ("+.5", 0.5),
        ("-0x1.8p1", -3),
        ("-Infinity", -math.inf),
        ("max", 65504),
        ("eps", 2**-10),
        ("0X3C00", 1),
        ("0b0 01111 1000000000", 1.5),
        ("0x00000001", 2**-24),
    ],
)
def test_values_are_read_exactly(text, number):
    assert parse_element(find_format("fp16"), text).parts[0].wanted == number


def test_minus_zero_keeps_its_sign():
    assert {parse_element(find_format("fp16"), text).hex for text in ("-0", "-0.0", "-0e5", "-1e-99")} == {"0x8000"}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1+2j", 1 + 2j),
        ("(1e-2-2e+1j)", 0.01 - 20j),
        ("-j", -1j),
        ("3", 3),
        ("1 - i", 1 - 1j),
        ("pi", math.pi),
        ("e+2j", math.e + 2j),
    ],
)
def test_complex_values(text, number):
    assert complex(*(part.value for part in parse_element(find_format("complex128"), text).parts)) == number


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cannot read"),
        ("1,5", "cannot read"),
        ("--1", "cannot read"),
        ("0b12", "cannot read"),
        ("1/2/3", "cannot read"),
        ("1/0", "divides by zero"),
        ("inf/2", "finite"),
        ("0x1ffff", "needs 17 bits, and float16 has 16"),
        ("-0x1", "takes no sign"),
        ("1+2j", "complex dtype"),
        ("1e999999999", "beyond ±9999"),
        ("2^-999999999", "beyond ±9999"),
        ("0x1p999999999", "beyond ±9999"),
        pytest.param("9" * 100_000, "100,000 characters", id="long"),
    ],
)
def test_bad_values_name_their_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_element(find_format("fp16"), text)


def test_any_text_gives_a_value_or_a_refusal():
    rng, read = random.Random(0), 0
    pieces = [*"0123456789.-+/e^j_, ()²٣", "0x", "0b", "inf", "nan", "max", "**", "p", "e9999", "e-9999", "\0"]
    for _ in range(4000):
        try:
            element = parse_element(rng.choice(FORMATS), "".join(rng.choices(pieces, k=rng.randint(1, 5))))
        except InputError:
            continue
        read += 1
        assert len(element.memory) == element.fmt.itemsize
    assert read > 200


def test_exact_digits_are_exact_and_can_be_typed_back():
    rng, fmt = random.Random(0), find_format("float64")
    for pattern in (1, codec.largest_pattern(fmt), *(rng.getrandbits(62) for _ in range(200))):
        value = codec.decode(fmt, pattern)
        assert parse_element(fmt, exact(value)).parts[0].wanted == value
        assert len(fitted(value, 13)) <= 13 and float(fitted(value, 13)) == pytest.approx(value, rel=1e-5, abs=0)


def test_short_forms():
    assert [fitted(value, 8) for value in (0.25, 0.1 + 2e-16, -1 / 3, 2.0**70)] == [
        "0.25",
        "0.100000",
        "-0.33333",
        "1.181e21",
    ]
    assert [rough(value) for value in (2**63 - 1, -(2**31), 65504.0, 0.125, 2.0**-24)] == [
        "2^63-1",
        "-2^31",
        "65504",
        "0.125",
        "5.96e-8",
    ]
