import os
from typing import Any

from tensorscope.core.text.files import as_path
from tensorscope.engine.files import open_tensors
from tensorscope.engine.tensor.state.unfold import branches


def load(path: str | os.PathLike[str], dtype: str | None = None) -> dict[str, Any]:
    """Open a tensor file as the app does: memory-mapped where possible, and without running pickled code.

    The tensor named `model.layers.0.weight` is `load(path)["model"].layers[0].weight`.
    With `dtype`, the file is read as raw elements.
    """
    return branches(open_tensors(as_path(path), dtype))
