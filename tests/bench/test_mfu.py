from contextlib import suppress
from itertools import product

import pytest
import torch

from tensorscope.core.gpus import REFERENCE, custom_gpu, find_gpu
from tensorscope.core.mfu import utilization
from tensorscope.engine.devices import rating_of, restoring_tf32

CUDA, HOST = torch.device("cuda:1"), torch.device("cpu")
backends = torch.backends
WAYS = {
    "untouched": lambda: None,
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "fp32_precision": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "everywhere": lambda: setattr(backends, "fp32_precision", "tf32"),
    "ieee": lambda: setattr(backends.cuda.matmul, "fp32_precision", "ieee"),
    "cudnn off": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "conv ieee": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
}


def test_each_dtype_is_rated_against_its_own_peak():
    one = utilization({"bf16": 494.7e12}, 1, REFERENCE)
    assert (one.mfu, one.peak, one.rating, one.over_peak) == (0.5, 989.4e12, "bf16", "")
    assert one.peak_in_words == "dense bf16 peak, 989.4 TFLOP/s"
    # Each part alone would take one second at its peak.
    mix = utilization({"fp32": 66.9e12, "bf16": 989.4e12, "fp16": 0}, 4, REFERENCE)
    assert (mix.mfu, mix.peak, mix.rating) == (pytest.approx(0.5), pytest.approx(528.15e12), "bf16")
    assert "93.7 % bf16 and 6.33 % fp32" in mix.peak_in_words


def test_work_without_a_rating_has_no_mfu():
    t4 = find_gpu("t4")
    assert utilization({"bf16": 1e12}, 1, t4) is None
    assert utilization({"fp16": 1e12, "int64": 1e3}, 1, t4).rating == "fp16"
    assert utilization({"tf32": 1e12}, 1, t4).rating == "fp32"
    assert [utilization({}, 1, t4), utilization({"fp16": 1}, 0, t4), utilization({"fp16": 1}, 1, None)] == [None] * 3


def test_an_mfu_over_one_is_explained():
    assert "may boost" in utilization({"bf16": 1.1 * 989.4e12}, 1, REFERENCE).over_peak
    assert "faster dtype than fp32" in utilization({"fp32": 400e12}, 1, REFERENCE).over_peak


def test_a_card_can_be_given_by_its_memory_and_peak():
    card = custom_gpu(48 * 10**9, 155e12)
    assert (card.usable, card.memory, card.training_peak, card.peak("fp32")) == (48e9, 48e9, 155e12, 155e12)
    assert custom_gpu(peak=1e12).usable == REFERENCE.usable == 81_559 * 2**20
    assert custom_gpu(2**30, like=find_gpu("t4")).training_peak == 65e12


def tf32_state():
    switches = [backends, backends.cudnn, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]
    state = [switch.fp32_precision for switch in switches]
    for read in (
        torch.get_float32_matmul_precision,
        lambda: backends.cuda.matmul.allow_tf32,
        lambda: backends.cudnn.allow_tf32,
    ):
        state.append("refused")
        with suppress(RuntimeError):
            state[-1] = read()
    return state


def test_the_tf32_state_comes_back_however_it_was_set():
    start = tf32_state()
    for outer, inner in product(WAYS, repeat=2):
        with restoring_tf32():
            WAYS[outer]()
            before = tf32_state()
            with suppress(KeyboardInterrupt), restoring_tf32():
                WAYS[inner]()
                raise KeyboardInterrupt
            assert tf32_state() == before, (outer, inner)
        assert tf32_state() == start, (outer, inner)


@pytest.mark.parametrize("way", WAYS)
def test_float32_is_rated_as_tf32_only_on_a_gpu_with_the_switch_on(way):
    with restoring_tf32():
        WAYS[way]()
        on = way in ("allow_tf32", "high", "medium", "fp32_precision", "everywhere")
        assert rating_of(torch.float32, CUDA) == ("tf32" if on else "fp32")
        assert rating_of(torch.float32, CUDA, convolution=True) == ("fp32" if way[0] == "c" else "tf32")
        assert rating_of(torch.float32, HOST) == "fp32"
        dtypes = torch.bfloat16, torch.float16, torch.float64, torch.float8_e5m2, torch.int8
        assert [rating_of(dtype, CUDA) for dtype in dtypes] == ["bf16", "fp16", "fp64", "fp8", "int8"]
