import random
from fractions import Fraction

import pytest

from tensorscope.core.errors import InputError
from tensorscope.core.text.arithmetic import LONGEST
from tensorscope.core.text.quantities import parse_count, parse_flop_rate, parse_number, parse_scaled, parse_size


def read(text):
    return parse_scaled(text, "field", {"": 1, "k": 1000}, "12", arithmetic=True)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_count, "400e3*1024", 409_600_000),
        (parse_count, "20 × 70B", 1_400 * 10**9),
        (parse_count, "2^20", 2**20),
        (parse_count, "2**3**2", 512),
        (parse_count, "(1,024 + 1e+3) / 8", 253),
        (parse_count, "1e3-1", 999),
        (parse_count, "3 * (1/3)", 1),
        (parse_count, "10 billion-1", 10**10 - 1),
        (parse_number, "80% / 2", 0.4),
        (parse_number, "1e-3*2^-1", 0.0005),
        (parse_size, "2*24GiB - 1GB", 48 * 2**30 - 10**9),
    ],
)
def test_arithmetic_is_exact_and_takes_units(parse, text, value):
    assert parse(text, "field", arithmetic=True) == value


def test_a_sparse_rating_can_be_halved():
    assert parse_flop_rate("1979T/2", "peak") == parse_flop_rate("989.5 TFLOP/s", "peak") == 989.5e12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9^9^9^9", "limit"),
        ("1e40*1e40", "limit"),
        ("2^-4000", "limit"),
        ("1+" * LONGEST + "1", f"{LONGEST} characters"),
        ("1/(2-2)", "zero"),
        ("0^-1", "zero"),
        ("1-2", "negative"),
        ("2^0.5", "whole"),
        ("2*", "cannot read"),
        ("2(3)", "cannot read"),
        ("()", "cannot read"),
        ("7//2", "cannot read"),
        ("abs(1)", "cannot read"),
        ("(" * 150 + "1", "cannot read"),
    ],
)
def test_what_has_no_value_is_refused_by_its_cause(text, cause):
    with pytest.raises(InputError, match=f"^field: .*{cause}"):
        read(text)


def test_a_long_text_is_refused_before_it_is_scanned():
    with pytest.raises(InputError, match=f"{LONGEST} characters"):
        read("1" * 10**7)


def test_random_sums_agree_with_fractions():
    chance = random.Random(0)

    def term(depth):
        if not depth or chance.random() < 0.2:
            number = chance.randint(1, 999)
            return chance.choice(
                [(f"{number}", number), (f"{number}k", 1000 * number), (f"{number}e-1", Fraction(number, 10))]
            )
        (left, a), (right, b) = term(depth - 1), term(depth - 1)
        ways = [("+", a + b), (" - ", a - b), ("×", a * b), *([("/", Fraction(a) / b)] if b else [])]
        sign, value = chance.choice(ways)
        return f"({left}{sign}{right})", value

    for _ in range(300):
        text, value = term(3)
        assert read(text if value >= 0 else f"-{text}") == abs(value), text


def test_any_text_is_a_number_or_is_refused():
    chance, answered = random.Random(0), 0
    pieces = [*"0129" * 4, *"+-*/^()" * 2, *"ek., _×÷−\n\t\0é²٣[", "**", "1e40", "999", "n0", "\ud800"]
    for _ in range(5000):
        try:
            value = read("".join(chance.choices(pieces, k=chance.choice([1, 3, 5, 8, 60]))))
        except InputError:
            continue
        assert 0 <= value < 10**110
        answered += 1
    assert answered > 300
