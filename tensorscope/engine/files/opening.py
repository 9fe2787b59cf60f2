"""Pick the reader for a file, a folder or an index of shards, and word what goes wrong."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import Kind, TextKind, kind_of, text_kind_of
from tensorscope.core.formats import find_format
from tensorscope.core.text.files import read_json
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import listing
from tensorscope.engine.arrays import Array
from tensorscope.engine.files import checkpoint, distributed, exported, flat, watch
from tensorscope.engine.files.memory import Archive, Opening, Region, Unreadable
from tensorscope.engine.files.naming import MOST_TENSORS, Named, identifier, without_collisions

LARGEST_INDEX = 100_000_000
"""A mixture of experts may have hundreds of thousands of tensors, at about 100 bytes each."""
_LONGEST_FILE_NAME = 255
_WITH_HEADER = (Kind.SAFETENSORS, Kind.ZIP, Kind.OLD_TORCH, Kind.NPY)
# Raw elements can begin like any of these by chance.
_MAYBE_RAW = (Kind.RAW, Kind.TEXT, Kind.JSON, Kind.PICKLE, Kind.COMPRESSED)
_SUPPORTED = "; tensorscope opens torch.save, safetensors, .npy, .npz and raw files"
_ADVICE = {
    Kind.RAW: ". If it holds raw elements, such as tokens, give their type with --dtype, as in --dtype uint16",
    Kind.EMPTY: ": it has 0 bytes",
    Kind.LFS_POINTER: ", not the tensors themselves; fetch them with `git lfs pull`",
    Kind.WEB_PAGE: ", not a tensor file; its download probably failed",
    Kind.COMPRESSED: "; unpack it first",
    Kind.TAR: "; unpack it first",
    Kind.ONNX: ", which is not read. The onnx package's numpy_helper.to_array gives its weights as arrays",
}
_TEXT_ADVICE = {
    TextKind.SCRIPT: " or a pipe, not a tensor file",
    TextKind.TABLE: ", not a tensor file. Read it at the prompt, as in np.loadtxt({path!r}, delimiter=',')",
    TextKind.MISNAMED: ", so it was neither opened nor run. If it holds raw elements, give their type with --dtype",
    TextKind.NOTEBOOK: ", not a tensor file",
    TextKind.TRACE_REPORT: ", not a tensor file; `tensorscope {path}` opens it",
}
_OTHER_ARCHIVES = {
    "/.data/extern_modules": "a torch.package archive",
    "MAR-INF/MANIFEST.json": "a TorchServe archive",
    "model.weights.h5": "a Keras archive",
}
_SHARD = re.compile(r".*-\d+-of-0*(\d+)\.\w+")


def open_tensors(path: Path, raw_dtype: str | None = None) -> dict[str, Array]:
    """Every tensor and array by its dotted name. Writing to one never reaches the file."""
    opening = Opening()
    found = _read_as_dtype(path, raw_dtype, opening) if raw_dtype else _read_any(path, opening)
    if not found:
        reasons = "".join(f"; left out {listing(names)}: {why}" for why, names in opening.left_out.items())
        raise InputError(f"{path} holds no tensors or arrays of numbers that can be read{reasons}")
    watch.report(path.name or str(path), opening)
    return without_collisions(found)


def _read_as_dtype(path: Path, raw_dtype: str, opening: Opening) -> list[Named]:
    kind = kind_of(path)
    if kind is not Kind.NPY and kind in (*_WITH_HEADER, Kind.FOLDER):
        raise InputError(f"{path} is {kind.value}, not raw elements; leave out --dtype")
    return _read_file(path, opening, Kind.RAW if kind in _MAYBE_RAW else kind, find_format(raw_dtype).name)


def _read_any(path: Path, opening: Opening) -> list[Named]:
    kind = kind_of(path)
    if kind is Kind.FOLDER:
        return _read_folder(path, opening)
    if path.suffix == ".distcp" or path.name == distributed.METADATA:
        raise InputError(f"{path} is one part of a torch.distributed.checkpoint; open its folder")
    is_named_index = path.name.lower().endswith(".index.json") and kind in (Kind.JSON, Kind.TEXT)
    if is_named_index or (kind is Kind.JSON and text_kind_of(path) is TextKind.OTHER_JSON):
        return _read_index(path, opening)
    return _read_file(path, opening, kind)


def _read_file(path: Path, opening: Opening, kind: Kind, raw_dtype: str = "") -> list[Named]:
    if (text := text_kind_of(path) if kind in (Kind.TEXT, Kind.JSON) else None) in _TEXT_ADVICE:
        raise InputError(f"{path} is {text.value}{_TEXT_ADVICE[text].format(path=str(path))}")
    if kind not in (*_WITH_HEADER, Kind.PICKLE) and not (kind is Kind.RAW and raw_dtype):
        raise InputError(f"{path} is {kind.value}{_ADVICE.get(kind, _SUPPORTED)}")
    with _worded(path, kind.value), path.open("rb") as file:
        return list(_contents(file, kind, identifier(path), raw_dtype, opening))


@contextmanager
def _worded(path: Path, starts_as: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable as error:
        raise InputError(f"{path} {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        # Damage can surface anywhere in pickle, zipfile, json, NumPy or torch, and as any exception.
        cause = clip(f"{type(error).__name__}: {error}".splitlines()[0], 120)
        raise InputError(f"{path} is damaged: it starts as {starts_as}, but cannot be read ({cause})") from None


def _contents(file: BinaryIO, kind: Kind, stem: str, raw_dtype: str, opening: Opening) -> Iterable[Named]:
    if kind is Kind.PICKLE:
        opening.watch(file)
        return checkpoint.read_pickle(file, stem, opening)
    data = opening.bytes_of(file)
    match kind:
        case Kind.ZIP:
            return _unzip(Archive(Region(file, data)), stem, opening)
        case Kind.OLD_TORCH:
            return checkpoint.read_old(file, data, stem, opening)
        case Kind.SAFETENSORS:
            return flat.read_safetensors(data, opening)
        case Kind.NPY:
            return flat.read_npy(data, stem, opening, raw_dtype)
    return [(stem, flat.read_raw(data, raw_dtype))]


def _unzip(archive: Archive, stem: str, opening: Opening) -> Iterator[Named]:
    members = [name for name in archive.names if not name.startswith("__MACOSX/") and not name.endswith("/")]
    for ending, kind in _OTHER_ARCHIVES.items():
        if any(name.endswith(ending) for name in members):
            raise Unreadable(f"is {kind}, which is not read; load the model, and save its weights by themselves")
    if exported.is_exported(archive):
        yield from exported.read_exported(archive, opening)
    elif checkpoint.folder_in(archive) is not None:
        yield from checkpoint.read_zipped(archive, stem, opening)
    elif any(name.endswith(".npy") for name in members):
        for name in members:
            if name.endswith(".npy"):
                yield from flat.read_npy(archive.read(name), name.removesuffix(".npy").replace("/", "."), opening)
            else:
                opening.leave_out(name, "only the archive's .npy files are read")
    elif members:
        raise Unreadable("is a zip archive, but not from torch or numpy.savez; unpack it first")


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_FILE_NAME and name.isprintable()


def _read_index(path: Path, opening: Opening) -> list[Named]:
    index = read_json(path, LARGEST_INDEX)
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not (places and isinstance(places, dict) and all(map(_is_file_name, places.values()))):
        raise InputError(f"{path} is JSON, but no index of shards: it has no weight_map of file names")
    if len(places) > MOST_TENSORS:
        raise InputError(f"{path} names over {MOST_TENSORS:,} tensors, which is the limit")
    shards = {}
    for name in dict.fromkeys(places.values()):
        try:
            shards[name] = dict(_read_file(path.parent / name, opening, kind_of(path.parent / name)))
        except InputError as error:
            raise InputError(f"{path} lists a shard that does not open: {error}") from None
    left_out = {name for names in opening.left_out.values() for name in names}
    for tensor, name in places.items():
        if tensor not in shards[name] and clip(tensor) not in left_out:
            raise InputError(f"{path} places {clip(tensor)} in {name}, which does not hold it")
    return [pair for shard in shards.values() for pair in shard.items()]


def _read_folder(path: Path, opening: Opening) -> list[Named]:
    """A distributed checkpoint, or a model as it is downloaded."""
    with _worded(path, "a torch.distributed.checkpoint"):
        files = sorted(child for child in path.iterdir() if child.is_file() and not child.name.startswith("."))
        if any(file.suffix == ".distcp" for file in files):
            if not (path / distributed.METADATA).is_file():
                raise Unreadable(f"is a torch.distributed.checkpoint without its hidden {distributed.METADATA} file")
            return list(distributed.read_distributed(path, opening))
    tensor_files = [file for file in files if kind_of(file) in (*_WITH_HEADER, Kind.LFS_POINTER)]
    found = _read_model(path, files, tensor_files, opening)
    opened = {stamp.name for stamp in opening.files}
    for file in tensor_files:
        if file.name not in opened:
            opening.leave_out(file.name, "a folder opens one model, so name any other file to open it")
    return found


def _read_model(path: Path, files: list[Path], tensor_files: list[Path], opening: Opening) -> list[Named]:
    """The folder's index, or its safetensors, or the only tensor file there is."""
    for ending in (".safetensors.index.json", ".safetensors", ".index.json"):
        if chosen := [file for file in files if file.name.lower().endswith(ending)]:
            break
    else:
        chosen = tensor_files
    if not chosen:
        raise InputError(f"{path} is a folder with no tensor file in it")
    shards = [_SHARD.fullmatch(file.name) for file in chosen]
    if shards[0] and all(shards):
        if len(chosen) != int(shards[0][1]):
            raise InputError(f"{path} holds {len(chosen)} of {shards[0][1]} shards")
    elif len(chosen) > 1:
        raise InputError(f"{path} holds {listing([file.name for file in chosen])}; name the one to open")
    return [pair for file in chosen for pair in _read_any(file, opening)]
