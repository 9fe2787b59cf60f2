"""The names that compiled code reads, binds and imports."""

import dis
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

_LOADS = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_DELETES = {"DELETE_NAME", "DELETE_GLOBAL"}
_STORES = {"STORE_NAME", "STORE_GLOBAL", *_DELETES}
_ATTRIBUTE_STORES = {"STORE_ATTR", "DELETE_ATTR"}
_OTHER_WRITES = {"STORE_SUBSCR", "STORE_SLICE", *_ATTRIBUTE_STORES}


@dataclass(frozen=True)
class CodeFacts:
    loads: frozenset[str] = frozenset()
    """Global names."""
    stores: frozenset[str] = frozenset()
    """Global names, those that it deletes among them."""
    deletes: frozenset[str] = frozenset()
    imports: frozenset[str] = frozenset()
    stored_attributes: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    """Every name, attribute and keyword argument, and `*` for an import of everything."""
    writes_into: bool = False
    """It assigns to an item or an attribute, or has an operator such as `+=`."""


@lru_cache(maxsize=4096)
def facts_of(code: CodeType, depth: int = 100) -> CodeFacts:
    """Of the code, and of the functions and classes that are defined up to `depth` levels inside it."""
    parts, level = [code], [code]
    for _ in range(depth):
        level = [constant for part in level for constant in part.co_consts if isinstance(constant, CodeType)]
        parts += level
    instructions = [instruction for part in parts for instruction in dis.get_instructions(part)]

    def names(operations: set[str]) -> frozenset[str]:
        return frozenset(each.argval for each in instructions if each.opname in operations)

    tuples = (constant for part in parts for constant in part.co_consts if isinstance(constant, tuple))
    keywords = (word for constant in tuples for word in constant if isinstance(word, str))
    return CodeFacts(
        names(_LOADS),
        names(_STORES),
        names(_DELETES),
        names({"IMPORT_NAME"}),
        names(_ATTRIBUTE_STORES),
        frozenset((*keywords, *(name for part in parts for name in part.co_names))),
        any(
            each.opname in _OTHER_WRITES or (each.opname == "BINARY_OP" and each.argrepr.endswith("="))
            for each in instructions
        ),
    )
