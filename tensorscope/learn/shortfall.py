"""Why a task is not done yet. A goal often spells out its solution, so only the learner's side of it is quoted."""

import ast
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import cast

from tensorscope.core.text.names import clip
from tensorscope.learn.model import Code
from tensorscope.protocol.learn import Expression, Value

Reason = tuple[str | Code, ...]
_LIKENESSES = ("near", "equal", "array_equal", "allclose")
_LONGEST_QUOTE = 70


async def shortfall(
    task: str, evaluate: Callable[[Iterable[Expression]], Awaitable[Mapping[Expression, Value]]]
) -> Reason:
    """About the first condition that is not met, of those that `and` joins."""

    async def value_of(node: ast.expr) -> Value:
        expression = Expression(ast.unparse(node))
        return (await evaluate([expression]))[expression]

    goal = cast(ast.Expr, ast.parse(task).body[0]).value
    for condition in goal.values if isinstance(goal, ast.BoolOp) and isinstance(goal.op, ast.And) else [goal]:
        outcome = await value_of(condition)
        if outcome.missing_name:
            return "There is no ", Code(outcome.missing_name), "."
        if outcome.error:
            return (f"The check gives {clip(outcome.error.rstrip('.'), _LONGEST_QUOTE)}.",)
        if outcome.truth is False:
            subject = _learners_side(condition)
            value, quoted = await value_of(subject), Code(ast.unparse(subject))
            is_short = not value.error and len(value.text) <= _LONGEST_QUOTE
            return quoted, f" is {value.text}." if is_short else " has the wrong shape or values."
    return ()


def _learners_side(condition: ast.expr) -> ast.expr:
    match condition:
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()]):
            return condition
        case ast.Compare(comparators=[side, _]) | ast.Compare(left=ast.Constant(), comparators=[side]):
            return side
        case ast.Compare(left=side):
            return side
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[side, _, *_]) if name in _LIKENESSES:
            return side
    return condition
