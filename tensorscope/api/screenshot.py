import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.launch.process import python_running


def screenshot(
    *code: str,
    file: str | os.PathLike[str] | None = None,
    arguments: Sequence[str] = (),
    dtype: str | None = None,
    size: str | tuple[int, int] = "120x40",
    keys: str | Sequence[str] = (),
    pane: str = "tensor",
    set: Mapping[str, object] | None = None,
    theme: str = "dark",
    ascii: bool = False,
    strict: bool = False,
    svg: bool = False,
) -> str:
    """The text, or the SVG, that `tensorscope screenshot` writes. Each option has the name of that command's flag.

    The app runs in another process, so the call works inside an event loop and changes nothing in the caller.

    >>> "float32 (3, 3)" in screenshot("x = torch.eye(3)", size=(80, 24), strict=True)
    True
    """
    size_text = size if isinstance(size, str) else "x".join(map(str, size))
    flags = [f"--size={size_text}", f"--pane={pane}", f"--theme={theme}"]
    flags += [f"-c={text}" for text in code]
    flags += [f"--set={name}={value}" for name, value in (set or {}).items()]
    flags += [flag for flag, given in ((f"--dtype={dtype}", dtype), ("--ascii", ascii), ("--strict", strict)) if given]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "screen.svg" if svg else "screen.txt")
        sources = [] if file is None else [os.fspath(file), *arguments]
        words = ["screenshot", str(out), *flags, *_key_flags(keys), "--", *sources]
        command = [*python_running("tensorscope.cli.main"), *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if not out.exists():
            raise (InputError if done.returncode == 2 else UserCodeError)(
                done.stderr.strip().removeprefix("tensorscope: ")
            )
        return out.read_text(encoding="utf-8")


def _key_flags(keys: str | Sequence[str]) -> list[str]:
    """Text that starts with a dash would pass for a flag, so it goes one character at a time."""
    listed = [keys] if isinstance(keys, str) else keys
    words = [part for key in listed for part in (key if key.startswith("-") else [key])]
    return ["--keys", *words] if words else []
