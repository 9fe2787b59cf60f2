import json
import os
import pickle
import random

import ml_dtypes
import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import TextKind, text_kind_of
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


def is_script(path):
    return text_kind_of(path) is TextKind.SCRIPT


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


def test_a_damaged_index_gives_tensors_or_a_short_message(model):
    index, chance, refusals = model / "model.safetensors.index.json", random.Random(0), set()
    whole = index.read_text("utf-16")
    pieces = [*'"[]{},:/ \0é', "\\ud800", "\\u0000", "null", "1e999", "9" * 5000, "[" * 3000, ""]
    places = [chance.randrange(len(whole)) for _ in range(200)]
    for text in [
        "[]",
        "{}",
        '{"weight_map": {}}',
        *(whole[:at] + chance.choice(pieces) + whole[at + 1 :] for at in places),
    ]:
        index.write_text(text)
        try:
            assert list(open_tensors(model)) == ["a", "b"]
        except InputError as error:
            refusals.add(str(error).replace(str(model), ""))
    assert all(index.name in message and len(message) < 500 for message in refusals)
    assert sum("no index of shards" in message for message in refusals) == 1


def test_an_index_may_be_as_large_as_that_of_a_mixture_of_experts(model):
    index = model / "model.safetensors.index.json"
    index.write_text(index.read_text("utf-16") + " " * 20_000_000)
    assert list(open_tensors(model)) == ["a", "b"]
    os.truncate(index, 100_000_001)
    with pytest.raises(InputError, match="over 100 MB"):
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


def test_an_object_array_is_left_out_by_name(tmp_path, caplog):
    np.savez(tmp_path / "d.npz", x=np.ones(1), meta={"a": 1})
    assert list(open_tensors(tmp_path / "d.npz")) == ["x"]
    assert "left out meta: an object array" in caplog.text
    np.save(tmp_path / "d.npy", {"a": 1})
    with pytest.raises(InputError, match=r"d\.npy holds no tensors.*an object array"):
        open_tensors(tmp_path / "d.npy")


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
    (tmp_path / "script.txt").write_bytes(("x = torch.ones(2)  # café\r\n" * lines).encode(encoding))
    assert is_script(tmp_path / "script.txt")


def test_a_missing_file(tmp_path):
    for read in (is_script, open_tensors):
        with pytest.raises(InputError, match=r"cannot read .*gone\.pt"):
            read(tmp_path / "gone.pt")


def write_safetensors(path, header, body, lead=""):
    text = (lead + json.dumps(header)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def test_one_unknown_dtype_does_not_block_a_safetensors_file_with_a_padded_header(tmp_path, caplog):
    header = {
        "odd": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "w": {"dtype": "U8", "shape": [2], "data_offsets": [3, 5]},
    }
    write_safetensors(tmp_path / "m", header, b"...\x07\x08", lead="  \n ")
    assert {name: value.tolist() for name, value in open_tensors(tmp_path / "m").items()} == {"w": [7, 8]}
    assert "left out odd: torch has no dtype for F6_E2M3" in caplog.text


@pytest.mark.filterwarnings("ignore:Stored array in format 3")
def test_field_names_in_npy_format_3(tmp_path):
    np.save(tmp_path / "t.npy", np.array([(1, 2)], dtype=[("温度", "i4"), ("é", "f4")]))
    assert list(open_tensors(tmp_path / "t.npy")) == ["t.温度", "t.é"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("order", "CF")
def test_an_npy_of_a_type_that_numpy_lacks_opens_with_dtype(tmp_path, name, order):
    np.save(tmp_path / "w.npy", WEIGHT.numpy().astype(getattr(ml_dtypes, name), order=order))
    with pytest.raises(InputError, match="--dtype bfloat16"):
        open_tensors(tmp_path / "w.npy")
    with pytest.raises(InputError, match="not float32"):
        open_tensors(tmp_path / "w.npy", "float32")
    assert open_tensors(tmp_path / "w.npy", name)["w"].tolist() == WEIGHT.to(getattr(torch, name)).tolist()


@pytest.mark.parametrize("write", [WRITERS["npy"], WRITERS["old"], lambda file: pickle.dump({"w": WEIGHT}, file)])
def test_a_second_object_in_one_file_is_not_passed_over_in_silence(tmp_path, caplog, write):
    with (tmp_path / "w").open("wb") as file:
        write(file)
        write(file)
    assert list(open_tensors(tmp_path / "w")) == ["w"]
    assert "left out the rest of the file" in caplog.text


def test_a_folder_names_the_tensor_files_that_it_did_not_open(model, caplog):
    open_tensors(model)
    assert "left out training_args.bin" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m", b"\x08\x08\x12\x07pytorch:\x02\x12\x00", "an ONNX file"),
        ("m.onnx", b"\x08\x08:\x02\x12\x00", "an ONNX file"),
        ("config.json", b'{"n_layer": 2}', "no weight_map"),
        ("m.pte", b"\x1c\0\0\0ET12", "ExecuTorch"),
        ("rows.csv", b"name,city\nAda,London\n", "a table"),
        ("rows.txt", b"x;y\r\n1,5;2\r\n-3;4e-2\r\n", "a table"),
        ("rows.dat", b"1.0 2.0\n3.0 4.0\n", "a table"),
        ("m.safetensors", b"open('ran', 'w')\n", "text under a tensor file's name"),
        ("M.PT", b"Entry not found", "text under a tensor file's name"),
    ],
)
def test_what_is_not_read_is_named_and_never_run(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert not is_script(tmp_path / name)
    for dtype in (None, "uint8") if "ONNX" in cause else (None,):
        with pytest.raises(InputError, match=cause):
            open_tensors(tmp_path / name, dtype)
