import random
import re
import subprocess
import sys

import pytest
from pytest import approx

from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import OPTIONS, read_plan
from tensorscope.core.budget.run_cost import work_out
from tensorscope.core.gpus import CUDA_ALLOWANCE
from tensorscope.core.text.quantities import parse_size
from tensorscope.render.budget.page import VIEWS, budget_page
from tensorscope.render.budget.parts import PARTS


@pytest.fixture
def budget(cli):
    return lambda line: cli("budget", *line.split(), "--json").json


def test_the_napkin_run_takes_144_days(budget):
    reply = budget("--price $2")
    assert reply["flops"] == {"six_nd": 63 * 10**23, "exact": None}
    assert reply["days"]["six_nd"] == approx(143.94, abs=0.01)
    assert reply["cost"]["six_nd"] == approx(143.94 * 24 * 1024 * 2, rel=1e-4)
    assert reply["memory"]["activations"] is None
    assert reply["token_file_bytes"] == 30 * 10**12


@pytest.mark.parametrize(("zero", "gigabytes"), [(0, 120), (1, 31.40625), (2, 16.640625), (3, 1.875)])
def test_the_zero_papers_table(budget, zero, gigabytes):
    assert budget(f"--params 7.5B --gpus 64 --optimizer adam --zero {zero}")["memory"]["peak"] == gigabytes * 1e9


@pytest.mark.parametrize(
    ("name", "seq", "flops"), [("gpt2", 1024, 874_944_921_600), ("llama-3-8b", 8192, 474_422_087_516_160)]
)
def test_exact_flops_count_attention_and_not_recomputation(budget, name, seq, flops):
    assert budget(f"--model {name} --tokens {seq} --batch 3 --checkpointing")["flops"]["exact"] == flops


def test_the_largest_model_goes_by_the_advertised_memory(budget, cli):
    cluster = "--gpus 8 --precision fp32 --zero 3"
    assert budget(cluster)["max_parameters"] == 40 * 10**9
    assert "8 × 80 GB ÷ 16 B" in cli("budget", *cluster.split()).out


@pytest.mark.parametrize(
    ("card", "usable"),
    [("--gpu h100", 81_559 * 2**20), ("--gpu l4", 23_034 * 2**20), ("--gpu-memory 48GB", 48 * 10**9)],
)
def test_the_fit_goes_by_what_the_card_holds_less_the_allowance(budget, card, usable):
    most = (usable - CUDA_ALLOWANCE) // 16
    replies = [budget(f"{card} --gpus 1 --precision fp32 --params {most + more}") for more in (0, 1)]
    assert [reply["fits"] for reply in replies] == [True, False]
    assert replies[0]["gpu"]["usable"] == usable


def test_a_bare_count_earns_no_tick(budget, cli):
    line = "--params 1B --gpus 1"
    reply, said = budget(line), cli("budget", *line.split()).out
    assert (reply["fits"], reply["tight"], reply["verdict"], reply["method"]) == (True, False, "unknown", "count")
    assert "✓" not in said and "weights and their state fit" in said and "activations are unknown" in said


def test_a_verdict_that_needs_a_fused_update_says_so(budget, cli):
    line = "--model llama-2-7b --gpus 1 --precision bf16 --checkpointing --seq 512"
    assert budget(f"{line} --update foreach")["memory"]["peak"] == approx(67.4e9, rel=0.002)
    assert not budget(line)["needs_fused_update"]
    assert budget(f"{line} --gpu-memory 64GB")["needs_fused_update"]
    assert "foreach, needs 67.4 GB" in cli("budget", *line.split(), "--gpu-memory", "64GB").out


def test_a_verdict_that_ddps_default_would_spoil_says_so(budget):
    line = "--model llama-2-7b --gpus 8 --precision bf16 --checkpointing --seq 512"
    assert budget(line)["notes"] == budget(f"{line} --gpu-memory 64GB --gpu-peak 1P --zero 2")["notes"] == []
    (note,) = budget(f"{line} --gpu-memory 64GB --gpu-peak 1P")["notes"]
    assert "gradient_as_bucket_view=True" in note and "67.4 GB" in note


@pytest.mark.parametrize(
    ("line", "warned"),
    [
        ("--model toy-llama --precision fp32", True),
        ("--model toy-llama --precision fp16 --gpu t4 --measure", True),
        ("--model toy-llama --precision fp32 --attention plain", False),
        ("--model toy-llama", False),
        ("--model llama-2-7b --precision fp32", False),
    ],
)
def test_shared_keys_without_flash_attention_get_a_note(budget, line, warned):
    assert any("FlashAttention does not run" in note for note in budget(line)["notes"]) == warned


def test_a_custom_card_says_what_it_borrows_and_may_have_any_name(budget, cli):
    assert "H100 SXM's memory" in budget("--gpu-peak 155T")["notes"][0]
    assert "L4's speed" in budget("--gpu l4 --gpu-memory 48GB")["notes"][0]
    own = budget("--gpu 2080ti --gpu-memory 11GiB --gpu-peak 53.8T")
    assert (own["gpu"]["usable"], own["gpu"]["flop_per_s"], own["notes"]) == (11 * 2**30, 53.8e12, [])
    refusal = cli("budget", "--gpu", "2080ti", "--gpu-memory", "11GiB")
    assert refusal.code == 2 and "gpu-memory and gpu-peak" in refusal.err


