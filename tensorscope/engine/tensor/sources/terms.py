"""Pieces of a formula as text, with brackets only where they are needed."""

import math
from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from tensorscope.core.text.units import figures


class NoWorking(Exception):
    """There is no formula for an operation, or a number that it needs is gone."""


class Binding(IntEnum):
    """How tightly a term's outermost operator binds."""

    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()


class Term(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def within(self, binding: int, leads: bool = False) -> str:
        """As the operand of an operator. A minus sign needs brackets unless it `leads`."""
        is_bare = self.binding >= binding and (leads or not self.text.startswith("-"))
        return self.text if is_bare else f"({self.text})"


class Terms(NamedTuple):
    """The first few of a list."""

    shown: list[Term]
    length: int

    def each(self, change: Callable[..., Term], *others: "Terms") -> "Terms":
        """Lists of one term are repeated."""
        columns = [each.shown * (len(self.shown) if each.length == 1 else 1) for each in others]
        return Terms([change(*row) for row in zip(self.shown, *columns, strict=True)], self.length)

    @property
    def with_rest(self) -> list[Term]:
        left_out = self.length - len(self.shown)
        return [*self.shown, Term(f"… {left_out:,} more")] if left_out else self.shown


_BINDINGS = {
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Binding.COMPARISON),
    **dict.fromkeys("+−", Binding.SUM),
    **dict.fromkeys(("×", "/", "//", "%"), Binding.PRODUCT),
    "^": Binding.POWER,
}


def number(value: complex) -> Term:
    if isinstance(value, complex):
        return Term(f"({value.real:.3g}{value.imag:+.3g}j)")
    if isinstance(value, int) or not math.isfinite(value):
        return Term(str(value))
    return Term(figures(value + 0.0).replace(",", ""))


def infix(operator: str, first: Term, *rest: Term) -> Term:
    if not rest:
        return first
    binding, is_power = _BINDINGS[operator], operator == "^"
    left = first.within(binding + (is_power or binding is Binding.COMPARISON), leads=not is_power)
    right = (term.within(binding + (operator != "+")) for term in rest)
    return Term((operator if operator in "×^" else f" {operator} ").join([left, *right]), binding)


def total(terms: Terms) -> Term:
    return infix("+", *terms.with_rest) if terms.length else Term("0")


def times(*factors: Term) -> Term:
    return infix("×", *factors)


def negated(term: Term) -> Term:
    return Term(f"-{term.within(Binding.ATOM)}", Binding.PRODUCT)


def call(name: str, arguments: Iterable[Term]) -> Term:
    return Term(f"{name}({', '.join(argument.text for argument in arguments)})")
