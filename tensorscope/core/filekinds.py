"""Tell what a file is from its first bytes. Its name counts only where they leave a doubt."""

import json
import re
import stat
from enum import Enum
from pathlib import Path

from tensorscope.core.errors import InputError

_HEAD = 8192
_TENSOR_SUFFIXES = (".safetensors", ".pt", ".pt2", ".pth", ".ckpt", ".bin", ".npy", ".npz", ".pkl", ".onnx", ".gguf")


class Kind(Enum):
    """The value completes "the file is …"."""

    TEXT = "text"
    RAW = "binary data with no header"
    EMPTY = "empty"
    FOLDER = "a folder"
    ZIP = "a zip archive"
    OLD_TORCH = "a torch.save file"
    PICKLE = "a pickle"
    NPY = "a NumPy file"
    SAFETENSORS = "a safetensors file"
    JSON = "JSON"
    LFS_POINTER = "a Git LFS pointer"
    WEB_PAGE = "a web page"
    COMPRESSED = "compressed"
    GGUF = "a GGUF file"
    HDF5 = "an HDF5 file"
    TAR = "a tar archive"
    ONNX = "an ONNX file"
    EXECUTORCH = "an ExecuTorch program"


class TextKind(Enum):
    """What a file of text or JSON is for. The value completes "the file is …"."""

    SCRIPT = "text"
    NOTEBOOK = "a Jupyter notebook"
    TABLE = "a table of text, such as CSV"
    MISNAMED = "text under a tensor file's name"
    TRACE_REPORT = "a trace report"
    OTHER_JSON = "JSON"


_BINARY_STARTS = {
    Kind.ZIP: rb"PK\x03\x04|PK\x05\x06",
    Kind.NPY: rb"\x93NUMPY",
    # torch's magic number, as each pickle protocol writes it.
    Kind.OLD_TORCH: rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19|L119547037146038801333356L",
    Kind.SAFETENSORS: rb'.{4}\0{4}\s*\{\s*["}]',
    Kind.PICKLE: rb"\x80[\x02\x03][c}\](]|\x80[\x04\x05]\x95",
    Kind.COMPRESSED: rb"\x1f\x8b\x08|\xfd7zXZ\0|\x28\xb5\x2f\xfd|BZh\d1AY&SY",
    Kind.GGUF: rb"GGUF.\0",
    Kind.HDF5: rb"\x89HDF\r\n",
    Kind.TAR: rb".{257}ustar[\0 ]",
    # A protobuf that gives its version and then the producer's name.
    Kind.ONNX: rb"\x08[\x03-\x1f]\x12[\x03-\x40][A-Za-z][ -~]{2}",
    Kind.EXECUTORCH: rb".{2}\0\0ET\d\d",
}
_TEXT_STARTS = {
    Kind.LFS_POINTER: r"version https://(?:git-lfs|hawser)\.github\.com/spec",
    Kind.JSON: r'\s*\{\s*"',
    Kind.WEB_PAGE: r"(?i)\s*<(?:!doctype|html|\?xml)",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_JSON_KEYS = {TextKind.NOTEBOOK: r'"(?:cells|nbformat|worksheets)"\s*:', TextKind.TRACE_REPORT: r'"copies"\s*:\s*\['}
_TABLE_ROW = re.compile(r"(?:[^=(\[#]*[,;\s])?[-+]?\.?\d[\d.e+-]*(?:[,;\s][^=(\[]*)?")


def text_kind_of(path: Path) -> TextKind | None:
    """None for a file that is neither text nor JSON."""
    kind, suffix = kind_of(path), path.suffix.lower()
    if kind not in (Kind.TEXT, Kind.JSON):
        return None
    if suffix in _TENSOR_SUFFIXES:
        return TextKind.MISNAMED
    if suffix == ".ipynb":
        return TextKind.NOTEBOOK
    text = _as_text(_head(path) or b"") or ""
    if kind is Kind.JSON:
        return next((kind for kind, key in _JSON_KEYS.items() if re.search(key, text)), TextKind.OTHER_JSON)
    # The first line may be a heading.
    rows = [line[:200] for line in text.splitlines() if line.strip()][1:6]
    has_rows = suffix != ".py" and rows and all(map(_TABLE_ROW.fullmatch, rows))
    return TextKind.TABLE if has_rows or suffix in (".csv", ".tsv") else TextKind.SCRIPT


def holds_tensors(path: Path) -> bool:
    """Whether an existing file may hold tensors or lead to them. Raw elements can be any bytes, so binary data does."""
    is_text = kind_of(path) in (Kind.TEXT, Kind.JSON, Kind.WEB_PAGE, Kind.EMPTY)
    return not is_text or path.name.lower().endswith((*_TENSOR_SUFFIXES, ".index.json"))


def kind_of(path: Path) -> Kind:
    head = _head(path)
    if head is None:
        return Kind.FOLDER if path.is_dir() else Kind.TEXT
    if not head:
        return Kind.TEXT if path.suffix.lower() == ".py" else Kind.EMPTY
    for kind, start in _BINARY_STARTS.items():
        if re.match(start, head, re.DOTALL):
            return kind
    text = _as_text(head)
    if text is None:
        return Kind.ONNX if path.suffix.lower() == ".onnx" else Kind.RAW
    return next((kind for kind, start in _TEXT_STARTS.items() if re.match(start, text)), Kind.TEXT)


def _head(path: Path) -> bytes | None:
    """None for a folder, and for a pipe, which can be read once only."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return None
        with path.open("rb") as file:
            return file.read(_HEAD)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _as_text(head: bytes) -> str | None:
    """Almost any bytes decode to something, but code and JSON are mostly ASCII and have no control characters."""
    text = head.decode(json.detect_encoding(head), errors="replace")
    is_ascii_enough = len(text.encode("ascii", "ignore")) > 0.7 * len(text)
    is_utf8 = "\ufffd" not in text[:-1] and b"\0" not in head
    return text if (is_utf8 or is_ascii_enough) and not _CONTROL.search(text) else None
