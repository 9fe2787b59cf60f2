"""What the user asks for, and the products that this comes to on a given machine."""

from dataclasses import dataclass
from inspect import signature

from tensorscope.core.bench.shapes import Preset, Shape, parse_shapes
from tensorscope.core.errors import InputError
from tensorscope.core.formats import find_format
from tensorscope.core.text.names import advice, clip, pick_word
from tensorscope.core.text.quantities import parse_number

FP8, AMD_FP8 = "float8_e4m3fn", "float8_e4m3fnuz"
RATINGS = {
    "float64": "fp64",
    "float32": "fp32",
    "tf32": "tf32",
    "float16": "fp16",
    "bfloat16": "bf16",
    FP8: "fp8",
    AMD_FP8: "fp8",
}
"""The dtypes that can be timed, each with the name of its rated peak."""
LAYOUTS = ("plain", "transposed")
MATMUL, TUNED = "matmul", "onednn"
LONGEST_RUN = 3600


@dataclass(frozen=True)
class Machine:
    device: str
    """As torch names it: cpu, cuda:0 or mps."""
    kind: str
    name: str
    rated_as: str | None
    """Its name in the table of GPUs."""
    threads: int
    torch: str
    dtypes: tuple[str, ...]
    """Those that it can multiply."""
    tuned: bool
    """Whether there is a oneDNN path beside `a @ b`."""

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"


@dataclass(frozen=True)
class Case:
    """One product to time."""

    shape: Shape
    dtype: str
    path: str = MATMUL
    layout: str = "plain"

    @property
    def rating(self) -> str:
        return RATINGS.get(self.dtype, self.dtype)

    @property
    def series(self) -> str:
        """What the cases of one curve have in common."""
        return f"{self.rating} oneDNN" if self.path == TUNED else self.rating

    @property
    def nbytes(self) -> int:
        """The least traffic: each operand read once, and the result written once. fp8 gives bfloat16."""
        shape, each = self.shape, find_format(self.dtype).itemsize
        return shape.batch * ((shape.m + shape.n) * shape.k * each + shape.m * shape.n * max(each, 2))

    @property
    def intensity(self) -> float:
        return self.shape.flops / self.nbytes

    @property
    def order(self) -> tuple[int, Shape, int, str]:
        """Small products first, since each one predicts the time of the next."""
        return self.shape.flops, self.shape, [*RATINGS, self.dtype].index(self.dtype), self.path


@dataclass(frozen=True)
class BenchPlan:
    shapes: tuple[Shape | Preset, ...]
    dtypes: tuple[str, ...]
    """Empty for all that the device has hardware for."""
    layout: str
    device: str
    seconds: float

    def cases(self, machine: Machine) -> list[Case]:
        shapes = [
            shape
            for asked in self.shapes
            for shape in ([asked] if isinstance(asked, Shape) else asked.on_cpu if machine.is_cpu else asked.on_gpu)
        ]
        cases = {
            # A GPU takes fp8 only with a column-major second operand, and oneDNN keeps it that way too.
            Case(shape, dtype, path, "transposed" if path == TUNED or RATINGS.get(dtype) == "fp8" else self.layout): 0
            for shape in shapes
            for dtype in self._dtypes(machine)
            for path in ((MATMUL, TUNED) if machine.tuned and dtype == "float32" and shape.batch == 1 else (MATMUL,))
        }
        return sorted(cases, key=lambda case: case.order)

    def _dtypes(self, machine: Machine) -> list[str]:
        if not self.dtypes:
            # A CPU only emulates fp8, so it is timed there on request alone.
            return [dtype for dtype in machine.dtypes if not (machine.is_cpu and dtype == FP8)]
        return [AMD_FP8 if dtype == FP8 and AMD_FP8 in machine.dtypes else dtype for dtype in self.dtypes]


def parse_dtypes(text: str) -> tuple[str, ...]:
    words = text.replace(",", " ").split()
    return tuple(dict.fromkeys(_dtype(word) for word in words if word.lower() != "auto"))


def _dtype(word: str) -> str:
    """A format that cannot be timed is let through, so that its row can say why."""
    try:
        return find_format(word).name
    except InputError:
        raise InputError(f"unknown dtype {clip(word)!r}; {advice(word, ['auto', *RATINGS.values()])}") from None


def parse_seconds(text: str) -> float:
    seconds = parse_number(text.strip().removesuffix("s"), "seconds")
    if seconds > LONGEST_RUN:
        raise InputError(f"seconds: a run may take at most {LONGEST_RUN:,}")
    return seconds


def parse_plan(
    shape: str = "square", dtype: str = "auto", layout: str = "plain", device: str = "auto", seconds: str = "10"
) -> BenchPlan:
    """The device is checked by the engine, which alone knows what is present."""
    return BenchPlan(
        parse_shapes(shape), parse_dtypes(dtype), pick_word(layout, LAYOUTS, "layout"), device, parse_seconds(seconds)
    )


DEFAULTS = {name: given.default for name, given in signature(parse_plan).parameters.items()}


def why_unsupported(case: Case, machine: Machine) -> str | None:
    if case.dtype not in RATINGS:
        return f"not supported by the benchmark; choose from {', '.join(dict.fromkeys(RATINGS.values()))}"
    if case.dtype not in machine.dtypes:
        if case.dtype == "tf32":
            return "not supported on this device; tf32 is a mode of the tensor cores in recent GPUs"
        return f"not supported on this device; it has no {case.dtype} matmul"
    if case.rating == "fp8" and case.shape.batch > 1:
        return "torch has no batched fp8 matmul"
    if case.rating == "fp8" and not machine.is_cpu and (case.shape.k % 16 or case.shape.n % 16):
        return "fp8 needs K and N to be multiples of 16"
    return None
