import os
from typing import Any

from tensorscope.core.text.files import as_path
from tensorscope.engine.files import open_tensors
from tensorscope.engine.files.naming import variable_names
from tensorscope.engine.files.watch import tell
from tensorscope.engine.tensor.state.unfold import branches


def load(path: str | os.PathLike[str], dtype: str | None = None, *, as_variables: bool = False) -> dict[str, Any]:
    """Open a tensor file as the app does: at once however large it is, and without running pickled code.

    The tensor named `model.layers.0.weight` is `load(path)["model"].layers[0].weight`.
    With `dtype`, the file is read as raw elements. With `as_variables`, a key that would hide a name such as `torch`
    gets an underscore after it.
    """
    found = branches(open_tensors(as_path(path), dtype))
    renamed = variable_names(found) if as_variables else {}
    for key, name in renamed.items():
        tell(f"The key {key} is called {name} here, so that it hides nothing.")
    return {renamed.get(key, key): value for key, value in found.items()}
