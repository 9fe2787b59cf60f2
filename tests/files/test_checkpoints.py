import argparse
import collections
import datetime
import enum
import functools
import itertools
import os
import pickle
import random
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from tensorscope.core.errors import InputError
from tensorscope.engine.files import naming, open_tensors

both_formats = pytest.mark.parametrize("zipped", [True, False])
Pair = collections.namedtuple("Pair", "left right")


class Phase(enum.Enum):
    TRAIN = 1


@dataclass(slots=True)
class Batch:
    tokens: torch.Tensor

    def __setstate__(self, state):
        raise AssertionError("pickled code ran")


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def leave_marker(path):
    Path(path).mkdir()


@pytest.fixture
def reopen(tmp_path):
    def save_and_open(value, zipped=True, name="run.pt", **options):
        torch.save(value, tmp_path / name, _use_new_zipfile_serialization=zipped, **options)
        return open_tensors(tmp_path / name)

    return save_and_open


@both_formats
@pytest.mark.parametrize("protocol", [2, 5])
def test_strides_offsets_and_ties_are_kept(reopen, zipped, protocol):
    weight = torch.arange(24.0).view(4, 6)
    saved = {"embed": weight, "head": weight.t(), "part": weight[1:, ::2], "wide": weight[0].expand(3, 6)}
    opened = reopen({"model": saved, "layers": [{"w": weight}]}, zipped, pickle_protocol=protocol)
    assert list(opened) == [*(f"model.{name}" for name in saved), "layers.0.w"]
    for name, want in saved.items():
        got = opened[f"model.{name}"]
        assert torch.equal(got, want)
        assert (got.stride(), got.storage_offset()) == (want.stride(), want.storage_offset())
        assert got.untyped_storage() is opened["layers.0.w"].untyped_storage()
        assert got.untyped_storage().nbytes() == 96


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint16",
        "float16",
        "bfloat16",
        "float64",
        "complex64",
        "float8_e4m3fn",
    ],
)
@both_formats
def test_every_dtype(reopen, zipped, name):
    want = torch.arange(6).to(getattr(torch, name))
    opened = reopen({"full": want, "empty": torch.empty(0, 3, dtype=want.dtype), "one": want[2]}, zipped)
    assert (opened["full"].dtype, opened["full"].tolist()) == (want.dtype, want.tolist())
    assert (opened["empty"].shape, opened["one"].item()) == ((0, 3), want[2].item())


def test_unusual_tensors(reopen):
    dense = torch.eye(3)
    tagged = torch.ones(2)
    tagged.note = "kept"
    saved = {
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "negative": torch.tensor([1 + 2j]).conj().imag,
        "parameter": torch.nn.Parameter(dense),
        "tagged": tagged,
        "coo": dense.to_sparse(),
        "meta": torch.empty(2, 3, device="meta").t(),
    }
    opened = reopen(saved)
    assert opened.pop("meta").stride() == (1, 3)
    assert opened["coo"].is_sparse
    for name, got in opened.items():
        assert got.to_dense().tolist() == saved[name].to_dense().tolist()
    assert len(opened) == 5


@both_formats
def test_a_checkpoint_from_a_gpu_opens_on_the_cpu(reopen, zipped, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    assert reopen({"w": torch.ones(2)}, zipped)["w"].tolist() == [1, 1]


@both_formats
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_everyday_extras_do_not_block(reopen, zipped, protocol):
    saved = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), dtype=torch.bfloat16, device=torch.device("cpu")),
        "best": np.float64(0.5),
        "when": datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC),
        "other": [Phase.TRAIN, {1, 2}, b"x", range(3), functools.partial(max, 1), os.path.join, torch.Size([2])],
        "counts": collections.defaultdict(list, seen=collections.Counter("ab")),
        "random": (random.Random(0), np.random.default_rng(0), np.array(["a", None])),
        "history": np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
        "batch": Batch(torch.arange(2)),
        "pair": Pair(torch.ones(1), 2),
    }
    opened = reopen(saved, zipped, pickle_protocol=protocol)
    assert [name for name in opened if not name.startswith("random")] == ["history", "batch.tokens", "pair.0"]
    assert (opened["history"].tolist(), opened["history"].strides) == ([[0, 1, 2], [3, 4, 5]], (2, 4))


@both_formats
def test_a_whole_module_has_the_names_of_its_state_dict(reopen, zipped):
    shared = torch.nn.Linear(2, 2)
    model = torch.nn.Sequential(collections.OrderedDict(a=shared, norm=torch.nn.BatchNorm1d(2), b=shared))
    opened = reopen(model, zipped)
    assert list(opened) == list(model.state_dict())
    assert opened["a.weight"] is opened["b.weight"]
    assert torch.equal(opened["a.weight"], shared.weight)


