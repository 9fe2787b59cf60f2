"""What a running line is doing, read from its bytecode, which exists even where the source does not.

torch reports a `clone` and not who asked for it. The instruction says whether that was `@`, `reshape` or `contiguous`.
"""

import dis
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

INDEXING, ASSIGNMENT = "indexing", "assignment"
_NAME_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_SUPER_ATTR")
_STATEMENT_ENDS = ("STORE_", "POP_TOP", "RETURN_")


@dataclass(frozen=True, slots=True)
class LineAction:
    name: str
    """The function called, the operator, INDEXING or ASSIGNMENT; empty when it cannot be told."""
    dropped: bool
    """Nothing receives the result."""
    statement: int
    """The same for two instructions when no variable is set between them."""
    returned: bool = False
    """The result is what the running function or expression gives."""


_MOST_CACHED = 4096
_actions: dict[tuple[int, int], tuple[LineAction, CodeType]] = {}
"""By the code's `id`, since hashing code reads all of it. Each entry keeps its code alive."""


def action_at(code: CodeType, offset: int) -> LineAction:
    key = id(code), offset
    if (known := _actions.get(key)) is None:
        if len(_actions) > _MOST_CACHED:
            _actions.clear()
        known = _actions[key] = _read_action(code, offset), code
    return known[0]


def _read_action(code: CodeType, offset: int) -> LineAction:
    instructions = _instructions(code)
    index = max(0, bisect_right(instructions, offset, key=lambda instruction: instruction.offset) - 1)
    # Python 3.11 makes some calls one instruction early.
    index += instructions[index].opname == "PRECALL"
    current = instructions[index]
    ends = (i for i in range(index - 1, -1, -1) if instructions[i].opname.startswith(_STATEMENT_ENDS))
    statement = next(ends, -1)
    if current.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return LineAction(ASSIGNMENT, True, statement)
    if current.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or current.argrepr == "[]":
        name = INDEXING
    elif current.opname in ("BINARY_OP", "COMPARE_OP"):
        name = current.argrepr
    else:
        name = _callee(instructions, index) if current.opname.startswith("CALL") else ""
    following = [instruction.opname for instruction in instructions[index + 1 : index + 2]]
    return LineAction(name, following == ["POP_TOP"], statement, following == ["RETURN_VALUE"])


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]


def _callee(instructions: list[dis.Instruction], call: int) -> str:
    """A call starts in the source where the name of its function does, and its arguments start later."""
    start = _start(instructions[call])
    if start is not None:
        for index in range(call - 1, -1, -1):
            earlier = instructions[index]
            if _start(earlier) == start and earlier.opname.startswith(_NAME_LOADS):
                return _end_of_chain(instructions[index:call])
    return ""


def _end_of_chain(instructions: list[dis.Instruction]) -> str:
    """In a chain over several lines, later names start elsewhere. They are loaded at the bottom of the stack."""
    name, depth, lowest = instructions[0].argval, 0, 0
    for instruction in instructions[1:]:
        if depth == lowest and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            name = instruction.argval
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
        lowest = min(lowest, depth)
    return name if isinstance(name, str) else ""


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    where = instruction.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)
