"""Quantities, names and text files, as people type and save them."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorscope.core.errors import InputError
from tensorscope.core.text import units
from tensorscope.core.text.files import check_output, read_json, read_source, read_text, write_text
from tensorscope.core.text.names import pick_word
from tensorscope.core.text.quantities import parse_count, parse_number, parse_size


@pytest.mark.parametrize("text", ["70e9", "70B", "70 b", "70,000,000,000", "70_000m", "0.07T", " 70 billion "])
def test_counts(text):
    assert parse_count(text, "params") == 70_000_000_000


@pytest.mark.parametrize("text", ["seven", "1,5", "0,500", "1.5", "-3", "0", "1e999999999", "", "nan", "9" * 100])
def test_a_bad_count_names_its_field(text):
    with pytest.raises(InputError, match=r"^params: "):
        parse_count(text, "params")


def test_percentages_and_sizes():
    assert [parse_number(text, "mfu") for text in ("50%", "50 %", ".5", "5e-1")] == [0.5] * 4
    assert [parse_size(text, "limit") for text in ("1kB", "1KiB", "1.5 MB", "0")] == [1000, 1024, 1_500_000, 0]


@given(st.text("0123456789.,_ eE+-%kBTi", max_size=12) | st.text(max_size=8))
def test_any_text_gives_a_number_or_an_input_error(text):
    for parse in (parse_count, parse_number, parse_size):
        try:
            assert parse(text, "field") >= 0
        except InputError as error:
            assert str(error).startswith("field: ")


def test_an_unknown_name_gets_the_nearest():
    assert pick_word("LLAMA_3 8b", ["gpt2", "llama-3-8b"], "model") == "llama-3-8b"
    with pytest.raises(InputError, match="did you mean strides"):
        pick_word("strydes", ["views", "strides"], "lesson")


def test_units_round_before_choosing_a_prefix():
    assert [units.size(n) for n in (48, 4096, 999_999, 2_415_919_104)] == ["48 B", "4,096 B", "1 MB", "2.42 GB"]
    assert units.binary_size(2_415_919_104) == "2.25 GiB"
    assert units.flops(6.3e24) == "6.3e24 FLOPs"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "café.py"
    path.write_text("x = 'é'\ny = 2\n", encoding=encoding, newline=newline)
    assert read_text(path) == "x = 'é'\ny = 2\n"


@pytest.mark.parametrize("data", [b"# coding: latin-1\r\nx = '\xe9'\r\n", "\ufeff#\nx = 'é'\n".encode()])
def test_source_is_read_as_python_reads_it(tmp_path, data):
    (tmp_path / "old.py").write_bytes(data)
    assert read_source(tmp_path / "old.py").endswith("\nx = 'é'\n")


@pytest.mark.parametrize(
    "data", [b"y = 1\n\nx = '\xe9'\n", b"# coding: hex\n", b"# coding: nope\n", "x = 1".encode("utf-16"), b"x\0"]
)
def test_source_that_python_would_refuse_is_refused_with_the_way_out(tmp_path, data):
    (tmp_path / "old.py").write_bytes(data)
    with pytest.raises(InputError, match=r"old\.py .*save it as UTF-8"):
        read_source(tmp_path / "old.py")


@pytest.mark.parametrize("text", ["{", "[" * 100_000, "9" * 10_000])
def test_bad_json_names_the_file(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=r"config\.json"):
        read_json(tmp_path / "config.json")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", b"PK\x03\x04", "tensor file"),
        ("tokens", bytes(range(20)), "tensor file"),
        ("tokens.bin", b"abcd", "tensor file"),
        ("model.safetensors.index.json", b'{"weight_map": {}}', "tensor file"),
        ("locked.json", b"{}", "read-only"),
        ("train.py", b"x = 1", "an input of this run"),
    ],
)
def test_an_output_replaces_nothing_precious(tmp_path, name, content, cause):
    path, link = tmp_path / name, tmp_path / "link.txt"
    path.write_bytes(content)
    path.chmod(0o444 if cause == "read-only" else 0o644)
    link.symlink_to(path)
    for target in (path, link):
        with pytest.raises(InputError, match=cause):
            write_text(target, "new", inputs=[tmp_path / "train.py"])
    assert path.read_bytes() == content


@pytest.mark.parametrize(("name", "cause"), [(".", "a folder"), ("no/a.json", "no folder"), ("a" * 300, "too long")])
def test_a_bad_output_path_is_found_without_writing(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "steps.py"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_text(path, "new")
    assert [(found.name, found.read_text()) for found in tmp_path.iterdir()] == [("steps.py", "old")]


def test_a_process_killed_while_saving_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "steps.py").write_text("old")
    program = """
import os, pathlib, sys
from tensorscope.core.text.files import write_text
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
write_text(pathlib.Path(sys.argv[1]), "new")
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "steps.py"]).returncode == -9
    assert (tmp_path / "steps.py").read_text() == "old"
