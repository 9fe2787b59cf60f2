"""Cut a lesson's text into words, `code` and {values}."""

import ast
import re
from collections.abc import Sequence

from tensorscope.core.steps import statements
from tensorscope.core.text.names import advice, clip
from tensorscope.learn.model import Code, Sentence
from tensorscope.protocol.learn import NAMED_SPECS, Expression

LONGEST_TEXT = 800
_SPECIAL = re.compile(r"\{\{|\}\}|[`{}]")


class Mistake(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def is_expression(code: str) -> bool:
    tree = statements.parse(code.strip())
    return bool(tree and len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr))


def read_sentence(lines: Sequence[tuple[int, str]]) -> Sentence:
    """Neighbouring lines make one paragraph. Code and values end on the line where they start."""
    parts: list[str | Code | Expression] = []
    for index, (number, line) in enumerate(lines):
        if index:
            parts.append(" " if lines[index - 1][0] == number - 1 else "\n")
        parts += _read_line(number, line)
        if sum(len(part) for part in parts if isinstance(part, str)) > LONGEST_TEXT:
            raise Mistake(number, f"the text is over {LONGEST_TEXT} characters; split it into two steps")
    return Sentence(lines[0][0], tuple(parts))


def _read_line(number: int, line: str) -> list[str | Code | Expression]:
    parts: list[str | Code | Expression] = []
    while found := _SPECIAL.search(line):
        parts.append(line[: found.start()])
        line = line[found.end() :]
        if found[0] == "`":
            code, closed, line = line.partition("`")
            if not closed:
                raise Mistake(number, "a ` is not closed on this line")
            parts.append(Code(code))
        elif found[0] == "{":
            expression, line = _read_value(number, line)
            parts.append(expression)
        elif found[0] == "}":
            raise Mistake(number, "a } closes nothing; write }} for the character itself")
        else:
            parts.append(found[0][0])
    return [part for part in (*parts, line) if part]


def _read_value(number: int, line: str) -> tuple[Expression, str]:
    for closing in re.finditer("}", line):
        inside = line[: closing.start()]
        code, _, spec = (inside, "", "") if is_expression(inside) else inside.rpartition(":")
        if is_expression(code):
            if spec not in NAMED_SPECS and not _is_format_spec(spec):
                raise Mistake(number, f"unknown format {clip(spec)!r}; {advice(spec, NAMED_SPECS)}")
            return Expression(code.strip(), spec), line[closing.end() :]
    raise Mistake(number, f"{clip('{' + line, 40)} is no {{expression}}; write {{{{ for the character itself")


def _is_format_spec(spec: str) -> bool:
    return bool(re.fullmatch(r"[+ -]?#?0?\d{0,2}[,_]?(\.\d{1,2})?[bdeEfFgGsxX%]?", spec))
