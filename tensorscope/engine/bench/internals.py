"""The private torch name that the benchmark relies on."""

import torch


def scaled_mm(a: torch.Tensor, b: torch.Tensor, scale: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """The fp8 matmul. The public `F.scaled_mm` takes no `out=`, and does more work in Python on each call."""
    return torch._scaled_mm(a, b, scale, scale, out_dtype=out.dtype, out=out)
