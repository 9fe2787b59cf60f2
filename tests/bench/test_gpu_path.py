"""The GPU path without a GPU: the order of calls, the units and the layouts. test_on_gpu.py runs the real thing."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tensorscope.core.bench.plan import AMD_FP8, FP8, Case, parse_plan
from tensorscope.core.bench.shapes import Shape, cube
from tensorscope.core.errors import InputError
from tensorscope.engine.bench import runner, timing
from tensorscope.engine.bench.machine import describe
from tensorscope.engine.bench.products import prepared
from tensorscope.engine.bench.transfers import measure_transfers
from tensorscope.engine.devices import Cuda, Mps, pick_device
from tests.bench.samples import H100


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for torch.cuda, and logs the calls. Every pair of events is 2 ms apart."""
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            log.append("record")

        def elapsed_time(self, end):
            assert log[-1] in ("synchronize", "read")
            log.append("read")
            return 2.0

    card = SimpleNamespace(name="NVIDIA H100 80GB HBM3", multi_processor_count=132, major=9, minor=0, log=log)
    card.total_memory = 85 * 10**9
    stand_ins = {
        "Event": Event,
        "synchronize": lambda device: log.append("synchronize"),
        "device": lambda device: nullcontext(),
        "get_device_properties": lambda device: card,
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 0,
        "mem_get_info": lambda device: (8_000_000, 10**9),
        "memory_reserved": lambda device: 500,
        "memory_allocated": lambda device: 100,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.version, "hip", None)
    return card


def test_a_call_is_flushed_then_timed_between_events_and_read_in_seconds(cuda, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "zero_", lambda scratch: cuda.log.append("flush"))
    assert timing.Timer(Cuda("cpu")).calls(lambda: cuda.log.append("work"), 2) == [0.002, 0.002]
    call = ["flush", "record", "work", "record"]
    assert cuda.log == ["synchronize", *call, *call, "synchronize", "read", "read"]


def test_mps_waits_on_both_sides_of_a_call(monkeypatch):
    log = []
    monkeypatch.setattr(torch.mps, "synchronize", lambda: log.append("synchronize"))
    Mps("mps").time(lambda: log.append("work"))
    assert log == ["synchronize", "work", "synchronize"]


def test_the_best_or_the_named_gpu_is_picked(cuda):
    assert [str(pick_device(name).torch) for name in ("auto", "CUDA:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    assert pick_device().gpu.name == "H100 SXM" and pick_device().free_memory() == 8_000_400
    with pytest.raises(InputError, match="cuda:2 is not present"):
        pick_device("cuda:2")


@pytest.mark.parametrize("name", ["cuda", "cuda:0", "mps", "gpu", "tpu", "cuda:x", "cuda:-1"])
def test_an_absent_device_is_refused(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match=f"(?i){name.partition(':')[0]}"):
        pick_device(name)


@pytest.mark.parametrize(
    ("capability", "arch", "extras"),
    [
        ((7, 5), None, set()),
        ((8, 6), None, {"tf32", "bfloat16"}),
        ((8, 9), None, {"tf32", "bfloat16", FP8}),
        ((12, 0), None, {"tf32", "bfloat16", FP8}),
        ((9, 0), "gfx90a:sramecc+", {"bfloat16"}),
        ((9, 4), "gfx942:sramecc+", {"tf32", "bfloat16", AMD_FP8}),
    ],
)
def test_dtypes_follow_the_architecture(cuda, monkeypatch, capability, arch, extras):
    cuda.major, cuda.minor, cuda.gcnArchName = *capability, arch
    monkeypatch.setattr(torch.version, "hip", arch and "7.0")
    assert set(describe(pick_device()).dtypes) == {"float64", "float32", "float16"} | extras


def test_fp8_operands_pass_the_layout_rules_of_cuda(monkeypatch):
    """Meta tensors apply CUDA's rules, which the CPU does not. They have no `out=` form."""
    real = torch._scaled_mm
    monkeypatch.setattr(torch, "_scaled_mm", lambda *args, out, **options: real(*args, **options))
    (case,) = parse_plan("8x32x48", "fp8", layout="plain").cases(H100)
    for shape in (case.shape, Shape(1, 16, 16), cube(48)):
        with prepared(replace(case, shape=shape), torch.device("meta")) as product:
            assert product.multiply().dtype == torch.bfloat16
    row_major = replace(case, layout="plain")
    with prepared(row_major, torch.device("meta")) as product, pytest.raises(RuntimeError, match="col_major"):
        product.multiply()


@pytest.mark.parametrize(("dtype", "mode"), [("tf32", "tf32"), ("float32", "ieee")])
def test_tf32_is_set_for_the_row_and_restored_even_on_an_interrupt(dtype, mode):
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    with pytest.raises(KeyboardInterrupt), prepared(Case(cube(4), dtype), torch.device("cpu")):
        assert matmul.fp32_precision == mode
        raise KeyboardInterrupt
    assert matmul.fp32_precision == before


def test_transfers_compare_pageable_with_pinned(cuda, monkeypatch):
    ones, pinned = torch.ones, []

    def noting(*args, pin_memory=False, **options):
        pinned.append(pin_memory)
        return ones(*args, **options)

    monkeypatch.setattr(torch, "ones", noting)
    rates = {one.kind: one.bytes_per_s for one in measure_transfers(Cuda("cpu"), 10)}
    assert rates == pytest.approx({"copy": 1e9, "pageable": 5e8, "pinned": 5e8}, rel=1e-3)
    assert pinned == [False, False, True]


def test_a_whole_run_takes_its_times_from_the_events(cuda, brief):
    run = runner.Runner(parse_plan("32", seconds="60"), Cuda("cpu")).run(lambda update: None)
    assert [result.case.series for result in run.results] == ["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"]
    assert {result.seconds for result in run.results} == {0.002}
    assert run.results[2].mfu(run.gpu) == pytest.approx(2 * 32**3 / 0.002 / 494.7e12)
