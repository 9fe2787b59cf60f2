import json
import random

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import is_script
from tensorscope.engine.files import open_tensors

WEIGHT = torch.arange(12.0).view(3, 4)
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
WRITERS = {
    "zipped": lambda file: torch.save({"w": WEIGHT}, file),
    "old": lambda file: torch.save({"w": WEIGHT}, file, _use_new_zipfile_serialization=False),
    "safetensors": lambda file: save_file({"w": WEIGHT}, file.name),
    "npy": lambda file: np.save(file, WEIGHT.numpy()),
    "npz": lambda file: np.savez(file, w=WEIGHT.numpy()),
    "compressed": lambda file: np.savez_compressed(file, w=WEIGHT.numpy()),
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    """WEIGHT in each format, under a name that says nothing true."""
    with (tmp_path / "w.py").open("wb") as file:
        WRITERS[request.param](file)
    return tmp_path / "w.py"


def test_content_tells_the_format_and_writes_never_reach_the_disk(saved):
    before = saved.read_bytes()
    assert not is_script(saved)
    weight = open_tensors(saved)["w"]
    assert weight.tolist() == WEIGHT.tolist()
    weight += 1
    assert weight.tolist() == (WEIGHT + 1).tolist()
    del weight
    assert saved.read_bytes() == before


def test_every_truncation_is_named(saved):
    whole = saved.read_bytes()
    for length in range(16, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"w\.py is truncated"):
            open_tensors(saved)


def test_damage_gives_tensors_that_can_be_read_or_a_message(saved):
    whole, chance, refused = saved.read_bytes(), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
        saved.write_bytes(damaged)
        try:
            for tensor in open_tensors(saved).values():
                tensor.tolist()
        except InputError as error:
            assert "w.py" in str(error)
            refused += 1
    assert refused > 20


def test_a_format_with_a_header_is_not_read_as_raw(saved):
    with pytest.raises(InputError, match="leave out --dtype"):
        open_tensors(saved, "uint8")


@pytest.mark.parametrize("name", ["bool", "uint16", "int64", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"])
def test_safetensors_dtypes(tmp_path, name):
    want = {"a.b": WEIGHT, "one": WEIGHT[1, 1], "none": WEIGHT[:0]}
    want = {key: value.clone().to(getattr(torch, name)) for key, value in want.items()}
    save_file(want, tmp_path / "m", metadata={"format": "pt"})
    got = open_tensors(tmp_path / "m")
    assert {k: (v.dtype, v.shape, v.tolist()) for k, v in got.items()} == {
        k: (v.dtype, v.shape, v.tolist()) for k, v in want.items()
    }


def test_a_file_larger_than_memory_opens_without_being_read(tmp_path):
    nbytes = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
    header = json.dumps({"w": {"dtype": "U8", "shape": [nbytes], "data_offsets": [0, nbytes]}}).encode()
    with (tmp_path / "huge").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + nbytes)
    before = psutil.Process().memory_info().rss
    weight = open_tensors(tmp_path / "huge")["w"]
    (tmp_path / "huge").unlink()
    weight[-1] = 7
    assert weight[-2:].tolist() == [0, 7]
    assert psutil.Process().memory_info().rss - before < 50e6


@pytest.fixture
def model(tmp_path):
    places = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for name, shard in places.items():
        save_file({name: WEIGHT}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}), "utf-16")
    (tmp_path / "config.json").write_text('{"n_layer": 2}')
    torch.save({"lr": 0.1}, tmp_path / "training_args.bin")
    return tmp_path


def test_shards_open_from_the_index_or_the_folder(model):
    index = model / "model.safetensors.index.json"
    assert not is_script(index) and not is_script(model)
    assert list(open_tensors(index)) == list(open_tensors(model)) == ["a", "b"]
    index.unlink()
    assert list(open_tensors(model)) == ["a", "b"]


