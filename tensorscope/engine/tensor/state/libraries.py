"""What is assumed of library code, which is not searched for the state that it changes.

Python's own modules, torch, NumPy and einops change only what they are given, but for the exceptions here.
Of any other library nothing is assumed.
"""

import re
import sys
from enum import Enum, auto

from tensorscope.engine.tensor.state.global_state import RESTORED_NAMES

_KNOWN = {*sys.stdlib_module_names, "torch", "numpy", "einops", "jaxtyping", "safetensors", "tensorscope"} - {
    "__main__"
}
_KEEP_STATE = re.compile(
    r"(atexit|ctypes|importlib|logging|multiprocessing|runpy|signal|threading|tracemalloc|warnings"
    r"|torch\.(distributed|library|multiprocessing))(\..*)?"
)
_HAVE_SWITCHES = re.compile(r"torch\.backends.*|.*\.config")
_SETTER = re.compile(r"_?(set(?!attr|default|diff|xor)|register_|enable|disable|use_|add_safe_)")

RUN_UNKNOWN_CODE = frozenset({"exec", "__import__", "__enter__"})
"""After one of these words, or a call of the builtin `eval`, anything in the process may have changed."""
REACH_FURTHER = frozenset({"*", "globals", "locals", "vars", "backward", "autograd", "get_objects", "_getframe"})
"""These reach objects that no name leads to: every variable, or the tensors in an autograd graph."""
EXPOSE_MEMORY = frozenset({"numpy", "asarray", "from_dlpack", "apply_", "map_"})
WRITE_TO_ARRAYS = frozenset(
    """apply_ at byteswap copyto fill fill_diagonal map_ out partition place put put_along_axis putmask readinto resize
    setfield setflags shuffle sort""".split()  # noqa: SIM905
)
"""The dispatcher does not see these, and a large array is not compared."""


class Author(Enum):
    USER = auto()
    KNOWN_LIBRARY = auto()
    OTHER_LIBRARY = auto()


def author_of(module_name: object) -> Author:
    if not isinstance(module_name, str) or module_name.partition(".")[0] in _KNOWN:
        return Author.KNOWN_LIBRARY
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__") or ""
    return Author.OTHER_LIBRARY if "-packages" in file and module_name != "__main__" else Author.USER


def keeps_state(module_name: str) -> bool:
    """Whether using the module may leave something behind that only a new process is rid of."""
    return author_of(module_name) is not Author.KNOWN_LIBRARY or bool(_KEEP_STATE.fullmatch(module_name))


def is_lasting_setter(function_name: str) -> bool:
    return bool(_SETTER.match(function_name)) and function_name not in RESTORED_NAMES


def sets_lasting_switch(module_name: str, stored_attributes: frozenset[str]) -> bool:
    """Such modules keep their switches in properties, so a comparison of their attributes would show nothing."""
    return bool(stored_attributes - RESTORED_NAMES and _HAVE_SWITCHES.fullmatch(module_name))
