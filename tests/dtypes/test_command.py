"""tensorscope dtype"""

import math

import pytest
import torch

from tensorscope.core.formats import FORMATS, find_format
from tensorscope.core.formats.differences import why_torch_differs
from tensorscope.core.formats.stored import Stored
from tensorscope.render.dtypes.limits import torch_notes


def test_a_value_as_json(cli):
    reply = cli("dtype", "BF16", "0.1", "--json").json
    assert (reply["dtype"], reply["bits"]) == ("bfloat16", {"sign": 1, "exponent": 8, "mantissa": 7})
    assert reply["finfo"]["eps"] == torch.finfo(torch.bfloat16).eps
    assert reply["values"] == [
        {
            "input": "0.1",
            "hex": "0x3dcd",
            "binary": "0011110111001101",
            "bytes": "cd 3d",
            "stored": 0.10009765625,
            "exact": "0.10009765625",
            "class": "normal",
            "outcome": "rounded",
            "error": 9.765625e-05,
            "relative_error": 2**-10,
            "spacing": 2**-11,
            "below": 0.099609375,
            "above": 0.1005859375,
            "torch": 0.10009765625,
            "torch_differs": None,
            "parts": None,
        }
    ]


def test_negative_values_need_no_dashes(cli):
    values = cli("dtype", "fp16", "-1e-8", "--json", "-inf", "-1/4", "--", "-2").json["values"]
    assert [(value["input"], value["stored"]) for value in values] == [
        ("-1e-8", 0),
        ("-inf", "-inf"),
        ("-1/4", -0.25),
        ("-2", -2),
    ]


@pytest.mark.parametrize(("name", "number", "stored"), [("bfloat16", 257.00001, 258), ("float16", 65519.999, 65504)])
def test_torchs_answer_is_asked_and_not_assumed(cli, name, number, stored):
    (value,) = cli("dtype", name, number, "--json").json["values"]
    by_torch = torch.tensor(number, dtype=torch.float64).to(getattr(torch, name)).item()
    assert (value["stored"], float(value["torch"])) == (stored, by_torch)
    assert value["torch_differs"] == (None if by_torch == stored else "it rounds twice, through float32")


@pytest.mark.parametrize(
    ("name", "number", "by_torch", "why"),
    [
        ("e4m3", 1000, 448, "saturates"),
        ("e4m3", 1000, math.nan, None),
        ("bf16", 257.00001, 256, "rounds twice"),
        ("e8m0", -2, 2, "drops sign"),
        ("int8", 1e30, 7, "undefined"),
        ("bf16", 1, 2, "differs"),
    ],
)
def test_differences_are_explained(name, number, by_torch, why):
    found = why_torch_differs(Stored.from_number(find_format(name), number), by_torch)
    assert (found and found.brief) == why


def test_a_wrong_eps_is_shown_beside_the_true_one():
    fmt = find_format("e5m2fnuz")
    (note,) = torch_notes([fmt], {fmt.name: {"max": 57344.0, "eps": 0.125}}, 80)
    assert "has eps 0.125, but the gap above 1 is 0.25" in note.plain
    assert not torch_notes([fmt], {fmt.name: {"max": 57344.0, "eps": 0.25}}, 80)


def test_large_integers_stay_exact(cli):
    (value,) = cli("dtype", "uint64", "max", "--json").json["values"]
    assert (value["stored"], value["torch"], value["above"]) == (2**64 - 1, 2**64 - 1, 0)


def test_elements_of_two_parts(cli):
    assert cli("dtype", "cfloat", "1-2j", "--json").json["values"][0]["stored"] == {"real": 1, "imag": -2}
    reply = cli("dtype", "fp4", "0x7a", "--json").json
    assert [part["stored"] for part in reply["values"][0]["parts"]] == [-1, 6]
    assert reply["every_value"][:8] == [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def test_the_table_of_all(cli):
    assert [row["dtype"] for row in cli("dtype", "--json").json["dtypes"]] == [fmt.name for fmt in FORMATS]
    out = cli("dtype", "--ascii").out
    assert out.isascii() and all(word in out for word in ("65504", "2^63-1", "Range", "Precision"))


def test_sums(cli):
    results = cli("dtype", "--add", "-1", "--times", "1000", "--json").json["sum"]["results"]
    assert {"dtype": "bfloat16", "total": -256, "stalls_after": 256} in results
    reply = cli("dtype", "--add", "-1", "--times", "1000", "--into", "fp32", "--json").json["sum"]
    assert (
        reply["into"] == "float32" and {"dtype": "bfloat16", "total": -1000, "stalls_after": None} in reply["results"]
    )
    assert "master weights" in cli("dtype", "bf16", "--add", "1e-4", "--start", "1").out


@pytest.mark.parametrize("name", [fmt.name for fmt in FORMATS])
def test_every_format_prints_extreme_values(cli, name):
    for values in ([], ["nan"], ["-inf", "-0", "1e9999", "-1e-9999", "max", "min", "0x1"]):
        done = cli("dtype", name, *values)
        assert done.code == 0 and name in done.out
        assert len(cli("dtype", name, *values, "--json").json["values"]) == len(values)


def test_text(cli, assert_snapshot):
    assert_snapshot("dtypes/command.txt", cli("dtype", "bf16", "1e-8", "-0.1").out)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["bfloat17"], "did you mean bfloat16"),
        (["float16", "0x1ffff"], "has 16"),
        (["float16", "1e999999999"], "exponent"),
        (["0.1"], "dtype comes before the value"),
        (["--times", "3"], "--add"),
        (["--add", "1", "--into", "int8"], "int8"),
        (["mxfp4", "--add", "1"], "no sums"),
        (["nvfp4", *"1" * 17], "holds 16 values, not 17"),
        (["mxfp4", "1", "two"], "'two'"),
        (["--add", "inf"], "finite"),
        (["--add", "1", "--times", "1e30"], "limit"),
    ],
)
def test_refusals(cli, args, cause):
    done = cli("dtype", *args)
    assert done.code == 2 and cause in done.err
