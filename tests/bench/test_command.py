import json
import random
from dataclasses import replace

import pytest

from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tensorscope.engine.bench import runner
from tensorscope.protocol.bench_file import load_run, run_fields, save_run
from tensorscope.protocol.json_output import to_json
from tensorscope.render.bench.report import report
from tests.bench.samples import A100, RECORDED, SCHEMA_1, made_up, throttled

H100 = find_gpu("h100")
QUICK = ("bench", "--device", "cpu", "--seconds", "60", "--shape", "8x16x24")
pytestmark = pytest.mark.usefixtures("brief")


def test_json_holds_the_arithmetic_and_is_the_saved_file(cli, tmp_path):
    path = tmp_path / "run.json"
    reply = cli(*QUICK, "--dtype", "torch.FLOAT", "--dtype", "tf32", "--save", path, "--json").json
    assert (reply["schema"], reply["device"], reply["against"]) == (1, "cpu", "H100 SXM")
    row = reply["results"][0]
    assert (row["dtype"], row["m"], row["k"], row["n"], row["path"]) == ("float32", 8, 16, 24, "matmul")
    assert row["flops"] == 6144 and row["flop_per_s"] == 6144 / row["seconds"] and row["samples"] >= 1
    assert row["mfu"] is None and row["mfu_against"] == pytest.approx(row["flop_per_s"] / 66.9e12)
    assert reply["skipped"][-1]["dtype"] == "tf32"
    assert json.loads(path.read_text()) == reply
    assert cli("bench", "--load", path, "--json").json == reply | {"recorded": True}


def test_an_interrupt_prints_the_rows_so_far(cli, monkeypatch):
    def interrupted(self, case, until, allowance):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner.Runner, "_attempt", interrupted)
    done = cli(*QUICK, "--dtype", "tf32", "--dtype", "bf16")
    assert done.code == 130 and "Stopped after 1 of 2" in done.out


def test_a_file_that_cannot_be_saved_is_refused_before_the_run(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(runner.Runner, "run", lambda self: pytest.fail("it ran"))
    (kept := tmp_path / "kept.json").write_bytes(RECORDED.read_bytes())
    for target in (tmp_path / "no" / "such.json", kept):
        done = cli(*QUICK, "--compare", kept, "--save", target)
        assert done.code == 2 and "cannot write" in done.err
    assert kept.read_bytes() == RECORDED.read_bytes()


def test_kernels_batches_and_a_sustained_run_are_reported_and_saved(cli, tmp_path):
    path, plan = tmp_path / "run.json", ("--shape", "2x8x16x24", "--kernel", "relu", "--kernel", "copy")
    reply = cli(
        *QUICK[:-2], *plan, "--dtype", "fp32", "--dtype", "int8", "--sustain", 0.05, "--save", path, "--json"
    ).json
    assert [(row["batch"], row["flops"]) for row in reply["results"]] == [(2, 2 * 6144)]
    assert reply["planned"] == len(reply["results"]) + len(reply["skipped"]) == 2
    assert [(row["kernel"], row["bytes"]) for row in reply["kernels"]] == [("copy", 3072), ("relu", 3072)]
    assert all(row["bytes_per_s"] == 3072 / row["seconds"] for row in reply["kernels"])
    assert len(reply["skipped_kernels"]) == 2 and reply["sustained"]["points"][-1]["at"] >= 0.05
    assert cli("bench", "--load", path, "--json").json == reply | {"recorded": True}


def test_a_throttled_card_is_explained(cli, tmp_path):
    save_run(path := tmp_path / "gpu.json", throttled(), H100)
    assert load_run(path) == replace(throttled(), recorded=True)
    text = " ".join(cli("bench", "--load", path, "--against", "a100").out.split())
    assert "800 TFLOP/s MFU 80.9 % A100: 2.6× slower" in text and "since a faster device ran it" in text
    assert "CUDA 13.0, driver 580.1" in text and "Something else is here." in text
    assert "20 % less than in short bursts. The card lowered its clock" in text and "power 300 → 700 W" in text


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (("--shape", "0x4x4"), "shape"),
        (("--against", "h1000"), "H100"),
        (("--dtype", "bf61"), "bf16"),
        (("--layout", "sideways"), "layout"),
        (("--device", "tpu"), "cpu"),
        (("--kernel", "tanh"), "relu"),
        (("--sustain", "1e9"), "sustain"),
        (("--compare", "absent.json"), "absent.json"),
        (("--load", "missing.json"), "missing.json"),
        (("--load", RECORDED, "--shape", "8"), "--shape"),
    ],
)
def test_refusals_name_the_cause(cli, args, named):
    done = cli("bench", *args)
    assert done.code == 2 and named in done.err and not done.out


