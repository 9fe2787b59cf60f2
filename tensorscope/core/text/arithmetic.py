"""Work out typed arithmetic such as `400e3*1024` exactly. Nothing in it is run as code."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip

LONGEST = 200
LARGEST_EXPONENT = 40
_MOST_BITS = 4096
# A sign after a digit and an e belongs to the exponent.
_OPERAND = re.compile(r"(?:\de[+-]|[^-+*/()])+", re.I)
_SPELLINGS = str.maketrans({"×": "*", "÷": "/", "−": "-", "^": "**"})
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def has_arithmetic(text: str, what: str) -> bool:
    if len(text) > LONGEST:
        raise InputError(f"{what}: a value may be {LONGEST} characters long at most")
    return bool(_OPERAND.sub("", text.translate(_SPELLINGS).strip().lstrip("+-")))


def calculate(text: str, what: str, read_operand: Callable[[str], Fraction]) -> Fraction:
    """Takes + - * / ^ and brackets. `read_operand` reads what stands between them, so 2*70B works."""
    operands: dict[str, Fraction] = {}

    def stand_in(found: re.Match[str]) -> str:
        if found[0].isspace():
            return " "
        name = f"n{len(operands)}"
        operands[name] = read_operand(found[0].strip())
        return name

    try:
        tree = ast.parse(_OPERAND.sub(stand_in, text.strip().translate(_SPELLINGS)), mode="eval")
        value = _value(tree.body, operands, what)
        if value and not Fraction(1, 10**LARGEST_EXPONENT) <= abs(value) <= 10**LARGEST_EXPONENT:
            raise OverflowError
    except SyntaxError:
        raise InputError(f"{what}: cannot read {clip(text)!r}; write arithmetic like 400e3*1024 or 2^20") from None
    except ZeroDivisionError:
        raise InputError(f"{what}: {clip(text)!r} divides by zero") from None
    except OverflowError:
        raise InputError(f"{what}: {clip(text)!r} goes beyond the limit, 1e±{LARGEST_EXPONENT}") from None
    return value


def _value(node: ast.expr, operands: dict[str, Fraction], what: str) -> Fraction:
    match node:
        case ast.Name(name):
            return operands[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, operands, what)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _value(operand, operands, what)
        case ast.BinOp(left, ast.Pow(), right):
            base, power = _value(left, operands, what), _value(right, operands, what)
            if abs(power) * max(base.numerator.bit_length(), base.denominator.bit_length()) > _MOST_BITS:
                raise OverflowError
            if power.denominator != 1:
                raise InputError(f"{what}: a power must be a whole number")
            return base**power.numerator
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return Fraction(_OPERATORS[type(sign)](_value(left, operands, what), _value(right, operands, what)))
    raise SyntaxError
