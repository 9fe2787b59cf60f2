"""The archives that torch.export.save writes: raw storages, and JSON that says which tensors lie over them."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from tensorscope.core.layout.strides import Layout
from tensorscope.engine.files import checkpoint
from tensorscope.engine.files.memory import Archive, Opening, Unreadable, strided_over, tensor_over
from tensorscope.engine.files.naming import Named

# The numbers of ScalarType in the export schema.
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 29: "float8_e4m3fn",
    30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip
_CONFIGS = ("_weights_config.json", "_constants_config.json")


def is_exported(archive: Archive) -> bool:
    return any(name.endswith(("/archive_format", "serialized_exported_program.json")) for name in archive.names)


def read_exported(archive: Archive, opening: Opening) -> Iterator[Named]:
    """The parameters, buffers and constants. With several programs, each one's name goes in front."""
    configs = [name for name in archive.names if name.endswith(_CONFIGS)]
    if not configs:
        compiled = any("/aotinductor/" in name for name in archive.names)
        kind = "a compiled AOTInductor package" if compiled else "a torch.export archive in an older layout"
        raise Unreadable(f"is {kind}, which is not read; load it with torch, and save its state_dict()")
    programs = {name: name.rpartition("/")[2].rsplit("_", 2)[0] for name in configs}

    @cache
    def storage(member: str) -> torch.UntypedStorage:
        return tensor_over(archive.read(member), torch.uint8).untyped_storage()

    for config, program in programs.items():
        prefix = f"{program}." if len(set(programs.values())) > 1 else ""
        for key, entry in json.loads(bytes(archive.read(config)))["config"].items():
            name, member, meta = prefix + key, f"{config.rpartition('/')[0]}/{entry['path_name']}", entry["tensor_meta"]
            if not meta:
                opening.leave_out(name, "it is an object, not a tensor")
            elif entry["use_pickle"]:
                for inner, tensor in checkpoint.read_zipped(Archive(archive.region(member)), "", opening):
                    yield ".".join(filter(None, (name, inner))), tensor
            elif (dtype := getattr(torch, _DTYPES.get(meta["dtype"], ""), None)) is None:
                opening.leave_out(name, f"its dtype, number {meta['dtype']} in the archive, is unknown")
            elif (layout := _layout(meta)).numel and not storage(member).nbytes():
                opening.leave_out(name, "it was saved without values")
            else:
                yield name, strided_over(storage(member), dtype, layout)
    if any("/sample_inputs/" in name for name in archive.names):
        opening.other_values.append("the sample inputs")


def _layout(meta: dict[str, Any]) -> Layout:
    shape, stride = (tuple(number["as_int"] for number in meta[key]) for key in ("sizes", "strides"))
    return Layout(shape, stride, meta["storage_offset"]["as_int"])
