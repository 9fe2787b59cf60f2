"""Rate work against a GPU's dense peak. Every MFU of a measured time is worked out here."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.gpus import Gpu
from tensorscope.core.text.units import percent, tflops

_MOST_BOOST = 1.2
_MOST_UNRATED = 0.01


@dataclass(frozen=True)
class Utilization:
    mfu: float
    """The least time that the GPU could take, over the time that the work took."""
    peak: float
    """In FLOP/s. For a mix of dtypes it is the rate that the whole mix has when each runs at its own peak."""
    shares: Mapping[str, float]
    """Each rating's part of the FLOPs, largest first."""

    @property
    def rating(self) -> str:
        """The one that most of the FLOPs ran in."""
        return next(iter(self.shares))

    @property
    def peak_in_words(self) -> str:
        """Completes "MFU 50 % of the H100's …"."""
        if self.shares[self.rating] > 0.9995:
            return f"dense {self.rating} peak, {tflops(self.peak)}"
        mix = " and ".join(f"{percent(share)} {rating}" for rating, share in self.shares.items())
        return f"dense peak for {mix}, {tflops(round(self.peak, -11))}"

    @property
    def over_peak(self) -> str:
        """A sentence that explains an MFU over 100 %. It is empty for any other."""
        if self.mfu <= 1:
            return ""
        if self.mfu <= _MOST_BOOST:
            return "An MFU a little over 100 % can be real: a card may boost above the clock that its rating assumes."
        return (
            f"No boost explains an MFU of {percent(self.mfu)}. Either the work ran on other hardware or in a faster "
            f"dtype than {self.rating}, or its kernels skip FLOPs that were counted, as causal attention does."
        )


def utilization(flops: Mapping[str, float], seconds: float, gpu: Gpu | None) -> Utilization | None:
    """Rate `flops`, given for each rating that really ran (fp64, fp32, tf32, bf16, fp16 or fp8), done in `seconds`.

    None if there is no GPU, no work or no time, or if the GPU has no rating for over 1 % of the FLOPs.

    >>> from tensorscope.core.gpus import REFERENCE
    >>> utilization({"bf16": 494.7e12}, 1.0, REFERENCE).mfu
    0.5
    """
    if gpu is None or seconds <= 0:
        return None
    rated: dict[str, float] = {}
    for asked, amount in flops.items():
        # A card without TF32 ignores the switch, and multiplies in true fp32.
        rating = "fp32" if asked == "tf32" and gpu.peak("tf32") is None else asked
        if amount > 0 and gpu.peak(rating):
            rated[rating] = rated.get(rating, 0) + amount
    total = sum(rated.values())
    if not total or total < (1 - _MOST_UNRATED) * sum(flops.values()):
        return None
    shares = {rating: rated[rating] / total for rating in sorted(rated, key=rated.__getitem__, reverse=True)}
    peaks = [gpu.dense_tflops[rating] * 1e12 for rating in shares]
    peak = peaks[0] / sum(share * (peaks[0] / each) for share, each in zip(shares.values(), peaks, strict=True))
    return Utilization(total / seconds / peak, peak, shares)
