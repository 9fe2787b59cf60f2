"""Rated peaks of accelerators. To add one, add a row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorscope.core.text.names import pick

_GB = 10**9
CUDA_ALLOWANCE = 1 * _GB
"""Bytes to set aside on each card for the driver, the CUDA context and the libraries' workspaces."""


@dataclass(frozen=True)
class Gpu:
    name: str
    reported_as: tuple[str, ...]
    """Whole device names, as torch gives them."""
    memory: int
    """The advertised bytes."""
    bandwidth_gb_s: int
    sm_count: int | None
    dense_tflops: Mapping[str, float]
    """Matmul rates without 2:4 sparsity. A format that the card has no rating for is absent."""
    sparsity: bool = True
    """Whether it has 2:4 sparsity, and so a second rating that is twice as high."""
    reported_mib: int | None = None
    """The total memory that the card reports, where a source gives it."""

    @property
    def memory_gb(self) -> int:
        return round(self.memory / _GB)

    @property
    def usable(self) -> int:
        """The bytes that the card really holds, or else the advertised ones. CUDA_ALLOWANCE is not taken off."""
        return self.reported_mib * 2**20 if self.reported_mib else self.memory

    def peak(self, rating: str) -> float | None:
        """FLOP/s for fp64, fp32, tf32, bf16, fp16 or fp8."""
        return self.dense_tflops[rating] * 1e12 if rating in self.dense_tflops else None

    @property
    def training_rating(self) -> str:
        """The 16-bit format that it would train in."""
        return "bf16" if "bf16" in self.dense_tflops else "fp16"

    @property
    def training_peak(self) -> float:
        return self.dense_tflops[self.training_rating] * 1e12

    @property
    def bandwidth(self) -> float:
        """Bytes a second."""
        return self.bandwidth_gb_s * 1e9


def _rates(*tflops: float | None) -> dict[str, float]:
    ratings = ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8")
    return {rating: rate for rating, rate in zip(ratings, tflops, strict=True) if rate is not None}


