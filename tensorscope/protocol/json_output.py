"""The strict JSON that commands print and save."""

import dataclasses
import json
import math
from collections.abc import Mapping

SCHEMA = 1


def to_json(fields: Mapping[str, object]) -> str:
    """Every field written here is a promise to callers, the fields of nested dataclasses too."""
    return json.dumps({"schema": SCHEMA} | {key: _plain(value) for key, value in fields.items()}, allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, complex):
        return {"real": _plain(value.real), "imag": _plain(value.imag)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
