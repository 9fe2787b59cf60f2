"""The variables that the user's statements act on."""

from typing import Any

import numpy as np
import torch

Array = torch.Tensor | np.ndarray[Any, Any]


class Workspace:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def tensors(self) -> dict[str, Array]:
        """Every tensor and array by its dotted name."""
        return {name: value for name, value in self.names.items() if isinstance(value, torch.Tensor | np.ndarray)}

    def tensor(self, name: str) -> Array | None:
        return self.tensors().get(name)