# fmt: off
GPUS = (
    Gpu("H100 SXM", ("NVIDIA H100 80GB HBM3",), 80 * _GB, 3350, 132,
        _rates(66.9, 66.9, 494.7, 989.4, 989.4, 1978.9), reported_mib=81559),
    Gpu("H100 PCIe", ("NVIDIA H100 PCIe",), 80 * _GB, 2000, 114,
        _rates(51, 51.2, 378, 756, 756, 1513)),
    Gpu("H100 NVL", ("NVIDIA H100 NVL",), 94 * _GB, 3900, 132,
        _rates(60, 60, 417.5, 835.5, 835.5, 1670.5)),
    Gpu("H200 SXM", ("NVIDIA H200",), 141 * _GB, 4800, 132,
        _rates(66.9, 66.9, 494.7, 989.4, 989.4, 1978.9), reported_mib=143771),
    Gpu("GH200 96GB", ("NVIDIA GH200 480GB", "NVIDIA GH200 120GB"), 96 * _GB, 4000, 132,
        _rates(66.9, 66.9, 494.7, 989.4, 989.4, 1978.9)),
    Gpu("GH200 144GB", ("NVIDIA GH200 144G HBM3e",), 144 * _GB, 4900, None,
        _rates(66.9, 66.9, 494.7, 989.4, 989.4, 1978.9)),
    Gpu("B200", ("NVIDIA B200",), 180 * _GB, 7700, 148,
        _rates(37, 75, 1125, 2250, 2250, 4500)),
    Gpu("A100 SXM 40GB", ("NVIDIA A100-SXM4-40GB",), 40 * _GB, 1555, 108,
        _rates(19.5, 19.5, 156, 312, 312, None), reported_mib=40960),
    Gpu("A100 SXM 80GB", ("NVIDIA A100-SXM4-80GB",), 80 * _GB, 2039, 108,
        _rates(19.5, 19.5, 156, 312, 312, None), reported_mib=81920),
    Gpu("A100 PCIe 40GB", ("NVIDIA A100-PCIE-40GB",), 40 * _GB, 1555, 108,
        _rates(19.5, 19.5, 156, 312, 312, None), reported_mib=40960),
    Gpu("A100 PCIe 80GB", ("NVIDIA A100 80GB PCIe",), 80 * _GB, 1935, 108,
        _rates(19.5, 19.5, 156, 312, 312, None), reported_mib=81920),
    Gpu("L40S", ("NVIDIA L40S",), 48 * _GB, 864, 142,
        _rates(1.4, 91.6, 183, 362, 362, 733)),
    Gpu("L4", ("NVIDIA L4",), 24 * _GB, 300, 58,
        _rates(0.47, 30.3, 60, 121, 121, 242)),
    Gpu("A10", ("NVIDIA A10",), 24 * _GB, 600, 72,
        _rates(None, 31.2, 62.5, 125, 125, None)),
    Gpu("A10G", ("NVIDIA A10G",), 24 * _GB, 600, 80,
        _rates(None, 35, 35, 70, 70, None)),
    Gpu("T4", ("Tesla T4",), 16 * _GB, 320, 40,
        _rates(0.25, 8.1, None, None, 65, None), sparsity=False),
    Gpu("V100 SXM2", ("Tesla V100-SXM2-16GB", "Tesla V100-SXM2-32GB"), 16 * _GB, 900, 80,
        _rates(7.8, 15.7, None, None, 125, None), sparsity=False),
    Gpu("V100 PCIe", ("Tesla V100-PCIE-32GB",), 32 * _GB, 900, 80,
        _rates(7.0, 14.0, None, None, 112, None), sparsity=False),
    Gpu("RTX 3090", ("NVIDIA GeForce RTX 3090",), 24 * _GB, 936, 82,
        _rates(None, 35.6, 35.6, 71, 71, None)),
    Gpu("RTX 4090", ("NVIDIA GeForce RTX 4090",), 24 * _GB, 1008, 128,
        _rates(1.29, 82.6, 82.6, 165.2, 165.2, 330.3)),
    Gpu("RTX 5090", ("NVIDIA GeForce RTX 5090",), 32 * _GB, 1792, 170,
        _rates(1.64, 104.8, 104.8, 209.5, 209.5, 419)),
    Gpu("MI300X", ("AMD Instinct MI300X",), 192 * _GB, 5300, 304,
        _rates(163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9)),
    Gpu("MI250X (one GCD)", ("AMD Instinct MI250X/MI250",), 64 * _GB, 1640, 110,
        _rates(47.9, 47.9, None, 191.5, 191.5, None), sparsity=False),
)
# fmt: on

_BY_NAME = {gpu.name: gpu for gpu in GPUS}
_SHORT_NAMES = {
    "H100": "H100 SXM",
    "H200": "H200 SXM",
    "GH200": "GH200 96GB",
    "A100": "A100 SXM 80GB",
    "V100": "V100 SXM2",
    "MI250X": "MI250X (one GCD)",
    "3090": "RTX 3090",
    "4090": "RTX 4090",
    "5090": "RTX 5090",
}


def find_gpu(name: str) -> Gpu:
    """The GPU that a user means by `name`."""
    short = {short: _BY_NAME[full] for short, full in _SHORT_NAMES.items()}
    reported = {reported: gpu for gpu in GPUS for reported in gpu.reported_as}
    return pick(name, short | _BY_NAME | reported, "GPU")


REFERENCE = find_gpu("H100")


def custom_gpu(memory: int | None = None, peak: float | None = None, like: Gpu = REFERENCE) -> Gpu:
    """A card that is not in the table, given by its bytes and its dense FLOP/s in the dtype that is used.

    What is not given comes from `like`, and so does the bandwidth.
    """
    card = replace(like, name="custom GPU", reported_as=(), sm_count=None)
    if memory is not None:
        card = replace(card, memory=memory, reported_mib=None)
    if peak is not None:
        card = replace(card, dense_tflops=dict.fromkeys(REFERENCE.dense_tflops, peak / 1e12), sparsity=False)
    return card


def identify(reported_name: str, sm_count: int) -> Gpu | None:
    """The part that torch reports, matched whole: an A10G is no A10, and a MIG slice has too few SMs."""
    for gpu in GPUS:
        if reported_name.strip() in gpu.reported_as and gpu.sm_count in (None, sm_count):
            return gpu
    return None
