import subprocess
import sys

import pytest
import torch

import tensorscope
from tests.harness import InlineEngine

STEPS = [
    "x = torch.arange(6.).view(2, 3)",
    "y = x.t()",
    "y.view(6)",
    "z = y.reshape(6) / 0",
    "x[0, 1] = 7",
    "c = y.contiguous()",
]
ARGS = [word for code in STEPS for word in ("-c", code)]


@pytest.fixture
def cli_in_one_process(cli, monkeypatch):
    monkeypatch.setattr("tensorscope.cli.show.EngineClient", InlineEngine)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    return cli


def test_json(cli):
    done = cli("show", *ARGS, "-c", "__import__('os').write(1, b'junk') and None", "--json")
    steps, tensors = done.json["steps"], done.json["tensors"]
    assert (done.code, done.json["schema"]) == (1, 1)
    assert [step["effect"] for step in steps] == ["new", "view", "error", "new", "in-place", "copy", "none"]
    assert (steps[2]["error"]["blocking_dims"], steps[4]["changed"]) == ([[0, 1]], ["x", "y"])
    assert (steps[5]["origin"], steps[6]["output"]) == ([0, 3, 1, 4, 2, 5], "junk")
    assert tensors["z"]["values"][:2] == ["nan", "inf"]
    assert tensors["y"] | {"values": None} == {
        "shape": [3, 2], "stride": [1, 3], "offset": 0, "axes": [], "dtype": "float32", "device": "cpu",
        "contiguous": False, "requires_grad": False, "storage": "S1", "storage_bytes": 24, "overlaps": ["x"],
        "nested_overlaps": [], "keeps_bytes": 0, "note": None, "values": None,
        "stats": {"min": 0, "max": 7, "mean": 3.5, "std": pytest.approx(5.9**0.5), "nan": 0, "inf": 0, "zeros": 1},
    }  # fmt: skip


def test_text(cli_in_one_process, assert_snapshot):
    # Newer torch assigns a number without first making a tensor of it, and so moves fewer bytes.
    text = cli_in_one_process("show", *ARGS).out
    line = " B moved, so an H100 waits for memory · changed x and y"
    assert_snapshot("tensor/show.txt", text.replace(f" 4{line} ", f" 12{line}"))


def test_a_files_tensors_can_be_used_by_their_names(cli_in_one_process, tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    torch.save({"model": {"layers.0.w": weight, "head": weight.t()}, "0.bias": torch.ones(2)}, tmp_path / "é.pt")
    reply = cli_in_one_process("show", tmp_path / "é.pt", "-c", "row = model.layers[0].w[1]", "--json").json
    assert list(reply["tensors"]) == ["model.layers.0.w", "model.head", "0.bias", "row"]
    assert [step["tensor"]["overlaps"] for step in reply["steps"]] == [["model.head", "model.layers.0.w"]]
    assert tensorscope.load(tmp_path / "é.pt")["model"].head.stride() == (1, 3)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["show"], "FILE or -c"),
        (["show", "absent.py"], "absent.py"),
        (["--pane", "tensr"], "tensor"),
        ([], "tensorscope show"),
        (["shwo"], "did you mean show"),
    ],
)
def test_bad_arguments_name_the_cause(cli, args, words):
    done = cli(*args)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_show_prints_the_callers_tensors_by_their_names(capsys):
    weight = torch.arange(4.0).view(2, 2)
    state = torch.get_rng_state()
    tensorscope.show(weight, flipped=weight.t(), layer={"w": weight[0]})
    tensorscope.explore()
    named, everything = capsys.readouterr().out.split("╭─ Variables")[:2]
    assert "weight · float32 (2, 2)" in named and "shared with flipped and layer.w" in named
    assert "weight · float32 (2, 2)" in everything
    assert torch.equal(state, torch.get_rng_state())


def test_neither_the_package_nor_the_app_imports_torch():
    modules = "tensorscope.ui.panes.tensor.pane, tensorscope.launch.terminal"
    code = f"import sys, {modules}; print(sorted({{'torch', 'numpy'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_an_error_in_a_script_has_the_scripts_line_number(cli_in_one_process, tmp_path):
    (tmp_path / "net.py").write_bytes(b"import torch\r\n\r\n# why\r\ndef f():\r\n    return 1 / 0\r\nf()\r\n")
    assert (
        cli_in_one_process("show", tmp_path / "net.py", "--json").json["steps"][-1]["error"]["where"]
        == "net.py, line 5: return 1 / 0"
    )