@both_formats
@pytest.mark.parametrize(("function", "named"), [(Path.mkdir, "Path.mkdir"), (os.mkdir, "mkdir")])
def test_a_call_to_the_system_is_refused_by_name(reopen, tmp_path, zipped, function, named):
    with pytest.raises(InputError, match=rf"run\.pt is refused.*{named}"):
        reopen({"w": torch.ones(1), "extra": Calls(function, tmp_path / "ran")}, zipped)
    assert not (tmp_path / "ran").exists()


@both_formats
def test_no_other_call_runs_either(reopen, tmp_path, zipped):
    assert list(reopen({"w": torch.ones(1), "extra": Calls(leave_marker, str(tmp_path / "ran"))}, zipped)) == ["w"]
    assert not (tmp_path / "ran").exists()


def test_a_plain_pickle(tmp_path):
    (tmp_path / "data.pkl").write_bytes(pickle.dumps({"x": torch.arange(6).view(2, 3).t(), "y": np.ones(2)}))
    opened = open_tensors(tmp_path / "data.pkl")
    assert (opened["x"].tolist(), opened["y"].tolist()) == ([[0, 3], [1, 4], [2, 5]], [1, 1])


def test_a_checkpoint_that_was_zipped_again(reopen, tmp_path):
    reopen({"w": torch.arange(4)})
    with (
        zipfile.ZipFile(tmp_path / "run.pt") as old,
        zipfile.ZipFile(tmp_path / "new", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert open_tensors(tmp_path / "new")["w"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("file", "name"), [("my run-2.pt", "my_run_2"), ("7b.pt", "t_7b"), ("class.pt", "class_"), ("é.pt", "é")]
)
def test_a_lone_tensor_is_named_after_the_file(reopen, file, name):
    assert list(reopen(torch.ones(1), name=file)) == [name]
    assert list(reopen([torch.ones(1)], name=file)) == [f"{name}.0"]


def test_names_never_collide(reopen):
    one, two, three = torch.tensor([1, 2, 3])
    opened = reopen({"a.b": one, "a": {"b": two, "b_2": three}})
    assert {name: int(value) for name, value in opened.items()} == {"a.b": 1, "a.b_3": 2, "a.b_2": 3}


def test_cycles_and_repeats_end(reopen, monkeypatch):
    loop = {"w": torch.ones(1)}
    loop["self"] = loop
    hollow, full = [], [torch.ones(1)]
    for _ in range(60):
        hollow, full = [hollow, hollow], [full, full]
    assert list(reopen({"loop": loop, "hollow": hollow})) == ["loop.w"]
    monkeypatch.setattr(naming, "MOST_TENSORS", 100)
    with pytest.raises(InputError, match="over 100 tensors"):
        reopen(full)


def test_a_tensor_whose_storage_was_freed_is_refused(reopen):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(InputError, match="beyond its storage"):
        reopen({"w": freed})


def test_a_checkpoint_from_a_big_endian_machine(reopen, tmp_path):
    reopen({"w": torch.from_numpy(np.array([1, 2], "i4").byteswap())})
    with zipfile.ZipFile(tmp_path / "run.pt") as old, zipfile.ZipFile(tmp_path / "big.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, b"big" if name.endswith("byteorder") else old.read(name))
    assert open_tensors(tmp_path / "big.pt")["w"].tolist() == [1, 2]


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_permuted_array_in_a_protocol_5_pickle(tmp_path, axes):
    array = np.arange(24).reshape(2, 3, 4).transpose(axes)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": array}, 5))
    assert open_tensors(tmp_path / "a.pkl")["a"].tolist() == array.tolist()


@pytest.mark.parametrize("protocol", [2, 5])
def test_every_array_is_opened_or_named(reopen, caplog, protocol):
    boxed = np.empty(1, object)
    boxed[0] = np.ones(2)
    saved = {"set": {torch.ones(1)}, "keyed": {torch.ones(1): 1}, "boxed": boxed}
    saved |= {"words": np.array(["a"]), "masked": np.ma.ones(2), "records": np.zeros(1, "i4,f4")}
    assert {name.partition(".")[0] for name in reopen(saved, pickle_protocol=protocol)} == {"set", "keyed", "boxed"}
    assert "words and records" in caplog.text and "masked" in caplog.text
