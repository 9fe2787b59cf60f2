"""Cut Python text into top-level statements, even when some of them do not parse."""

import ast
import codeop
import re
import textwrap
import warnings

_CONTINUES = re.compile(r"(else|elif|except|finally)\b|[\s)\]}#]|$")
_LONGEST_BROKEN_STATEMENT = 200
_MOST_SEARCHES_IN_VAIN = 2_000
"""Blocks that are tried as the end of a statement that never closes. Each try parses all those before it again."""
# A null byte is a ValueError before Python 3.12; deep nesting exhausts the parser.
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError)


def parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except UNPARSABLE:
        return None


def is_unfinished(code: str) -> bool:
    """Whether the prompt should take another line: after an open bracket, or until a block's blank line."""
    lines = code.split("\n")
    if len(lines) > 1 and not lines[-1].strip():
        return False
    if tree := parse(code):
        last = tree.body[-1] if tree.body else None
        return bool(last and hasattr(last, "body") and lines[-1].startswith((" ", "\t")))
    return _could_go_on(code)


def _could_go_on(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return codeop.compile_command(code, symbol="exec") is None
    except UNPARSABLE:
        return False


def indent_after(line: str) -> int:
    ends_block = re.match(r"\s*(return|raise|pass|break|continue)\b", line) and not _could_go_on(line.strip())
    by = 4 if line.rstrip().endswith(":") else -4 if ends_block else 0
    return max(0, len(line) - len(line.lstrip()) + by)


def with_clause_aligned(code: str) -> str:
    """An `else:` or the like that was typed at the depth of the body above it moves out to its own statement."""
    above, _, last = code.rpartition("\n")
    if re.match(r" +(else|elif|except|finally)\b", last):
        for indent in range(len(last) - len(last.lstrip()), -1, -1):
            if parse(moved := f"{above}\n{' ' * indent}{last.lstrip()}") or _could_go_on(moved):
                return moved
    return code


def split(code: str) -> list[str]:
    code = code if parse(code) else textwrap.dedent(code)
    if tree := parse(code):
        return _segments(code, tree)
    blocks: list[str] = []
    for line in code.split("\n"):
        if blocks and _CONTINUES.match(line):
            blocks[-1] += "\n" + line
        else:
            blocks.append(line)
    statements, start, in_vain = [], 0, 0
    while start < len(blocks):
        reach = _LONGEST_BROKEN_STATEMENT if in_vain < _MOST_SEARCHES_IN_VAIN else 1
        found, tried = _first_statements(blocks[start : start + reach])
        if found is None:
            statements.append(blocks[start].strip("\n"))
            start, in_vain = start + 1, in_vain + tried - 1
        else:
            statements += found
            start += tried
    return statements


def _first_statements(blocks: list[str]) -> tuple[list[str] | None, int]:
    """With the number of blocks tried, since a string or bracket may span several. None if it never closes."""
    for used in range(1, len(blocks) + 1):
        code = "\n".join(blocks[:used])
        if tree := parse(code):
            return _segments(code, tree), used
        if used == len(blocks) or not _could_go_on(code):
            break
    return None, used


def _segments(code: str, tree: ast.Module) -> list[str]:
    # ast.get_source_segment splits the whole text again for each statement.
    lines = [line.encode() for line in code.split("\n")]
    segments = []
    for node in tree.body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        part = lines[first - 1 : node.end_lineno]
        part[-1] = part[-1][: node.end_col_offset]
        part[0] = part[0][node.col_offset :]
        segments.append(b"\n".join(part).decode())
    return segments
