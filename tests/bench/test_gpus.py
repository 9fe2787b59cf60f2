from pathlib import Path

import pytest

from tensorscope.core.errors import InputError
from tensorscope.core.gpus import ALL_GPUS, find_gpu, identify


def test_the_figures_of_each_row_agree_with_each_other():
    for gpu in ALL_GPUS:
        assert find_gpu(gpu.name) is gpu
        assert 1 <= gpu.usable / gpu.memory < 1.08, gpu.name
        assert gpu.peak("bf16") in (None, gpu.peak("fp16"))
        for wider, narrower in (("tf32", "bf16"), ("bf16", "fp8")):
            if gpu.peak(wider) and gpu.peak(narrower):
                assert gpu.peak(narrower) == pytest.approx(2 * gpu.peak(wider), rel=0.02), gpu.name


@pytest.mark.parametrize(
    ("typed", "name", "gb"),
    [
        ("a6000", "RTX A6000", 48),
        ("GeForce RTX 3060", "RTX 3060", 12),
        ("4060ti 16gb", "RTX 4060 Ti 16GB", 16),
        ("v100", "V100 SXM2", 16),
        ("Tesla V100-SXM2-32GB", "V100 SXM2 32GB", 32),
        ("AMD Instinct Mi325X VF", "MI325X", 256),
        ("H100 80GB", "H100 SXM", 80),
        ("4090 24GB", "RTX 4090", 24),
        ("A100-80G", "A100 SXM 80GB", 80),
        ("V100 PCIe 32GB", "V100 PCIe", 32),
        ("V100 16GB", "V100 SXM2", 16),
        ("NVIDIA H100", "H100 SXM", 80),
    ],
)
def test_names_read_as_people_write_them(typed, name, gb):
    assert (find_gpu(typed).name, find_gpu(typed).memory_gb) == (name, gb)


@pytest.mark.parametrize("typed", ["A30", "RTX 4090 D", "MI355X", "L20", "B300", "3060 8GB", "", "rtx"])
def test_no_card_is_suggested_for_another(typed):
    with pytest.raises(InputError, match="unknown GPU") as refusal:
        find_gpu(typed)
    assert "did you mean" not in str(refusal.value)


def test_versions_with_one_name_are_told_apart_by_their_memory():
    reported = "NVIDIA GeForce RTX 4060 Ti"
    assert [identify(reported, 34, gib * 2**30).name for gib in (8, 16)] == ["RTX 4060 Ti 8GB", "RTX 4060 Ti 16GB"]
    assert identify("NVIDIA GeForce RTX 3060", 28, 8 * 2**30) is None
    with pytest.raises(InputError, match="RTX 4060 Ti 8GB, RTX 4060 Ti 16GB"):
        find_gpu(reported)


def test_every_gpu_is_known_by_its_reported_name():
    for gpu in ALL_GPUS:
        for name in gpu.reported_as:
            assert identify(name, gpu.sm_count or 132, int(0.99 * gpu.usable)) is gpu


@pytest.mark.parametrize(
    ("name", "sm_count"),
    [
        ("NVIDIA H100", 132),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 16),
        ("NVIDIA H100 80GB HBM3", 16),
        ("NVIDIA H200 NVL", 132),
        ("NVIDIA GB200", 148),
        ("NVIDIA A10", 80),
        ("NVIDIA RTX A1000", 72),
        ("NVIDIA T400", 40),
        ("Tesla V100S-PCIE-32GB", 80),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 128),
        ("NVIDIA GeForce RTX 4090 D", 128),
        ("NVIDIA GeForce RTX 3090 Ti", 82),
        ("AMD Instinct MI250X/MI250", 104),
        ("", 132),
    ],
)
def test_a_near_miss_gets_no_peak(name, sm_count):
    assert not any(identify(name, sm_count, gpu.usable) for gpu in ALL_GPUS)


def test_the_manual_has_every_card_s_figures():
    lines = (Path(__file__).parents[2] / "docs/gpus.md").read_text(encoding="utf-8").splitlines()
    for gpu in ALL_GPUS:
        rates = (gpu.dense_tflops.get(rating) for rating in ("fp64", "fp32", "tf32", "bf16", "fp16", "fp8"))
        cells = [f"{number:,g}" if number else "–" for number in (gpu.memory_gb, gpu.bandwidth_gb_s, *rates)]
        assert f"| {gpu.name} | {' | '.join(cells)} |" in lines
        if gpu.reported_mib:
            (line,) = (line for line in lines if line.startswith(f"| {gpu.reported_mib:,} |"))
            assert gpu.name in line.split("|")[3].strip().split(", ")
