"""Every format is one record here. `name` is torch's, `bits` those of one value, `itemsize` an element's bytes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip, fold, misspelt

T = TypeVar("T")


class Specials(Enum):
    """Which bit patterns a float format gives up for things that are not numbers."""

    IEEE = "the top exponent holds ±inf and NaN"
    NAN_ON_TOP = "no inf; all ones is NaN"
    NAN_FOR_MINUS_ZERO = "no inf and no -0, whose bits are NaN"
    NONE = "no inf and no NaN"


@dataclass(frozen=True)
class FloatFormat:
    name: str
    sign_bits: int
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials
    itemsize: int
    aliases: tuple[str, ...]
    about: str

    def __hash__(self) -> int:
        """Formats are the keys of many caches, and hashing every field is slow."""
        return hash(self.name)

    @property
    def bits(self) -> int:
        return self.sign_bits + self.exponent_bits + self.mantissa_bits

    @property
    def short(self) -> str:
        return "float4" if self.name == FLOAT4.name else self.name.removeprefix("float8_").removeprefix("float6_")

    @property
    def has_zero(self) -> bool:
        """Zero and the subnormals need a mantissa; without one, the lowest exponent is a power of two too."""
        return self.mantissa_bits > 0


@dataclass(frozen=True)
class IntFormat:
    name: str
    bits: int
    signed: bool
    aliases: tuple[str, ...]
    about: str

    @property
    def short(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def is_bool(self) -> bool:
        return self.name == "bool"

    @property
    def min(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def max(self) -> int:
        return 1 if self.is_bool else self.min + (1 << self.bits) - 1


@dataclass(frozen=True)
class ComplexFormat:
    """Two floats. The real part comes first in memory, so it is the low half of the bits."""

    name: str
    part: FloatFormat
    aliases: tuple[str, ...]

    @property
    def short(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return 2 * self.part.bits

    @property
    def itemsize(self) -> int:
        return 2 * self.part.itemsize

    @property
    def about(self) -> str:
        return f"a real and an imaginary {self.part.name}"


RealFormat = FloatFormat | IntFormat
Format = RealFormat | ComplexFormat

_IEEE, _FN, _FNUZ = Specials.IEEE, Specials.NAN_ON_TOP, Specials.NAN_FOR_MINUS_ZERO
FLOAT64 = FloatFormat("float64", 1, 11, 52, 1023, _IEEE, 8, ("fp64", "f64", "double"), "Python's own float")
FLOAT32 = FloatFormat("float32", 1, 8, 23, 127, _IEEE, 4, ("fp32", "f32", "float", "single"), "torch's default")
TF32 = FloatFormat("tf32", 1, 8, 10, 127, _IEEE, 4, ("tensorfloat32", "tfloat32"), "a matmul mode, stored as float32")
FLOAT16 = FloatFormat("float16", 1, 5, 10, 15, _IEEE, 2, ("fp16", "f16", "half"), "precise, with a narrow range")
BFLOAT16 = FloatFormat("bfloat16", 1, 8, 7, 127, _IEEE, 2, ("bf16", "bfloat"), "float32's range, with fewer digits")
_E4M3_ALIASES = ("e4m3fn", "e4m3", "fp8", "float8", "f8", "float8_e4m3", "fp8_e4m3", "fp8_e4m3fn", "f8_e4m3")
_FP4_ALIASES = ("float4", "fp4", "f4", "e2m1", "e2m1fn", "float4_e2m1", "float4_e2m1fn", "fp4_e2m1")
FLOAT4 = FloatFormat("float4_e2m1fn_x2", 1, 2, 1, 1, Specials.NONE, 1, _FP4_ALIASES, "two to a byte, low half first")
E4M3 = FloatFormat("float8_e4m3fn", 1, 4, 3, 7, _FN, 1, _E4M3_ALIASES, "fp8 for weights and activations")
E5M2 = FloatFormat("float8_e5m2", 1, 5, 2, 15, _IEEE, 1, ("e5m2", "fp8_e5m2", "f8_e5m2", "bf8"), "fp8 for gradients")
E8M0 = FloatFormat("float8_e8m0fnu", 0, 8, 0, 127, _FN, 1, ("e8m0fnu", "e8m0", "f8_e8m0"), "powers of two, for scales")
_E2M3_ALIASES = ("e2m3fn", "e2m3", "fp6", "float6", "float6_e2m3", "fp6_e2m3")
_E3M2_ALIASES = ("e3m2fn", "e3m2", "float6_e3m2", "fp6_e3m2")
E2M3 = FloatFormat("float6_e2m3fn", 1, 2, 3, 1, Specials.NONE, 1, _E2M3_ALIASES, "the element of mxfp6")
E3M2 = FloatFormat("float6_e3m2fn", 1, 3, 2, 3, Specials.NONE, 1, _E3M2_ALIASES, "the element of mxfp6_e3m2")

FLOATS = (
    FLOAT64,
    FLOAT32,
    TF32,
    FLOAT16,
    BFLOAT16,
    E4M3,
    FloatFormat("float8_e4m3fnuz", 1, 4, 3, 8, _FNUZ, 1, ("e4m3fnuz", "fp8_e4m3fnuz"), "e4m3 on AMD's MI300"),
    E5M2,
    FloatFormat("float8_e5m2fnuz", 1, 5, 2, 16, _FNUZ, 1, ("e5m2fnuz", "fp8_e5m2fnuz"), "e5m2 on AMD's MI300"),
    E8M0,
    E2M3,
    E3M2,
    FLOAT4,
)
INTEGERS = (
    IntFormat("int64", 64, True, ("long", "i64"), "indices and labels"),
    IntFormat("int32", 32, True, ("int", "i32"), "two's complement"),
    IntFormat("int16", 16, True, ("short", "i16"), "two's complement"),
    IntFormat("int8", 8, True, ("char", "i8"), "quantized weights"),
    IntFormat("uint64", 64, False, ("u64",), "unsigned; torch has few operations for it"),
    IntFormat("uint32", 32, False, ("u32",), "unsigned; torch has few operations for it"),
    IntFormat("uint16", 16, False, ("u16",), "unsigned; common in token files"),
    IntFormat("uint8", 8, False, ("byte", "u8"), "pixels and raw bytes"),
    IntFormat("bool", 8, False, ("boolean",), "a whole byte for one bit"),
)
FORMATS: tuple[Format, ...] = (
    *FLOATS,
    *INTEGERS,
    ComplexFormat("complex128", FLOAT64, ("cdouble", "c128")),
    ComplexFormat("complex64", FLOAT32, ("cfloat", "c64", "complex")),
    ComplexFormat("complex32", FLOAT16, ("chalf", "c32")),
)
SPELLINGS = {fmt.name: fmt for fmt in FORMATS} | {alias: fmt for fmt in FORMATS for alias in fmt.aliases}
# No format has these widths, so they are slips. Any other number may name a format that we lack, as in int2 or fp24.
_WIDTH_SLIPS = {str(width + off): str(width) for width in (16, 32, 64) for off in (-1, 1)}
_USUAL_NAMES = ("fp32", "fp16", "bf16", "e4m3", "e5m2", "int8", "uint16", "mxfp8", "mxfp4", "nvfp4", "nf4", "int4")


def find_format(name: str) -> Format:
    return look_up(name, SPELLINGS)


def look_up(name: str, spellings: Mapping[str, T]) -> T:
    """Takes any letter case and a prefix such as `torch.`. Raises InputError, with advice."""
    bare = re.sub(r"(?i)^\s*(torch|np|numpy)\.", "", name)
    for spelling, fmt in spellings.items():
        if fold(spelling) == fold(bare):
            return fmt
    if meant := misspelt(re.sub(r"\d+", lambda width: _WIDTH_SLIPS.get(width[0], width[0]), bare), spellings):
        raise InputError(f"unknown dtype {clip(bare)!r}; did you mean {meant}?")
    usual = ", ".join(name for name in _USUAL_NAMES if name in spellings)
    raise InputError(f"unknown dtype {clip(bare)!r}; choose from {usual}, or another that `tensorscope dtype` lists")
