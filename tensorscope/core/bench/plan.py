"""What the user asks for, and the rows that this comes to on a given machine."""

import math
from dataclasses import dataclass, replace
from inspect import signature

from tensorscope.core.bench.kinds import DeviceKind, Kernel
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
KERNEL_DTYPES = ("float64", "float32", "float16", "bfloat16")
LAYOUTS = ("plain", "transposed")
MATMUL, TUNED = "matmul", "onednn"
LONGEST_RUN = 3600
# Tensors for the kernels that come with a preset. They are larger than the caches.
_ON_CPU, _ON_GPU = Shape(4096, 1, 4096), Shape(16384, 1, 16384)


@dataclass(frozen=True)
class Machine:
    device: str
    """As torch names it: cpu, cuda:0 or mps."""
    kind: DeviceKind
    name: str
    rated_as: str | None
    """Its name in the table of GPUs."""
    threads: int
    torch: str
    dtypes: tuple[str, ...]
    """Those that it can multiply."""
    tuned: bool
    """Whether there is a oneDNN path beside `a @ b`."""
    toolkit: str | None = None
    """The version of CUDA or ROCm that torch was built with."""
    driver: str | None = None
    note: str = ""
    """Why the CPU stands in for a GPU that is present."""

    @property
    def is_cpu(self) -> bool:
        return self.kind is DeviceKind.CPU


@dataclass(frozen=True)
class Case:
    """One product, or one kernel, to time."""

    shape: Shape
    dtype: str
    path: str = MATMUL
    layout: str = "plain"
    kernel: Kernel | None = None
    """None for a product. A kernel works on a tensor of batch·m rows and n columns, and its k is 1."""

    @property
    def rating(self) -> str:
        return RATINGS.get(self.dtype, self.dtype)

    @property
    def series(self) -> str:
        """What the cases of one curve have in common."""
        return f"{self.rating} oneDNN" if self.path == TUNED else self.rating

    @property
    def tensor(self) -> tuple[int, int]:
        """The rows and columns that a kernel works on."""
        return self.shape.batch * self.shape.m, self.shape.n

    @property
    def flops(self) -> int:
        return self.kernel.flops_per_element * math.prod(self.tensor) if self.kernel else self.shape.flops

    @property
    def nbytes(self) -> int:
        """The least traffic: each operand read once, and the result written once. fp8 gives bfloat16."""
        shape, each = self.shape, find_format(self.dtype).itemsize
        if self.kernel:
            return each * self.kernel.elements_moved(*self.tensor)
        return shape.batch * ((shape.m + shape.n) * shape.k * each + shape.m * shape.n * max(each, 2))

    @property
    def intensity(self) -> float:
        return self.flops / self.nbytes

    @property
    def order(self) -> tuple[bool, int, Shape, int, int, str]:
        """Small products first, since each one predicts the time of the next. The kernels follow them."""
        kernel, dtype = [None, *Kernel].index(self.kernel), [*RATINGS, self.dtype].index(self.dtype)
        return bool(self.kernel), self.shape.flops, self.shape, kernel, dtype, self.path


@dataclass(frozen=True)
class BenchPlan:
    shapes: tuple[Shape | Preset, ...]
    dtypes: tuple[str, ...]
    """Empty for all that the device has hardware for."""
    layout: str
    device: str
    seconds: float
    kernels: tuple[Kernel, ...] | None = None
    """None for all of them with a preset, and none otherwise."""
    sustain: float = 0.0
    """For how many seconds the fastest product is repeated at the end."""

    def cases(self, machine: Machine) -> list[Case]:
        cases = dict.fromkeys([*self._products(machine), *self._kernels(machine)])
        return sorted(cases, key=lambda case: case.order)

    def _products(self, machine: Machine) -> list[Case]:
        shapes = [
            shape
            for asked in self.shapes
            for shape in ([asked] if isinstance(asked, Shape) else asked.on_cpu if machine.is_cpu else asked.on_gpu)
        ]
        return [
            # A GPU takes fp8 only with a column-major second operand, and oneDNN keeps it that way too.
            Case(shape, dtype, path, "transposed" if path == TUNED or RATINGS.get(dtype) == "fp8" else self.layout)
            for shape in shapes
            for dtype in self._dtypes(machine)
            for path in ((MATMUL, TUNED) if machine.tuned and dtype == "float32" and shape.batch == 1 else (MATMUL,))
        ]

    def _kernels(self, machine: Machine) -> list[Case]:
        large = _ON_CPU if machine.is_cpu else _ON_GPU
        # A CPU converts 16-bit elements one vector at a time, which would hide the speed of its memory.
        usual = "float32" if machine.is_cpu else "bfloat16" if "bfloat16" in machine.dtypes else "float16"
        dtypes = ["float32" if dtype == "tf32" else dtype for dtype in self.dtypes] or [usual]
        if self.kernels is None:
            dtype = usual if usual in dtypes or dtypes[0] not in KERNEL_DTYPES else dtypes[0]
            has_preset = any(isinstance(asked, Preset) for asked in self.shapes)
            return [Case(large, dtype, kernel=kernel) for kernel in Kernel if has_preset]
        shapes = [replace(asked, k=1) if isinstance(asked, Shape) else large for asked in self.shapes]
        return [Case(shape, dtype, kernel=kernel) for shape in shapes for kernel in self.kernels for dtype in dtypes]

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


def parse_kernels(text: str) -> tuple[Kernel, ...] | None:
    choices = ("auto", "none", "all", *Kernel)
    words = {pick_word(word, choices, "kernel") for word in text.replace(",", " ").split()}
    return None if words <= {"auto"} else tuple(kernel for kernel in Kernel if words & {kernel, "all"})


def parse_seconds(text: str, what: str = "seconds") -> float:
    seconds = parse_number(text.strip().removesuffix("s"), what)
    if seconds > LONGEST_RUN:
        raise InputError(f"{what}: a run may take at most {LONGEST_RUN:,} seconds")
    return seconds


def parse_sustain(text: str) -> float:
    return 0.0 if text.strip().lower() in ("off", "no", "0") else parse_seconds(text, "sustain")


def parse_plan(
    shape: str = "square",
    dtype: str = "auto",
    layout: str = "plain",
    device: str = "auto",
    seconds: str = "10",
    kernel: str = "auto",
    sustain: str = "off",
) -> BenchPlan:
    """The device is checked by the engine, which alone knows what is present."""
    return BenchPlan(
        parse_shapes(shape),
        parse_dtypes(dtype),
        pick_word(layout, LAYOUTS, "layout"),
        device,
        parse_seconds(seconds),
        parse_kernels(kernel),
        parse_sustain(sustain),
    )


DEFAULTS = {name: given.default for name, given in signature(parse_plan).parameters.items()}


def why_unsupported(case: Case, machine: Machine) -> str | None:
    if case.dtype not in RATINGS:
        return f"not supported by the benchmark; choose from {', '.join(dict.fromkeys(RATINGS.values()))}"
    if case.kernel and case.dtype not in KERNEL_DTYPES:
        return f"only products are timed in {case.rating}"
    if case.dtype not in machine.dtypes:
        if case.dtype == "tf32":
            return "not supported on this device; tf32 is a mode of the tensor cores in recent GPUs"
        return f"not supported on this device; it has no {case.dtype} matmul"
    if case.rating == "fp8" and case.shape.batch > 1:
        return "torch has no batched fp8 matmul"
    if case.rating == "fp8" and not machine.is_cpu and (case.shape.k % 16 or case.shape.n % 16):
        return "fp8 needs K and N to be multiples of 16"
    return None
