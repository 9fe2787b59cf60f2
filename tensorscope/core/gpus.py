"""Rated peaks of accelerators. To add one, add a row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip, fold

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


def _card(
    name: str,
    gb: int,
    mib: int | None,
    gb_s: int,
    sms: int | None,
    tflops: tuple[float | None, ...],
    *reported_as: str,
    sparsity: bool = True,
) -> Gpu:
    """`tflops` is fp64, fp32, tf32, bf16, fp16 and fp8. Most cards report "NVIDIA" and their name."""
    ratings = ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8")
    rates = {rating: rate for rating, rate in zip(ratings, tflops, strict=True) if rate is not None}
    return Gpu(name, reported_as or (f"NVIDIA {name}",), gb * _GB, gb_s, sms, rates, sparsity, mib)


def _geforce(
    model: str, gb: int, mib: int, gb_s: int, sms: int, fp32: float, half: float, fp8: float | None = None,
    fp64: float | None = None,
) -> Gpu:  # fmt: skip
    """Their tf32 rate is the fp32 one. Versions that differ only in memory report the same name."""
    reported = f"NVIDIA GeForce RTX {model.removesuffix(f' {gb}GB')}"
    return _card(f"RTX {model}", gb, mib, gb_s, sms, (fp64, fp32, fp32, half, half, fp8), reported)


_HOPPER = (66.9, 66.9, 494.7, 989.4, 989.4, 1978.9)
_A100 = (19.5, 19.5, 156, 312, 312, None)
_V100_SXM2 = (7.8, 15.7, None, None, 125, None)
_V100_PCIE = (7.0, 14.0, None, None, 112, None)
_MI300 = (163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9)
_PRO = "NVIDIA RTX PRO 6000 Blackwell"

# fmt: off
GPUS = (
    # Name, advertised GB, reported MiB, GB/s, SMs, dense TFLOP/s, reported names.
    _card("H100 SXM", 80, 81_559, 3350, 132, _HOPPER, "NVIDIA H100 80GB HBM3"),
    _card("H100 PCIe", 80, 81_559, 2000, 114, (51, 51.2, 378, 756, 756, 1513)),
    _card("H100 NVL", 94, 95_830, 3900, 132, (60, 60, 417.5, 835.5, 835.5, 1670.5)),
    _card("H200 SXM", 141, 143_771, 4800, 132, _HOPPER, "NVIDIA H200"),
    _card("GH200 96GB", 96, 97_871, 4000, 132, _HOPPER, "NVIDIA GH200 480GB", "NVIDIA GH200 120GB"),
    _card("GH200 144GB", 144, None, 4900, None, _HOPPER, "NVIDIA GH200 144G HBM3e"),
    _card("B200", 180, 183_359, 7700, 148, (37, 75, 1125, 2250, 2250, 4500)),
    _card("A100 SXM 40GB", 40, 40_960, 1555, 108, _A100, "NVIDIA A100-SXM4-40GB"),
    _card("A100 SXM 80GB", 80, 81_920, 2039, 108, _A100, "NVIDIA A100-SXM4-80GB"),
    _card("A100 PCIe 40GB", 40, 40_960, 1555, 108, _A100, "NVIDIA A100-PCIE-40GB"),
    _card("A100 PCIe 80GB", 80, 81_920, 1935, 108, _A100, "NVIDIA A100 80GB PCIe"),
    _card("L40S", 48, 46_068, 864, 142, (1.4, 91.6, 183, 362, 362, 733)),
    _card("L4", 24, 23_034, 300, 58, (0.47, 30.3, 60, 121, 121, 242)),
    _card("A10", 24, 23_028, 600, 72, (None, 31.2, 62.5, 125, 125, None)),
    _card("A10G", 24, 23_028, 600, 80, (None, 35, 35, 70, 70, None)),
    _card("T4", 16, 15_360, 320, 40, (0.25, 8.1, None, None, 65, None), "Tesla T4", sparsity=False),
    _card("V100 SXM2", 16, 16_384, 900, 80, _V100_SXM2, "Tesla V100-SXM2-16GB", sparsity=False),
    _card("V100 PCIe", 32, 32_768, 900, 80, _V100_PCIE, "Tesla V100-PCIE-32GB", sparsity=False),
    _geforce("3090", 24, 24_576, 936, 82, 35.6, 71),
    _geforce("4090", 24, 24_564, 1008, 128, 82.6, 165.2, 330.3, fp64=1.29),
    _geforce("5090", 32, 32_607, 1792, 170, 104.8, 209.5, 419, fp64=1.64),
    _card("MI300X", 192, 196_592, 5300, 304, _MI300,
          "AMD Instinct MI300X", "AMD Instinct MI300X VF", "AMD Instinct MI300X HF"),
    _card("MI250X (one GCD)", 64, 65_520, 1640, 110, (47.9, 47.9, None, 191.5, 191.5, None),
          "AMD Instinct MI250X", "AMD Instinct MI250X/MI250", sparsity=False),
)
"""The best-known cards, few enough to compare side by side."""
ALL_GPUS = (
    *GPUS,
    _card("H800 SXM", 80, 81_559, 3350, 132, (1, *_HOPPER[1:]), "NVIDIA H800"),
    _card("H20", 96, 97_871, 4000, 78, (1, 44, 74, 148, 148, 296)),
    _card("GB200", 186, 189_471, 8000, 152, (40, 80, 1250, 2500, 2500, 5000)),
    _card("L40", 48, 46_068, 864, 142, (None, 90.5, 90.5, 181, 181, 362)),
    _card("A40", 48, 46_068, 696, 84, (None, 37.4, 74.8, 149.7, 149.7, None)),
    _card("V100 SXM2 32GB", 32, 32_768, 900, 80, _V100_SXM2, "Tesla V100-SXM2-32GB", sparsity=False),
    _card("V100 PCIe 16GB", 16, 16_384, 900, 80, _V100_PCIE, "Tesla V100-PCIE-16GB", sparsity=False),
    _card("RTX A6000", 48, 49_140, 768, 84, (None, 38.7, 77.4, 154.8, 154.8, None)),
    _card("RTX 6000 Ada", 48, 49_140, 960, 142, (None, 91.1, 182.1, 364.2, 364.2, 728.5),
          "NVIDIA RTX 6000 Ada Generation"),
    _card("RTX PRO 6000", 96, 97_887, 1792, 188, (None, 126, 251.9, 503.8, 503.8, 1007.6),
          f"{_PRO} Workstation Edition"),
    _card("RTX PRO 6000 Server", 96, 97_887, 1597, 188, (None, 120, 251.9, 503.8, 503.8, 1007.6),
          f"{_PRO} Server Edition"),
    _card("RTX PRO 6000 Max-Q", 96, 97_887, 1792, 188, (None, 109.7, 219.5, 438.9, 438.9, 877.9),
          f"{_PRO} Max-Q Workstation Edition"),
    _geforce("3060", 12, 12_288, 360, 28, 12.7, 25.5),
    _geforce("3060 Ti", 8, 8_192, 448, 38, 16.2, 32.4),
    _geforce("3070", 8, 8_192, 448, 46, 20.3, 40.6),
    _geforce("3070 Ti", 8, 8_192, 608, 48, 21.7, 43.5),
    _geforce("3080", 10, 10_240, 760, 68, 29.8, 59.5),
    _geforce("3080 Ti", 12, 12_288, 912, 80, 34.1, 68.2),
    _geforce("3090 Ti", 24, 24_564, 1008, 84, 40, 80),
    _geforce("4060", 8, 8_188, 272, 24, 15.1, 30.2, 60.5),
    _geforce("4060 Ti 8GB", 8, 8_188, 288, 34, 22.1, 44.1, 88.3),
    _geforce("4060 Ti 16GB", 16, 16_380, 288, 34, 22.1, 44.1, 88.3),
    _geforce("4070", 12, 12_282, 504, 46, 29.1, 58.3, 116.6),
    _geforce("4070 SUPER", 12, 12_282, 504, 56, 35.5, 71, 141.9),
    _geforce("4070 Ti", 12, 12_282, 504, 60, 40.1, 80.2, 160.4),
    _geforce("4070 Ti SUPER", 16, 16_376, 672, 66, 44.1, 88.2, 176.4),
    _geforce("4080", 16, 16_376, 717, 76, 48.7, 97.5, 194.9),
    _geforce("4080 SUPER", 16, 16_376, 736, 80, 52.2, 104.4, 208.9),
    _geforce("5060", 8, 8_151, 448, 30, 19.2, 38.4, 76.7),
    _geforce("5060 Ti 8GB", 8, 8_151, 448, 36, 23.7, 47.4, 94.8),
    _geforce("5060 Ti 16GB", 16, 16_311, 448, 36, 23.7, 47.4, 94.8),
    _geforce("5070", 12, 12_227, 672, 48, 30.9, 61.7, 123.5),
    _geforce("5070 Ti", 16, 16_303, 896, 70, 43.9, 87.9, 175.8),
    _geforce("5080", 16, 16_303, 960, 84, 56.3, 112.6, 225.1),
    _card("MI325X", 256, 261_824, 6000, 304, _MI300, "AMD Instinct MI325X", "AMD Instinct MI325X VF"),
)
# fmt: on

_SHORT_NAMES = {
    "H100 SXM": ["H100"],
    "H200 SXM": ["H200"],
    "H800 SXM": ["H800"],
    "GH200 96GB": ["GH200"],
    "A100 SXM 80GB": ["A100"],
    "A100 SXM 40GB": ["A100 40GB"],
    "V100 SXM2": ["V100"],
    "V100 SXM2 32GB": ["V100 32GB"],
    "MI250X (one GCD)": ["MI250X"],
}


def _bare(name: str) -> str:
    """A name without the makers' words, which tell no two cards apart."""
    return re.sub("^(nvidia|amd)?(geforce|instinct|tesla)?(rtx)?", "", fold(name))


