"""A trace as JSON. The records in `trace.py` are the format, so it is read back by their type annotations."""

import dataclasses
import math
from enum import Enum
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, TypeGuard, get_args, get_origin, get_type_hints

from tensorscope.core.errors import InputError
from tensorscope.core.text.files import read_json
from tensorscope.protocol.json_output import SCHEMA, to_json
from tensorscope.protocol.trace import Findings, TraceReport

MOST_ROWS = 20_000
_LONGEST_TEXT = 2000
_LARGEST_COUNT = 10**30
_hints = cache(get_type_hints)


def report_json(report: TraceReport) -> str:
    found = report.findings
    head = {"total_bytes": found.total_bytes, "rank": report.rank, "exit_code": report.exit_code}
    fields = {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
    return to_json({**head, "script": report.script, **fields})


def is_report(parsed: object) -> TypeGuard[dict[str, object]]:
    return isinstance(parsed, dict) and {"schema", "copies"} <= parsed.keys()


def load_report(path: Path) -> TraceReport:
    """Fields that it does not know are ignored, and those that an older report lacks take their defaults."""
    top = read_json(path)
    if not is_report(top):
        raise InputError(f"{path} is not a report of tensorscope trace; make one with --report")
    try:
        if (schema := _read(int, top["schema"], "schema")) != SCHEMA:
            raise InputError(f"{path} has schema {schema}, and this tensorscope reads {SCHEMA}; upgrade it")
        report: TraceReport = _read(TraceReport, top | {"findings": {}}, "")
        return dataclasses.replace(report, findings=_read(Findings, top, ""))
    except _Misfit as misfit:
        raise InputError(f"{path} is a damaged trace report: {str(misfit).lstrip('.')}") from None


class _Misfit(Exception):
    pass


def _read(kind: Any, value: object, place: str) -> Any:
    """`value` as the annotation `kind` has it. `place` is its path in the file."""
    if isinstance(kind, UnionType):
        return None if value is None else _read(get_args(kind)[0], value, place)
    if container := get_origin(kind):
        if not isinstance(value, list) or len(value) > MOST_ROWS:
            raise _Misfit(f"{place} must be a list of at most {MOST_ROWS:,}")
        return container(_read(get_args(kind)[0], item, f"{place}[{index}]") for index, item in enumerate(value))
    if dataclasses.is_dataclass(kind):
        return _read_record(kind, value, place)
    if issubclass(kind, Enum):
        if value not in list(kind):
            raise _Misfit(f"{place} must be one of {', '.join(kind)}")
        return kind(value)
    return _read_plain(kind, value, place)


def _read_record(kind: Any, value: object, place: str) -> Any:
    if not isinstance(value, dict):
        raise _Misfit(f"{place} must be an object")
    given = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            given[field.name] = _read(_hints(kind)[field.name], value[field.name], f"{place}.{field.name}")
        elif field.default is dataclasses.MISSING:
            raise _Misfit(f"{place}.{field.name} is missing")
    return kind(**given)


def _read_plain(kind: type, value: object, place: str) -> object:
    if kind is str and isinstance(value, str):
        return value[:_LONGEST_TEXT]
    if kind is bool and isinstance(value, bool):
        return value
    if type(value) is int and kind in (int, float) and -_LARGEST_COUNT * (kind is float) <= value <= _LARGEST_COUNT:
        return kind(value)
    if kind is float and type(value) is float and math.isfinite(value):
        return value
    wanted = {str: "text", bool: "true or false", int: "a whole number from 0 to 1e30", float: "a finite number"}
    raise _Misfit(f"{place} must be {wanted[kind]}")
