"""Number formats as a table of records, and exact arithmetic on their bits."""

from tensorscope.core.formats.table import (
    FLOAT4,
    FLOATS,
    FORMATS,
    INTEGERS,
    ComplexFormat,
    FloatFormat,
    Format,
    IntFormat,
    RealFormat,
    find_format,
)

__all__ = [
    "FLOAT4",
    "FLOATS",
    "FORMATS",
    "INTEGERS",
    "ComplexFormat",
    "FloatFormat",
    "Format",
    "IntFormat",
    "RealFormat",
    "find_format",
]