def _spellings(gpu: Gpu) -> list[str]:
    """Its names, each also with its memory as shops and clouds write it."""
    names = (gpu.name, *_SHORT_NAMES.get(gpu.name, ()))
    return [_bare(name) + size for name in names for size in ("", f"{gpu.memory_gb}gb", f"{gpu.memory_gb}g")]


def find_gpu(name: str) -> Gpu:
    """The GPU that a user means by `name`. A name that is a letter off is another card, so none is suggested."""
    wanted = _bare(name)
    named = [gpu for gpu in ALL_GPUS if wanted in _spellings(gpu)]
    found = named or [gpu for gpu in ALL_GPUS if fold(name) in map(fold, gpu.reported_as)]
    if len(found) == 1:
        return found[0]
    if versions := [gpu.name for gpu in ALL_GPUS if wanted == _bare(re.sub(r" \d+GB$", "", gpu.name))]:
        raise InputError(f"GPU {clip(name)!r} comes in several sizes; choose from {', '.join(versions)}")
    raise InputError(
        f"unknown GPU {clip(name)!r}; the table has {len(ALL_GPUS)} cards, written like H100, A100 40GB, 4090 or MI300X"
    )


REFERENCE = GPUS[0]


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


def identify(reported_name: str, sm_count: int, total_memory: int) -> Gpu | None:
    """The part that torch reports, matched whole: an A10G is no A10, and a MIG slice has too few SMs."""
    for gpu in ALL_GPUS:
        named = fold(reported_name) in map(fold, gpu.reported_as)
        # Error correction and the driver take up to a tenth. More than that is a version with other memory.
        if named and gpu.sm_count in (None, sm_count) and 0.8 < total_memory / gpu.usable < 1.2:
            return gpu
    return None
