"""Number formats as a table of records, and exact arithmetic on their bits."""

from tensorscope.core.formats.table import (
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
