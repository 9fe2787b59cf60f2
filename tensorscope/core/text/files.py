"""Read text files, and write them whole or not at all."""

import importlib.util
import io
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import TextKind, holds_tensors, text_kind_of

LARGEST_TEXT_FILE = 16_000_000


def as_path(typed: str | os.PathLike[str]) -> Path:
    """A path as typed or dropped into a field, where no shell has removed quotes or expanded `~`."""
    text = os.fspath(typed)
    if "\0" in text:
        raise InputError("a file name cannot hold a null character")
    if not os.path.lexists(text):
        text = text.strip().strip("'\"")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def read_source(path: Path) -> str:
    """Python source, read as Python reads it."""
    try:
        return _without_nulls(importlib.util.decode_source(_read_bytes(path)), path)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not in an encoding that Python reads ({error}); save it as UTF-8") from None


def read_text(path: Path) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with plain line feeds."""
    data = _read_bytes(path)
    try:
        return _without_nulls(io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read(), path)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text ({error}); save it as UTF-8") from None


def read_json(path: Path, largest: int = LARGEST_TEXT_FILE) -> Any:
    try:
        return json.loads(_read_bytes(path, largest))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text ({error}); save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}: a number in the JSON has too many digits") from None


def _read_bytes(path: Path, largest: int = LARGEST_TEXT_FILE) -> bytes:
    try:
        with path.open("rb") as file:
            is_too_large = os.fstat(file.fileno()).st_size > largest
            data = b"" if is_too_large else file.read(largest + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if is_too_large or len(data) > largest:
        raise InputError(f"{path} is over {largest // 10**6} MB, the limit for a text file of its kind")
    return data


def _without_nulls(text: str, path: Path) -> str:
    if "\0" in text:
        raise InputError(f"{path} holds null bytes; if it is text, save it as UTF-8")
    return text


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise InputError unless a text file of ours may be written there. Call it before the work starts."""
    try:
        objection = _objection_to_writing(path, inputs)
    except OSError as error:
        objection = error.strerror or str(error)
    if objection:
        raise InputError(f"cannot write {path}: {objection}")


def _objection_to_writing(path: Path, inputs: Iterable[Path]) -> str:
    if path.is_dir():
        return "it is a folder"
    if path.exists():
        if not path.is_file():
            return ""  # A pipe or a terminal has nothing to lose.
        if any(source.exists() and path.samefile(source) for source in inputs):
            return "it is an input of this run; choose another name"
        # Root may write to anything, so the mode is asked too.
        if not (os.access(path, os.W_OK) and path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)):
            return "it is read-only"
        if text_kind_of(path) is TextKind.NOTEBOOK:
            return "that would replace a notebook; choose another name"
        if holds_tensors(path.resolve()):
            return "that would replace a tensor file or other binary data; choose another name"
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        return f"there is no folder {folder}"
    return "" if os.access(folder, os.W_OK) else f"the folder {folder} is read-only"


def write_text(path: Path, text: str, inputs: Iterable[Path] = ()) -> None:
    """Write a file that the user has asked for, whole or not at all. Refuses what `check_output` does."""
    check_output(path, inputs)
    try:
        if path.exists() and not path.is_file():
            # A pipe or /dev/stdout must be written to, not replaced.
            path.write_text(text, encoding="utf-8")
        else:
            replace_text(path, text, durable=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def replace_text(path: Path, text: str, durable: bool) -> None:
    """In one step, so that a crash leaves the old file untouched. A `durable` one also outlasts a power cut."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
