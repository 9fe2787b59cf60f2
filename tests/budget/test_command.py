import random
import re
import subprocess
import sys

import pytest
from pytest import approx

from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import OPTIONS, read_plan
from tensorscope.core.budget.run_cost import work_out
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


def test_the_largest_model_fits_and_no_larger_one(budget):
    cluster = "--gpus 8 --precision fp32 --zero 3"
    assert budget(cluster)["max_parameters"] == 40 * 10**9
    assert [budget(f"{cluster} --params {40 * 10**9 + more}")["fits"] for more in (0, 1)] == [True, False]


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
        for key, value in fix.changes.items():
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
        ("--model missing.json", "missing.json"),
        ("--model /dev/null", "regular file"),
        ("--model gpt2 --seq 2048", "1,024 learned positions"),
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
    text = "\n".join(line.plain for line in budget_page(worked, "overview", 76, 14))
    rows = [parse_size(amount, "row") for amount in re.findall(rf"(?m)^. (?:{'|'.join(PARTS)}) +(\S+ \S+)", text)]
    assert len(rows) == len(PARTS) and sum(rows) == approx(worked.memory.peak, rel=0.005)


def test_the_overview_keeps_to_its_room_and_a_large_one_is_used():
    worked, chance = work_out(read_plan({"model": "llama-3-8b", "gpus": "8"})), random.Random(0)
    for _ in range(100):
        height = chance.randint(8, 60)
        assert len(budget_page(worked, "overview", chance.randint(56, 250), height)) <= height
    lines = [line.plain for line in budget_page(worked, "overview", 196, 40)]
    assert len(lines) > 34 and "2,541 days" in lines[0] and "Does not fit" in lines[0]
    assert re.search(r"A100 SXM 80GB +8,056 days", "".join(lines))
    assert re.search(r"ZeRO 3 +79.6 GB +⚠ Tight", "".join(lines))


def test_any_form_is_drawn_or_marked():
    chance, drawn = random.Random(0), 0
    texts = ["", "1", "1e-40", "1e9", "0.5", "99999999", "1e15", "gpt3", "[x]", "\0", "~nobody", "9" * 300, "é"]
    for _ in range(300):
        form = {"model": chance.choice(["1", "7B", "gpt2", "mixtral-8x7b"])}
        form |= {option.key: chance.choice(option.choices or texts) for option in chance.sample(OPTIONS, 3)}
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
