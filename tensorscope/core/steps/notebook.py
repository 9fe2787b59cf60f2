"""A Jupyter notebook's code cells as plain Python."""

import re
from dataclasses import dataclass
from pathlib import Path

from tensorscope.core.errors import InputError
from tensorscope.core.steps import statements
from tensorscope.core.text.files import read_json
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import listing

LARGEST_NOTEBOOK = 200_000_000
"""Most of a notebook is the pictures in its outputs."""
MOST_CELLS = 10_000
MOST_LINES = 20_000
MOST_CODE = 2_000_000
_RUN_THEIR_CELL = {"time", "timeit", "capture", "prun"}
_TIMED_LINE = re.compile(r"([ \t]*)%time +(.*)")
_IPYTHON_LINE = re.compile(r"([ \t]*)((?:\w[\w, ]*= *)?(?:%[a-z]|![^=]).*|\?\??[\w.]+|[\w.]+\?\??)\s*")


@dataclass(frozen=True)
class Notebook:
    cells: tuple[str, ...]
    notices: tuple[str, ...]
    """On what was left out."""


def read_notebook(path: Path) -> Notebook:
    left_out: list[str] = []
    cells = [_as_python(source, left_out) for source in _sources(path)]
    if any(re.search(r"\bdisplay\(", cell) for cell in cells):
        cells.insert(0, "def display(*values):  # IPython has one built in\n    print(*values, sep='\\n')")
    lines = listing([clip(line, 30) for line in left_out])
    return Notebook(tuple(cells), (f"{path.name}: left out what only IPython runs: {lines}.",) if left_out else ())


def _sources(path: Path) -> list[str]:
    document = read_json(path, LARGEST_NOTEBOOK)
    match document:
        case {"worksheets": _}:
            raise InputError(f"{path} is a notebook from before 2015; open and save it in Jupyter first")
        case {"metadata": {"kernelspec": {"language": str(language)}}} if not language.lower().startswith("python"):
            raise InputError(f"{path} is a notebook in {clip(language)}, not Python")
        case {"cells": list(cells)} if len(cells) > MOST_CELLS:
            raise InputError(f"{path} has over {MOST_CELLS:,} cells, which is the limit")
        case {"cells": list(cells)}:
            sources = [_source(cell, f"{path} is damaged: cell {number}") for number, cell in enumerate(cells, 1)]
        case _:
            raise InputError(f"{path} is no Jupyter notebook: it has no list of cells")
    if sum(map(len, sources)) > MOST_CODE:
        raise InputError(f"{path} has over {MOST_CODE // 10**6} MB of code, which is the limit")
    if sum(source.count("\n") for source in sources) > MOST_LINES:
        raise InputError(f"{path} has over {MOST_LINES:,} lines of code, which is the limit")
    return [source for source in sources if source.strip()]


def _source(cell: object, where: str) -> str:
    match cell:
        case {"cell_type": "code", "source": str() | list() as lines} if all(isinstance(line, str) for line in lines):
            return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")
        case {"cell_type": "markdown" | "raw"}:
            return ""
    raise InputError(f"{where} is neither code nor text")


def _as_python(source: str, left_out: list[str]) -> str:
    if magic := re.match(r"\s*(%%(\w+).*)", source):
        if magic[2] not in _RUN_THEIR_CELL:
            left_out.append(magic[1])
            return ""
        source = source[magic.end() :]
    if statements.parse(source):
        return source

    def replaced(line: str) -> str:
        if timed := _TIMED_LINE.fullmatch(line):
            return timed[1] + timed[2]
        if found := _IPYTHON_LINE.fullmatch(line):
            left_out.append(found[2])
            return f"{found[1]}pass" if found[1] else ""
        return line

    return "\n".join(map(replaced, source.split("\n")))
