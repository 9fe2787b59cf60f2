"""What casting loses, against whole-tensor arithmetic in torch."""

import math
import warnings

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.core.formats import FLOATS, codec, find_format
from tensorscope.core.formats.stored import Stored
from tensorscope.core.formats.targets import find_target
from tensorscope.engine.cast import source
from tensorscope.engine.cast.measure import measure
from tensorscope.engine.cast.rounding import plain_cast
from tensorscope.protocol.cast import Loss

FP16 = find_target("float16")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "CHUNK", 500)


@pytest.fixture
def spread():
    generator = torch.Generator().manual_seed(0)
    return (
        torch.randn(3, 40, 30, generator=generator)
        * 10 ** torch.randint(-12, 2, (3, 40, 30), generator=generator).float()
    )


def report_on(tensors, *names, **options):
    return measure(tensors, [find_target(name) for name in names or ["float16"]], lambda update: None, **options)


def survey_of(tensor, *names):
    return report_on({"x": tensor}, *names).tensors[0]


def expected(values, dtype):
    cast, tiny = values.to(dtype).double(), torch.finfo(dtype).tiny
    zeroed, subnormal = (cast == 0) & (values != 0), (cast != 0) & (cast.abs() < tiny)
    error = ((cast - values).norm() / values.norm()).item()
    return Loss(int(zeroed.sum()), int(subnormal.sum()), 0, pytest.approx(error, rel=1e-9))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz"])
def test_chunks_add_up_to_the_whole_tensor(spread, name):
    dtype, values, losses = getattr(torch, name), spread.double(), survey_of(spread, name).losses[name]
    assert losses.plain == expected(values, dtype)
    assert losses.scaled == expected(values / values.abs().max() * torch.finfo(dtype).max, dtype)


def test_totals_are_those_of_all_values_together_and_count_ties_once(spread):
    report = report_on(
        {"a": spread[0], "b": spread[1:] * 50, "tied": spread[0].T, "flat": spread[0].view(-1), "ids": torch.arange(3)}
    )
    together = torch.cat([spread[:1], spread[1:] * 50]).double()
    assert report.total().losses["float16"].plain == expected(together, torch.float16)
    assert sum(report.total().magnitudes.values()) == report.total().values == spread.numel()
    assert [(survey.same_as, survey.skipped) for survey in report.tensors[2:]] == [
        ("a", None),
        ("a", None),
        (None, "is not a float"),
    ]


@pytest.mark.parametrize(
    ("name", "values", "overflowed"),
    [
        ("e4m3", [448, 464, -465, 1e5], 2),
        ("fp16", [65519, 65520], 1),
        ("fp4", [6.9, 7], 1),
        ("uint8", [-1, -0.5, 255.5, 256], 2),
    ],
)
def test_overflow_starts_where_rounding_passes_the_largest_value(name, values, overflowed):
    (losses,) = survey_of(torch.tensor(values, dtype=torch.float32), name).losses.values()
    assert losses.plain.overflowed == overflowed
    assert math.isfinite(losses.scaled.relative_error)


@pytest.mark.parametrize("name", ["tf32", "fp4", "e2m3", "e3m2", "int8", "uint16", "int64", "bool"])
def test_casts_that_are_not_torchs_agree_with_the_codec(spread, name):
    fmt = find_format(name)
    values = [*spread[0, :5].flatten().tolist(), 0.25, 0.75, 2.5, 1 + 2**-11, 3e-41, -200.5, 1e20, -1e39]
    cast = plain_cast(torch.tensor(values, dtype=torch.float64), fmt, 1e39)
    assert cast.tolist() == [float(Stored.from_number(fmt, value).value) for value in values]


def test_every_kind_of_array_gives_the_figures_of_its_plain_copy(spread):
    array, matrix = spread.numpy(), spread[0]
    with warnings.catch_warnings(action="ignore"):
        pairs = [
            (spread.permute(2, 0, 1)[::2], spread[..., ::2]),
            (matrix.expand(7, 40, 30), matrix.repeat(7, 1)),
            (matrix.unfold(0, 5, 1), matrix.unfold(0, 5, 1).contiguous()),
            (torch.nn.Parameter(spread), spread),
            (matrix.to_sparse(), matrix),
            (matrix.to_sparse_csr(), matrix),
            (torch.nested.nested_tensor([matrix[0], matrix[1, :4]]), matrix.view(-1)[:34]),
            (torch.complex(spread[0], spread[1]).conj(), spread[:2]),
            (array.astype(">f8", order="F")[::-1], spread),
            (np.broadcast_to(array[0], (2, 40, 30)), matrix.repeat(2, 1)),
            (array[0] + 1j * array[1], spread[:2]),
            (np.array(0.1), torch.tensor(0.1, dtype=torch.float64)),
            (spread.to(torch.float8_e5m2), spread.to(torch.float8_e5m2).float()),
            (torch.tensor([0x7A], dtype=torch.uint8).view(torch.float4_e2m1fn_x2), torch.tensor([-1.0, 6.0])),
        ]
    for odd, plain in pairs:
        survey = survey_of(odd)
        assert (survey.values, survey.losses["float16"].plain) == (
            plain.numel(),
            expected(plain.double(), torch.float16),
        )


