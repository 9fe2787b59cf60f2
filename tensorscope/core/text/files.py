"""Read text files however they were saved, and write them whole or not at all."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from tensorscope.core.errors import InputError

LARGEST_TEXT_FILE = 16_000_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODING_LINE = re.compile(rb"(?:[^\n]*\n)?[ \t]*#[^\n]*?coding[:=][ \t]*([-\w.]+)")


def as_path(typed: str | os.PathLike[str]) -> Path:
    """A path as typed or dropped into a field, where no shell has removed quotes or expanded `~`."""
    text = os.fspath(typed)
    if "\0" in text:
        raise InputError("a file name cannot hold a null character")
    if not os.path.lexists(text):
        text = text.strip().strip("'\"")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def read_text(path: Path) -> str:
    """The file's text, with plain line feeds."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_TEXT_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_TEXT_FILE:
        raise InputError(f"{path} is over {LARGEST_TEXT_FILE // 10**6} MB, the limit for a text file")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{path} declares an unknown encoding, {encoding}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path}, line {line}: not {encoding.upper()} text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} holds binary data, not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 4 and data[:4].count(0) == 2:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    declared = _CODING_LINE.match(data[:400])
    return declared[1].decode() if declared else "utf-8"


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}: a number in the JSON has too many digits") from None


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, so that a crash leaves the old one untouched."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or /dev/stdout must be written to, not replaced.
            path.write_text(text, encoding="utf-8")
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
