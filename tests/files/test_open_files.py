"""Writing to a file while its tensors are open."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorscope import load
from tensorscope.engine.files import mapping

COUNT = 50_000


def _patch_one_byte(path, w):
    with Path(path).open("r+b") as file:
        file.seek(COUNT)
        file.write(b"\x7f")


SAVERS = {
    "torch.save": lambda path, w: torch.save({"w": w}, path),
    "torch.save, old format": lambda path, w: torch.save({"w": w}, path, _use_new_zipfile_serialization=False),
    "np.savez": lambda path, w: np.savez(Path(path).open("wb"), w=np.asarray(w)),  # noqa: SIM115
    "np.save": lambda path, w: np.save(path, np.asarray(w)),
    "save_file": lambda path, w: save_file({"w": torch.as_tensor(w)}, path),
}
OTHER_WRITES = {
    "truncate": lambda path, w: os.truncate(path, 10),
    "r+b": _patch_one_byte,
    "copyfile": lambda path, w: shutil.copyfile(__file__, path),
    "os.open": lambda path, w: os.close(os.open(path, os.O_WRONLY | os.O_TRUNC)),
    "jit.save": lambda path, w: torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), path),
}


@pytest.fixture(params=["read", "mapped"])
def either_way(request, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(mapping, "MOST_READ", 0)


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr(mapping, "MOST_READ", 0)


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("name", ["w.npy", "é/link.npy"])
def test_saving_over_the_open_file_leaves_it_whole(tmp_path, either_way, saver, name):
    path, save = tmp_path / "w.npy", SAVERS[saver]
    save(str(path), torch.ones(COUNT))
    path.chmod(0o640)
    (tmp_path / "é").mkdir()
    (tmp_path / "é/link.npy").symlink_to(path)
    w = load(path)["w"]
    w[0] = 5
    save(str(tmp_path / name), w)
    (saved,) = load(tmp_path / name).values()
    assert w.tolist() == saved.tolist() == [5] + [1] * (COUNT - 1)
    assert sorted(found.name for found in tmp_path.iterdir()) == ["w.npy", "é"]
    assert saver == "save_file" or path.stat().st_mode & 0o777 == 0o640


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("write", OTHER_WRITES)
def test_any_other_write_does_what_it_would_and_spares_the_open_tensors(tmp_path, mapped, write):
    if write == "jit.save" and not hasattr(torch.jit, "save"):
        pytest.skip("this torch cannot write TorchScript")
    path, twin = tmp_path / "w.npy", tmp_path / "twin" / "w.npy"
    twin.parent.mkdir()
    for each in (path, twin):
        np.save(each, np.ones(COUNT))
    w = load(path)["w"]
    for each in (path, twin):
        OTHER_WRITES[write](str(each), w)
    assert w.sum() == COUNT
    assert path.read_bytes() == twin.read_bytes() or write == "jit.save"


def test_a_write_that_fails_early_leaves_the_old_file(tmp_path, mapped):
    path = tmp_path / "w.safetensors"
    save_file({"w": torch.ones(COUNT)}, path)
    opened, before = load(path), path.read_bytes()
    with pytest.raises(TypeError):
        save_file(opened, path, metadata={"epoch": 3})
    with pytest.raises(FileExistsError):
        path.open("x")
    assert path.read_bytes() == before


def test_a_write_is_refused_when_no_new_file_can_be_made(tmp_path, mapped, monkeypatch):
    def refuse(**options):
        raise PermissionError(13, "Permission denied")

    path = tmp_path / "w.pt"
    torch.save({"w": torch.ones(COUNT)}, path)
    opened, before = load(path), path.read_bytes()
    monkeypatch.setattr(mapping.tempfile, "mkstemp", refuse)
    with pytest.raises(PermissionError, match="left as it is"):
        torch.save(opened, path)
    assert path.read_bytes() == before


def test_a_modest_file_is_safe_from_other_programs(tmp_path):
    np.save(tmp_path / "w.npy", np.ones(COUNT))
    w = load(tmp_path / "w.npy")["w"]
    assert os.system(f": > {tmp_path}/w.npy") == 0
    assert w.sum() == COUNT
