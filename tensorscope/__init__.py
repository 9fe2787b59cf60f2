"""See PyTorch's memory and compute in the terminal.

The names in `__all__` are the whole public Python surface. They load on first use, so importing this is cheap.
"""

TYPE_CHECKING = False  # Importing `typing` would cost more than everything else here.
if TYPE_CHECKING:
    from tensorscope.api.explore import explore
    from tensorscope.api.load import load
    from tensorscope.api.screenshot import screenshot
    from tensorscope.api.show import show
    from tensorscope.api.trace import trace

__version__ = "0.1.0"
__all__ = ["explore", "load", "screenshot", "show", "trace"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tensorscope' has no attribute {name!r}")
    import random
    from importlib import import_module

    # Importing Rich draws a random number, which would shift the caller's seeded run.
    state = random.getstate()
    try:
        globals()[name] = getattr(import_module(f"tensorscope.api.{name}"), name)
    finally:
        random.setstate(state)
    return globals()[name]