def test_the_text_of_a_recorded_run(cli, assert_snapshot):
    assert_snapshot("bench/report.txt", cli("bench", "--load", RECORDED).out)
    assert cli("bench", "--load", RECORDED, "--ascii").out.isascii()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_schema_1_still_loads(tmp_path, encoding):
    path = tmp_path / "résultats.json"
    path.write_text(SCHEMA_1.read_text(), encoding=encoding, newline="\r\n")
    fields = json.loads(to_json(run_fields(load_run(path), H100)))
    assert holds(fields, json.loads(SCHEMA_1.read_text()) | {"recorded": True})


def holds(new, old):
    """Whether all that is in `old` is also in `new`."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_run_from_a_gpu_keeps_its_own_peak(cli, tmp_path):
    path = tmp_path / "gpu.json"
    save_run(path, made_up(A100, (1000, 1000, 1000, 2e9 / 156e12)), H100)
    (row,) = cli("bench", "--load", path, "--json").json["results"]
    assert (row["mfu"], row["mfu_against"]) == pytest.approx((0.5, 156 / 989.4))
    text = " ".join(cli("bench", "--load", path).out.split())
    assert "MFU 50 % of this A100 SXM 80GB's dense bf16 peak, 312 TFLOP/s" in text
    assert "Recorded" in text and "pageable 10 GB/s, pinned 40 GB/s (4.0×)" in text
    assert cli("bench", "--load", path, "--against", "t4", "--json").json["results"][0]["mfu_against"] is None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda run: run.clear(), "schema is missing"),
        (lambda run: run.update(schema=2), "schema 2"),
        (lambda run: run["results"][0].update(seconds=0), r"results\[0\].seconds must be a number"),
        (lambda run: run["results"][0].update(dtype="int8"), "dtype must be one of"),
        (lambda run: run["machine"].pop("name"), "machine.name is missing"),
    ],
)
def test_a_broken_file_says_where(tmp_path, change, named):
    run = json.loads(SCHEMA_1.read_text())
    change(run)
    (path := tmp_path / "broken.json").write_text(json.dumps(run))
    with pytest.raises(InputError, match=named):
        load_run(path)


def test_any_damage_is_refused_or_drawn(tmp_path):
    generator, path, drawn = random.Random(0), tmp_path / "damaged.json", 0
    oddities = [None, True, -1, 0, 1, 2**31 - 1, 10**400, 1e-12, 1e30, float("nan"), "", "[b]\x1b", [], [[]], {}]
    samples = [SCHEMA_1.read_text(), to_json(run_fields(throttled(), H100))]
    for _ in range(150):
        run = json.loads(generator.choice(samples))
        rows = [row for key in ("results", "skipped", "kernels", "baselines", "transfers") for row in run.get(key, [])]
        rows += [run["sustained"], *run["sustained"]["points"]] if "sustained" in run else []
        target = generator.choice([run, run["machine"], *rows])
        target[generator.choice(list(target))] = generator.choice(oddities)
        path.write_text(json.dumps(run))
        try:
            loaded = load_run(path)
        except InputError:
            continue
        drawn += 1
        assert not any("\x1b" in str(part) for part in report(loaded, H100, 80, saved=loaded).renderables)
    assert 15 < drawn < 135
