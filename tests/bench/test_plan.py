import random
from dataclasses import replace

import pytest

from tensorscope.core.bench.kinds import Kernel
from tensorscope.core.bench.plan import AMD_FP8, FP8, Case, parse_plan, why_unsupported
from tensorscope.core.bench.roofline import own_roof, rated_roof
from tensorscope.core.bench.shapes import PRESETS, Shape, cube, parse_shapes
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tests.bench.samples import A100, CPU, H100, made_up


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("1024", [cube(1024)]),
        ("96x160x224", [Shape(96, 160, 224)]),
        ("8x32x48x64 1x2x3x4", [Shape(32, 48, 64, batch=8), Shape(2, 3, 4)]),
        (" 96 × 160 X 224 ", [Shape(96, 160, 224)]),
        ("16,384x32,768x8,192", [Shape(16384, 32768, 8192)]),
        ("64, 128 1024,2048", [cube(64), cube(128), cube(1024), cube(2048)]),
        ("64..300", [cube(64), cube(128), cube(256), cube(300)]),
        ("Lecture 8", [PRESETS[1], cube(8)]),
    ],
)
def test_shapes_read_as_typed(text, shapes):
    assert list(parse_shapes(text)) == shapes


@pytest.mark.parametrize("text", ["", "0x4x4", "4x4", "4x4x4x4x4", "-4", "1.5", "4x", "..", "1e30", "sqare", "8 " * 65])
def test_a_bad_shape_is_named(text):
    with pytest.raises(InputError, match="shape"):
        parse_shapes(text)


def test_any_text_gives_shapes_or_a_refusal():
    generator, read = random.Random(0), 0
    for _ in range(3000):
        text = "".join(generator.choices([*"0123456789xx×*.,; -e²\0", "..", "odd"], k=generator.randrange(9)))
        try:
            cases = parse_plan(text).cases(CPU)
        except InputError:
            continue
        read += 1
        assert all(case.shape.flops > 0 for case in cases)
    assert read > 100


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "1e9", "soon"])
def test_a_bad_time_limit_is_named(seconds):
    with pytest.raises(InputError, match="seconds"):
        parse_plan(seconds=seconds)
    with pytest.raises(InputError, match="sustain"):
        parse_plan(sustain="-0" if seconds == "0" else seconds)


def test_the_cpu_gets_a_tuned_row_beside_plain_fp32():
    assert [case.series for case in parse_plan("8 8").cases(CPU)] == ["fp64", "fp32", "fp32 oneDNN", "fp16", "bf16"]
    assert [case.series for case in parse_plan("8").cases(H100)] == ["fp32", "tf32", "bf16", "fp8"]


def test_the_sweep_is_sized_to_the_device():
    assert [parse_plan(kernel="none").cases(machine)[-1].shape for machine in (CPU, H100)] == [cube(2048), cube(16384)]


def test_kernels_come_with_a_preset_or_on_request():
    def kernels(machine, *plan, **more):
        return [
            (case.kernel, case.tensor, case.rating) for case in parse_plan(*plan, **more).cases(machine) if case.kernel
        ]

    assert kernels(CPU) == [(kernel, (4096, 4096), "fp32") for kernel in Kernel]
    assert kernels(H100, "square", "fp8")[0] == ("copy", (16384, 16384), "bf16")
    assert kernels(CPU, "64") == kernels(CPU, kernel="none") == []
    assert kernels(H100, "2x3x4x5", "tf32 fp32 bf16", kernel="ReLU") == [
        ("relu", (6, 5), name) for name in ("fp32", "bf16")
    ]
    with pytest.raises(InputError, match="did you mean softmax"):
        parse_plan(kernel="sofmax")


def test_fp8_follows_the_hardware():
    (case,) = parse_plan("24", "fp8").cases(H100)
    assert (case.dtype, case.layout) == (FP8, "transposed")
    assert "multiples of 16" in why_unsupported(case, H100)
    assert "not supported" in why_unsupported(case, A100)
    assert why_unsupported(replace(case, shape=Shape(1, 32, 48)), H100) is None
    assert parse_plan("32", "fp8").cases(replace(H100, dtypes=(AMD_FP8,)))[0].dtype == AMD_FP8


def test_traffic_counts_each_matrix_once():
    assert Case(Shape(2, 3, 5), "tf32").nbytes == 4 * (6 + 15 + 10)
    assert Case(Shape(2, 3, 5), FP8).nbytes == 6 + 15 + 2 * 10


def test_the_h100_ridge_is_at_295_flops_a_byte():
    assert round(rated_roof(find_gpu("h100"), "bf16").ridge) == 295


@pytest.mark.parametrize("machine", [A100, CPU])
@pytest.mark.parametrize(
    ("timed", "bound"),
    [((64, 64, 64, 6e-6), "overhead"), ((1, 8192, 8192, 2e-4), "memory"), ((8192, 8192, 8192, 5e-3), "compute")],
)
def test_a_lone_row_gets_the_right_bound(machine, timed, bound):
    run = made_up(machine, timed)
    assert own_roof(run, run.results[0].case).bound(run.results[0].case) == bound