def test_a_bad_shard_is_named(model):
    second = model / "model-00002-of-00002.safetensors"
    for write, cause in (
        (lambda: save_file({"c": WEIGHT}, second), "places b in model-00002"),
        (lambda: second.write_text(LFS), "00002.safetensors is a Git LFS pointer"),
        (second.unlink, "cannot read .*00002.safetensors"),
        ((model / "model.safetensors.index.json").unlink, "1 of 2 shards"),
    ):
        write()
        with pytest.raises(InputError, match=cause):
            open_tensors(model)


def test_a_folder_of_unrelated_files_asks_which(tmp_path):
    with pytest.raises(InputError, match="no tensor file"):
        open_tensors(tmp_path)
    np.save(tmp_path / "a.npy", np.ones(1))
    assert list(open_tensors(tmp_path)) == ["a"]
    np.save(tmp_path / "b.npy", np.ones(1))
    with pytest.raises(InputError, match=r"a\.npy and b\.npy; name the one"):
        open_tensors(tmp_path)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_big_endian_fortran_order_keeps_strides_and_values(tmp_path, version):
    with (tmp_path / "f.npy").open("wb") as file:
        np.lib.format.write_array(file, WEIGHT.numpy().astype(">f4", order="F"), version)
    array = open_tensors(tmp_path / "f.npy")["f"]
    assert (array.strides, array.dtype.str, array.tolist()) == ((4, 12), ">f4", WEIGHT.tolist())


def test_npz_gives_the_numbers_in_it(tmp_path):
    table = np.array([(1, 0.5, "a")], dtype=[("id", "i4"), ("score", "f4"), ("tag", "U1")])
    np.savez(tmp_path / "d.npz", labels=np.array(["cat"]), table=table, one=np.int8(3), none=np.ones((0, 2)))
    opened = {name: array.tolist() for name, array in open_tensors(tmp_path / "d.npz").items()}
    assert opened == {"table.id": [1], "table.score": [0.5], "one": 3, "none": []}


def test_an_object_array_is_refused(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.ones(1), meta={"a": 1})
    with pytest.raises(InputError, match=r"d\.npz holds an object array \(meta\)"):
        open_tensors(tmp_path / "d.npz")


@pytest.mark.parametrize("tokens", [range(300, 306), [640, 125, 9], [72, 101, 108], [0, 0, 0], [50256, 464, 3290]])
def test_raw_tokens(tmp_path, tokens):
    np.array(tokens, "uint16").tofile(tmp_path / "tokens.bin")
    assert open_tensors(tmp_path / "tokens.bin", "torch.UINT16")["tokens"].tolist() == list(tokens)
    with pytest.raises(InputError, match="no whole number of 8-byte int64"):
        open_tensors(tmp_path / "tokens.bin", "int64")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS.encode(), "Git LFS pointer"),
        (np.arange(300, 306, dtype="uint16").tobytes(), "--dtype"),
        (np.random.default_rng(0).normal(size=64).tobytes(), "--dtype"),
        (b"", "empty"),
        (b"<!DOCTYPE html><title>401</title>", "web page"),
        (b'{"n_layer": 2}', "no weight_map"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1f\x8b\x08\0", "unpack"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, cause):
    (tmp_path / "model.pt").write_bytes(content)
    assert not is_script(tmp_path / "model.pt")
    with pytest.raises(InputError, match=rf"model\.pt .*{cause}"):
        open_tensors(tmp_path / "model.pt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("lines", [1, 1000])
def test_a_script_in_any_encoding(tmp_path, encoding, lines):
    (tmp_path / "script.pt").write_bytes(("x = torch.ones(2)  # café\r\n" * lines).encode(encoding))
    assert is_script(tmp_path / "script.pt")


def test_a_missing_file(tmp_path):
    for read in (is_script, open_tensors):
        with pytest.raises(InputError, match=r"cannot read .*gone\.pt"):
            read(tmp_path / "gone.pt")
