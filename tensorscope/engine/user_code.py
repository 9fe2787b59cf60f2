"""Tell the user's code from a library's, and show the user's folders to the user's imports alone.

A `profile.py` or `secrets.py` in the working folder would otherwise stand in for the module that torch or NumPy wants.
"""

import sys
import sysconfig
from collections.abc import Iterator
from importlib import machinery
from pathlib import Path
from types import FrameType, ModuleType

STEP_FILE = "<step"
"""How the file name of a step's code starts."""
_OURS = str(Path(__file__).parents[1])
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{_OURS}/")
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def is_users_file(file: str) -> bool:
    return file.startswith(STEP_FILE) or (
        file.startswith("/") and not file.startswith(_NOT_THE_USERS) and "-packages" not in file
    )


def is_import_machinery(file: str) -> bool:
    return file.startswith("<frozen importlib")


def calling_files(frame: FrameType | None) -> Iterator[str]:
    """From this frame outwards."""
    while frame:
        yield frame.f_code.co_filename
        frame = frame.f_back


class _UsersFolder(machinery.FileFinder):
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        return super().find_spec(fullname, target) if "." in fullname or _is_for_the_user(fullname) else None


def _is_for_the_user(name: str) -> bool:
    """Whether the running import is the user's own, or one that a function makes for them, as unpickling does."""
    through_a_library = False
    for file in calling_files(sys._getframe(2)):
        if is_users_file(file):
            return not (through_a_library and name in sys.stdlib_module_names)
        if file.startswith(_OURS) or (through_a_library and is_import_machinery(file)):
            return False
        through_a_library |= not is_import_machinery(file)
    return False


def search_first(folder: str) -> None:
    """Put a folder at the front of the user's import path. One that is on the path anyway stays as it is."""
    if folder not in sys.path:
        sys.path_importer_cache[folder] = _UsersFolder(folder, *_LOADERS)
        sys.path.insert(0, folder)
