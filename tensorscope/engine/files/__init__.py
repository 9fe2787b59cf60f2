"""Open tensor files without changing them, reading them whole, or running anything in them."""

from tensorscope.engine.files.opening import open_tensors

__all__ = ["open_tensors"]
