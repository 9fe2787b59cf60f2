"""Results that other people published. They are shown as references, and never as measured."""

from dataclasses import dataclass

from tensorscope.core.bench.shapes import LECTURE_SHAPE, Shape
from tensorscope.core.gpus import Gpu


@dataclass(frozen=True)
class Published:
    gpu: str
    rating: str
    tflops: float
    """The top of the range, where the source gives several."""
    source: str
    remark: str
    shape: Shape | None = None

    @property
    def flop_per_s(self) -> float:
        return self.tflops * 1e12


_SEARCH, _SQUARES, _LECTURE = "stas00/ml-engineering", "zzc0721 on GitHub", "CS336 lecture 2"
PUBLISHED = (
    Published("H100 SXM", "fp32", 54.1, _LECTURE, "", LECTURE_SHAPE),
    Published("H100 SXM", "tf32", 402, _SQUARES, "square"),
    Published("H100 SXM", "fp16", 760, _SQUARES, "square"),
    Published("H100 SXM", "bf16", 794.5, _SEARCH, "best shape", Shape(2048, 13312, 2048)),
    Published("H100 SXM", "bf16", 286, _LECTURE, "no warm-up", LECTURE_SHAPE),
    Published("H100 SXM", "fp8", 1402.6, _SEARCH, "best shape", Shape(1024, 14336, 9216)),
    Published("A100 SXM", "bf16", 271.2, _SEARCH, "best shape"),
)


def published_for(gpu: Gpu, rating: str) -> list[Published]:
    """The best comes first."""
    return [one for one in PUBLISHED if gpu.name.startswith(one.gpu) and one.rating == rating]