def test_looking_changes_nothing():
    tensor = torch.tensor([1e-8, -2.0, 1e6], dtype=torch.float64)
    threads = torch.get_num_threads()
    survey_of(tensor, *(fmt.name for fmt in FLOATS), "int8")
    assert torch.get_num_threads() == threads
    assert tensor.tolist() == [1e-8, -2.0, 1e6] and tensor.untyped_storage().resizable()


def test_a_huge_expanded_tensor_is_read_once():
    survey = report_on({"x": torch.tensor([1e-8, 1.0]).expand(10**12, 2)}, most_values=2).tensors[0]
    assert survey.losses["float16"].plain.zeroed == 10**12


def test_tensors_without_values_are_weighed_but_not_read():
    freed = torch.ones(1000)
    freed.untyped_storage().resize_(0)
    report = report_on({"meta": torch.empty(10**6, 10**6, device="meta"), "freed": freed, "words": np.array(["a"])})
    assert [survey.skipped for survey in report.tensors] == [
        "has a shape but no values",
        "has had its storage freed",
        "holds no numbers",
    ]
    assert report.tensors[0].bytes_in(FP16) == 2 * 10**12


def test_extreme_values_give_sensible_figures():
    for nothing in (torch.zeros(4), torch.empty(0, 3), torch.tensor([math.nan, math.inf])):
        assert survey_of(nothing).losses["float16"].plain == Loss()
    survey = survey_of(torch.tensor([math.nan, 1e-300, 5e-324], dtype=torch.float64))
    assert (survey.not_finite, survey.losses["float16"].plain) == (1, Loss(2, 0, 0, 1.0))
    huge = survey_of(torch.tensor([1e308, 1e308], dtype=torch.float64), "fp16", "fp64").losses
    assert (huge["float16"].plain, huge["float64"].plain) == (Loss(0, 0, 2, math.inf), Loss())


def test_too_many_values_wait_and_progress_can_stop_the_work(spread):
    report = report_on({"x": spread}, most_values=100)
    assert (report.waiting, report.measured) == (3600, [])

    def stop(update):
        assert update.name == "x" and 0 < update.fraction < 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure({"x": spread}, [FP16], stop)


@pytest.fixture
def weights(tmp_path):
    values = torch.tensor([0.0, 1e-8, 1e-6, 0.1, 1.0, 1000.0, 1e5])
    tensors = {"fine": torch.tensor([1.0, 0.3]), "[b]wide": values, "mask.0": torch.ones(2), "ids": torch.arange(4)}
    save_file(tensors, tmp_path / "w.safetensors")
    return tmp_path / "w.safetensors"


def test_command_lists_the_worst_first(cli, weights):
    reply = cli("cast", weights, "--to", "fp16", "--to", "bf16", "--skip", "mask.*", "--json").json
    rows = [(row["name"], row["dtype"], row["zeroed"], row["subnormal"], row["overflowed"]) for row in reply["results"]]
    assert rows[:2] == [("[b]wide", "float16", 1, 1, 1), ("fine", "float16", 0, 0, 0)] and len(rows) == 4
    assert reply["totals"][0]["relative_error"] == "inf" and reply["totals"][0]["scaled"]["overflowed"] == 0
    assert reply["skipped"] == [{"name": "ids", "reason": "is not a float"}]
    assert {"power": codec.binade(1e5), "count": 1} in reply["histogram"]


def test_the_error_without_lossless_tensors_is_the_error_with_them_skipped(cli, tmp_path):
    save_file({"w": torch.tensor([0.3, 0.7]), "mask": torch.ones(99)}, path := tmp_path / "w.safetensors")
    total, skipped = (
        cli("cast", path, "--to", "e4m3", "--json", *more).json["totals"][0] for more in ([], ["--skip=mask"])
    )
    assert (total["lossless_tensors"], skipped["lossless_tensors"]) == (1, 0)
    assert total["relative_error_without_lossless"] == skipped["relative_error"] > 10 * total["relative_error"]


def test_command_text(cli, weights, assert_snapshot):
    assert_snapshot("dtypes/cast.txt", cli("cast", weights, "--to", "fp16,bf16").out)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--to", "fp17"], "did you mean"),
        (["--to", "complex64"], "float32"),
        (["--skip", "fin"], "fine"),
        (["--skip", "*"], "no tensor"),
    ],
)
def test_command_refusals(cli, weights, args, cause):
    done = cli("cast", weights, *args)
    assert done.code == 2 and cause in done.err
