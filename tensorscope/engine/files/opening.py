"""Pick the reader for a file, a folder or an index of shards, and word what goes wrong."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import Kind, kind_of
from tensorscope.core.formats import find_format
from tensorscope.core.text.files import read_json
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import listing
from tensorscope.engine.arrays import Array
from tensorscope.engine.files import checkpoint, flat
from tensorscope.engine.files.memory import Archive, Unreadable, map_privately
from tensorscope.engine.files.naming import identifier, without_collisions

_WITH_HEADER = (Kind.SAFETENSORS, Kind.ZIP, Kind.OLD_TORCH, Kind.NPY)
# Raw elements can begin like any of these by chance.
_MAYBE_RAW = (Kind.RAW, Kind.TEXT, Kind.JSON, Kind.PICKLE, Kind.COMPRESSED)
_SUPPORTED = "tensorscope opens torch.save, safetensors, .npy, .npz and raw files"
_ADVICE = {
    Kind.RAW: ". If it holds raw elements, such as tokens, give their type with --dtype, as in --dtype uint16",
    Kind.TEXT: " or a pipe, not a tensor file",
    Kind.EMPTY: ": it has 0 bytes",
    Kind.LFS_POINTER: ", not the tensors themselves; fetch them with `git lfs pull`",
    Kind.WEB_PAGE: ", not a tensor file; its download probably failed",
    Kind.COMPRESSED: "; unpack it first",
    Kind.TAR: "; unpack it first",
}
_SHARD = re.compile(r".*-\d+-of-0*(\d+)\.\w+")


def open_tensors(path: Path, raw_dtype: str | None = None) -> dict[str, Array]:
    """Every tensor and array by its dotted name, mapped copy-on-write wherever the format allows."""
    kind = kind_of(path)
    if raw_dtype:
        if kind in (*_WITH_HEADER, Kind.FOLDER):
            raise InputError(f"{path} is {kind.value}, not raw elements; leave out --dtype")
        found = _read(path, Kind.RAW if kind in _MAYBE_RAW else kind, find_format(raw_dtype).name)
    elif kind is Kind.FOLDER:
        found = _read_folder(path)
    elif kind is Kind.JSON:
        found = _read_index(path)
    else:
        found = _read(path, kind)
    if not found:
        raise InputError(f"{path} holds no tensors or arrays of numbers")
    return without_collisions(found)


def _read(path: Path, kind: Kind, raw_dtype: str = "") -> list[tuple[str, Array]]:
    if kind not in (*_WITH_HEADER, Kind.PICKLE) and not (kind is Kind.RAW and raw_dtype):
        raise InputError(f"{path} is {kind.value}{_ADVICE.get(kind, f'; {_SUPPORTED}')}")
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return list(_contents(file, kind, identifier(path), raw_dtype))
    except Unreadable as error:
        raise InputError(f"{path} {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        # Damage can surface anywhere in pickle, zipfile, json, NumPy or torch, and as any exception.
        cause = clip(f"{type(error).__name__}: {error}".splitlines()[0], 120)
        raise InputError(f"{path} is damaged: it starts as {kind.value}, but cannot be read ({cause})") from None


def _contents(file: BinaryIO, kind: Kind, stem: str, raw_dtype: str) -> Iterable[tuple[str, Array]]:
    match kind:
        case Kind.ZIP:
            return _unzip(Archive(file), stem)
        case Kind.OLD_TORCH:
            return checkpoint.read_old(file, map_privately(file), stem)
        case Kind.PICKLE:
            return checkpoint.read_pickle(file, stem)
        case Kind.SAFETENSORS:
            return flat.read_safetensors(map_privately(file))
        case Kind.NPY:
            return flat.read_npy(map_privately(file), stem)
    return [(stem, flat.read_raw(map_privately(file), raw_dtype))]


def _unzip(archive: Archive, stem: str) -> Iterator[tuple[str, Array]]:
    if pickles := [name for name in archive.names if name.endswith("/data.pkl")]:
        yield from checkpoint.read_zipped(archive, min(pickles, key=len).removesuffix("/data.pkl"), stem)
    elif arrays := [name for name in archive.names if name.endswith(".npy") and not name.startswith("__MACOSX/")]:
        for name in arrays:
            yield from flat.read_npy(archive.read(name), name.removesuffix(".npy").replace("/", "."))
    elif archive.names:
        raise Unreadable("is a zip archive, but not from torch.save or numpy.savez; unpack it first")


def _read_index(path: Path) -> list[tuple[str, Array]]:
    places = read_json(path).get("weight_map")
    if not isinstance(places, dict) or not all(
        isinstance(name, str) and name.isprintable() for name in places.values()
    ):
        raise InputError(f"{path} is JSON, but no index of shards: it has no weight_map of file names")
    shards = {}
    for name in dict.fromkeys(places.values()):
        try:
            shards[name] = dict(_read(path.parent / name, kind_of(path.parent / name)))
        except InputError as error:
            raise InputError(f"{path} lists a shard that does not open: {error}") from None
    for tensor, name in places.items():
        if tensor not in shards[name]:
            raise InputError(f"{path} places {clip(tensor)} in {name}, which does not hold it")
    return [pair for shard in shards.values() for pair in shard.items()]


def _read_folder(path: Path) -> list[tuple[str, Array]]:
    """A model as it is downloaded: its index, or its safetensors, or the only tensor file there is."""
    try:
        files = sorted(child for child in path.iterdir() if child.is_file() and not child.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    for ending in (".safetensors.index.json", ".safetensors", ".index.json"):
        if chosen := [file for file in files if file.name.lower().endswith(ending)]:
            break
    else:
        chosen = [file for file in files if kind_of(file) in (*_WITH_HEADER, Kind.LFS_POINTER)]
    if not chosen:
        raise InputError(f"{path} is a folder with no tensor file in it")
    shards = [_SHARD.fullmatch(file.name) for file in chosen]
    if shards[0] and all(shards):
        if len(chosen) != int(shards[0][1]):
            raise InputError(f"{path} holds {len(chosen)} of {shards[0][1]} shards")
        return [pair for file in chosen for pair in _read(file, kind_of(file))]
    if len(chosen) > 1:
        raise InputError(f"{path} holds {listing([file.name for file in chosen])}; name the one to open")
    return list(open_tensors(chosen[0]).items())