def test_a_typed_shape_has_components_that_add_up(budget):
    reply = budget("--layers 48 --dim 1600 --heads 25 --ff 4*1600 --vocab 50257 --seq 2^10 --tokens 400e3*1024")
    parts = {part["name"]: part for part in reply["components"]}
    assert reply["parameters"] == sum(part["parameters"] for part in parts.values()) == 2_127_057_600
    assert parts["mlp"]["forward_flops"] == 48 * 3 * 2 * 1024 * 1600 * 6400
    assert reply["flops"]["exact"] == 3 * 400_000 * sum(part["forward_flops"] for part in parts.values())


@pytest.mark.parametrize("line", ["--model gpt2 --gpu t4", "--model llama-3-8b --lora 8 --seq 512", "--model toy-gpt"])
def test_the_largest_batch_fits_and_no_larger_one(budget, line):
    most = budget(f"{line} --batch max")
    assert most["fits"] and most["batch"] == most["largest_batch"]
    assert not budget(f"{line} --batch {most['batch'] + 1}")["fits"]


def test_a_length_beyond_the_learned_positions_gets_a_note_and_an_answer(budget):
    reply = budget("--model gpt2 --seq 2048")
    assert reply["seq"] == 2048 and any("1,024 learned positions" in note for note in reply["notes"])


def test_a_sliding_window_saves_flops_only_in_a_fused_kernel(budget):
    line = "--model mistral-7b --seq 32768 --tokens 1"
    fused, plain = (budget(f"{line} --attention {kind}")["flops"]["exact"] for kind in ("fused", "plain"))
    assert plain - fused == 12 * 32 * 4096 * (32_768 - 4096)


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        (
            "--model gpt2 --gpus 1 --gpu t4 --batch 64 --checkpointing --loss chunked --attention fused --seq 8192",
            "accumulate",
        ),
        ("--model llama-3-8b --gpus 1 --gpu 4090 --seq 512", "lora"),
        ("--params 1B --gpus 1 --gpu 3060", "gpu"),
        ("--model llama-3-8b --gpus 8 --zero 3 --checkpointing --seq 65536", "loss"),
    ],
)
def test_the_real_cure_is_among_the_fixes(budget, line, cure):
    assert any(cure in fix["changes"] for fix in budget(line)["fixes"])


def test_llama_keeps_what_transformers_does(budget):
    assert budget("--model llama-3-8b")["memory"]["activations"] == approx(57.1e9, rel=1e-3)


def test_eight_h100s_for_a_week(budget):
    assert budget("--gpus 8 --mfu 100%")["cluster"] == {"days": 7, "flops": approx(4.79e21, rel=1e-3)}


def test_a_throughput_gives_the_mfu_and_one_time(budget):
    reply = budget("--model llama-3-8b --gpus 8 --tokens 8.64B --tokens-per-second 50k")
    assert reply["days"] == {"six_nd": approx(2), "exact": approx(2)}
    assert reply["mfu"]["exact"] == approx(50_000 * 474_422_087_516_160 / 8192 / (8 * 989.4e12))
    assert reply["mfu"]["six_nd"] < reply["mfu"]["exact"]


@pytest.mark.parametrize(
    ("line", "dtype"), [("--precision fp32", "fp32"), ("--precision BF16", "bf16"), ("--gpu t4", "fp16")]
)
def test_the_peak_is_that_of_the_matmuls_format(budget, line, dtype):
    assert budget(line)["gpu"]["dtype"] == dtype


