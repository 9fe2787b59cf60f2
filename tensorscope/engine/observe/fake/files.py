"""Keep a fake run from damaging checkpoints, and let it load one without reading the weights.

Logs and other text are still written. Native code that writes a file by itself is not stopped, safetensors apart.
"""

import builtins
import importlib
import importlib.util
import io
import os
import re
import shutil
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import holds_tensors
from tensorscope.engine.observe.fake import tensors
from tensorscope.engine.observe.fake.run import FakeRun

_CHECKPOINT_NAME = re.compile(r"\.(pt|pth|ckpt|safetensors|distcp|bin|npy|npz|pkl|pickle)(\.tar|\.gz)?$", re.IGNORECASE)
_Function = Callable[..., Any]


def protect_checkpoints(run: FakeRun) -> None:
    guard = _Guard(run)
    run.wrap(torch, "load", partial(_load, run))
    run.wrap(torch, "save", lambda original, obj, f, *args, **kwargs: guard.skip("saving", f))
    scripted = torch.jit.RecursiveScriptModule  # type: ignore[attr-defined]
    run.wrap(scripted, "save", lambda original, module, f, **kwargs: guard.skip("saving", f))
    if importlib.util.find_spec("safetensors"):
        for name in ("safetensors.torch", "safetensors.numpy"):
            module = importlib.import_module(name)
            run.wrap(module, "save_file", lambda original, _, filename, *args, **kwargs: guard.skip("saving", filename))
    for module in (builtins, io):
        run.wrap(module, "open", guard.open)
    for name in ("remove", "unlink"):
        run.wrap(os, name, guard.remove)
    for name in ("rename", "replace"):
        run.wrap(os, name, guard.rename)
    run.wrap(shutil, "rmtree", guard.remove)


class _Guard:
    def __init__(self, run: FakeRun) -> None:
        self._run = run
        self._started = time.time()
        self._unsaved: set[str] = set()

    def skip(self, doing: str, target: Any) -> None:
        name = os.fsdecode(target) if isinstance(target, str | bytes | os.PathLike) else getattr(target, "name", None)
        # A file that `open` has sent to the null device is noted there.
        if name != os.devnull:
            self._unsaved.add(os.path.realpath(str(name)))
            self._run.note_skipped(f"{doing} {name or 'to a buffer'}")

    def open(self, original: _Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not set("wxa+").isdisjoint(mode) and self._is_protected(file):
            if "r" in mode:
                self.skip("changing", file)
                return original(file, mode.replace("+", ""), *args, **kwargs)
            self.skip("writing", file)
            return original(os.devnull, mode.replace("x", "w"), *args, **kwargs)
        return original(file, mode, *args, **kwargs)

    def remove(self, original: _Function, path: Any, *args: Any, **kwargs: Any) -> None:
        # `rmtree` gives names within a folder that has been judged as a whole.
        if kwargs.get("dir_fd") is None and self._is_protected(path):
            self.skip("deleting", path)
        else:
            original(path, *args, **kwargs)

    def rename(self, original: _Function, src: Any, dst: Any, **kwargs: Any) -> None:
        if self._is_protected(src) or self._is_protected(dst):
            self.skip("moving", src)
        else:
            original(src, dst, **kwargs)

    def _is_protected(self, file: Any) -> bool:
        """A checkpoint from before the run, a folder that holds one, or a name that would pass for a new one."""
        if not isinstance(file, str | bytes | os.PathLike):
            return False
        path = Path(os.path.realpath(os.fsdecode(file)))
        if path.is_dir():
            return any(self._is_protected(inner) for inner in path.rglob("*") if not inner.is_dir())
        if str(path) in self._unsaved or (self._run.has_skipped_work and _CHECKPOINT_NAME.search(path.name)):
            return True
        if not path.is_file() or path.stat().st_ctime > self._started:
            return False
        try:
            # A model's configuration and tokenizer belong to its checkpoint.
            return holds_tensors(path) or (path.suffix == ".json" and any(path.parent.glob("*.safetensors")))
        except InputError:
            return True  # It cannot be read, so it may be anything.


def _load(run: FakeRun, original: _Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The file is mapped, and its pages are read only for the small tensors whose values are used."""

    def place(storage: torch.UntypedStorage, saved_on: str) -> Any:
        wanted = map_location.get(saved_on, saved_on) if isinstance(map_location, dict) else map_location or saved_on
        is_for_gpu = run.device_for(wanted) in (tensors.GPU, str(tensors.GPU))
        return tensors.relabelled_storage(storage, tensors.GPU) if is_for_gpu else storage

    if isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f):
        kwargs["mmap"] = True
    return original(f, "meta" if str(map_location) == "meta" else place, *args, **kwargs)