@pytest.mark.parametrize(
    "texts",
    [
        {},
        {"model": "llama-3-8b", "gpus": "8", "batch": "16", "attention": "plain"},
        {"model": "llama-3-70b", "gpus": "8", "zero": "3", "checkpointing": "on"},
        {"model": "gpt2", "gpus": "1", "gpu": "t4", "batch": "64"},
    ],
)
def test_each_fix_leaves_headroom_and_cannot_be_made_smaller(texts):
    def fits(changes):
        changed = work_out(read_plan(texts | {key: str(value) for key, value in changes.items()}))
        return changed.fits and not changed.tight

    fixes = work_out(read_plan(texts)).fixes
    assert fixes and not fits({})
    for fix in fixes:
        assert fits(fix.changes)
        if "accumulate" in fix.changes:
            # The batch is split, so that an update sees the same sequences.
            assert fix.changes["accumulate"] * fix.changes["batch"] == int(texts["batch"])
            assert not fits({**fix.changes, "batch": 2 * fix.changes["batch"]})
        for key, value in fix.changes.items():
            if "accumulate" in fix.changes and key in ("accumulate", "batch"):
                continue
            assert not fits({other: kept for other, kept in fix.changes.items() if other != key})
            if key in ("zero", "gpus", "batch"):
                assert not fits({**fix.changes, key: value + (1 if key == "batch" else -1)})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--gpus 0", "gpus"),
        ("--params seven", "seven"),
        ("--params 1e30", "limit"),
        ("--mfu 50", "40%"),
        ("--zero 4", "zero"),
        ("--model lama-3-8b", "llama-3-8b"),
        ("--model qwen3", "qwen3-8b"),
        ("--model Qwen/Qwen3-235B", "hf download Qwen/Qwen3-235B config.json"),
        ("--model runs/gpt2", "no folder runs/gpt2"),
        ("--model qwen3-8b --layers 2", "layers"),
        ("--model missing.json", "missing.json"),
        ("--model /dev/null", "regular file"),
        ("--params 7B --lora 8", "shape"),
        ("--params 7B --batch max", "shape"),
        ("--params 7B --measure", "shape"),
        ("--layers 4", "width"),
        ("--layers 4 --dim 100 --heads 7", "7 heads"),
        ("--gpu-memory 48", "48GB"),
        ("--gpu-peak 155", "155T"),
        ("--tokens 1/0", "zero"),
        ("--model gpt2 --params 7B", "not both"),
        ("--tokens-per-second 1T", "of the peak"),
        ("--optimizer adamm", "did you mean adam"),
    ],
)
def test_impossible_values_are_refused(cli, line, cause):
    done = cli("budget", *line.split())
    assert (done.code, done.out) == (2, "")
    assert cause in done.err


def test_a_tight_fit_says_so_and_the_first_fix_leaves_the_mathematics_alone(budget, cli):
    line = "--model llama-3-8b --gpus 8"
    assert budget(line)["fixes"][0]["changes"] == {"zero": 1, "checkpointing": True}
    assert budget(f"{line} --batch 2")["fixes"][0]["changes"].keys() == {"zero", "checkpointing"}
    tight = budget(f"{line} --zero 3")
    assert tight["fits"] and tight["tight"] and tight["fixes"][0]["changes"] == {"checkpointing": True}
    assert "Tight fit" in cli("budget", *line.split(), "--zero", "3").out


@pytest.mark.parametrize("zero", "0123")
@pytest.mark.parametrize("checkpointing", ["off", "on"])
def test_the_rows_add_up_to_the_headline(zero, checkpointing):
    worked = work_out(read_plan({"model": "llama-3-8b", "gpus": "8", "zero": zero, "checkpointing": checkpointing}))
    text = "\n".join(line.plain for line in budget_page(worked, "memory", 76, 14))
    labels = "|".join(part.in_words for part in PARTS)
    rows = [parse_size(amount, "row") for amount in re.findall(rf"(?m)^. (?:{labels}) +(\S+ \S+)", text)]
    assert len(rows) == len(PARTS) and sum(rows) == approx(worked.memory.peak, rel=0.005)


def test_the_overview_keeps_to_its_room_and_a_large_one_is_used():
    worked, chance = work_out(read_plan({"model": "llama-3-8b", "gpus": "8"})), random.Random(0)
    for _ in range(100):
        height = chance.randint(8, 60)
        assert len(budget_page(worked, "overview", chance.randint(56, 250), height)) <= height
    lines = [line.plain for line in budget_page(worked, "overview", 196, 40)]
    assert len(lines) > 34 and "2,541 days" in lines[0] and "Does not fit" in lines[3]
    assert re.search(r"A100 SXM 80GB +8,056 days", "".join(lines))
    assert re.search(r"ZeRO 3 +\S+ GB +⚠ Tight", "".join(lines))


def test_any_form_is_drawn_or_marked():
    chance, drawn = random.Random(0), 0
    texts = [
        "",
        "1",
        "1e-40",
        "1e9",
        "0.5",
        "99999999",
        "1e15",
        "gpt3",
        "[x]",
        "\0",
        "~nobody",
        "9" * 300,
        "é",
        "max",
        "2^9",
    ]
    for _ in range(200):
        form = {"model": chance.choice(["1", "7B", "gpt2", "mixtral-8x7b"])}
        form |= {option.key: chance.choice(option.choices or texts) for option in chance.sample(OPTIONS, 2)}
        form.pop("measure", None)
        try:
            budget = work_out(read_plan(form))
        except FieldError as error:
            assert error.keys and set(error.keys) <= {option.key for option in OPTIONS}
            continue
        assert budget_page(budget, chance.choice(VIEWS), chance.randint(1, 220), chance.randint(0, 50))
        drawn += 1
    assert drawn > 30


def test_the_text_shows_its_working(cli, assert_snapshot):
    line = "--model mixtral-8x7b --gpus 64 --precision amp --zero 2 --batch 2 --price 2.5 --tokens 2T --mfu 0.4"
    assert_snapshot("budget/mixtral.txt", cli("budget", *line.split()).out)


def test_it_loads_neither_torch_nor_textual():
    code = "import sys; from tensorscope.cli.main import main; main(['budget']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "144" in words and not {"torch", "numpy", "textual"} & set(words)
