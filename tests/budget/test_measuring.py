import importlib.util
import json

import pytest
import torch
import transformers
from pytest import approx

from tensorscope.core.budget import measured
from tensorscope.core.budget.measured import NotMeasured, Variant
from tensorscope.core.budget.plan import read_plan
from tensorscope.core.budget.published import PUBLISHED
from tensorscope.engine.budget import measure
from tensorscope.engine.budget.build import build
from tests.budget.real_steps import budget_of, saved, tiny


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("qwen3-0.6b", 596_049_920),
        ("qwen3-1.7b", 1_720_574_976),
        ("qwen3-4b", 4_022_468_096),
        ("qwen3-8b", 8_190_735_360),
        ("qwen3-14b", 14_768_307_200),
        ("qwen3-32b", 32_762_123_264),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("gemma-3-4b", 3_880_263_168),
        ("gemma-3-12b", 11_766_034_176),
        ("gemma-3-27b", 27_009_346_304),
        ("gpt-oss-20b", 20_914_757_184),
        ("gpt-oss-120b", 116_829_156_672),
        ("deepseek-v3", 671_026_404_352),
    ],
)
def test_named_models_have_their_published_size(name, parameters):
    assert build(Variant(json.dumps(PUBLISHED[name]), 8, 2, 2, True, 0, False)).num_parameters() == parameters


def test_a_lora_run_of_qwen3_by_its_hub_name(cli):
    line = "budget --model Qwen/Qwen3-8B --lora 16 --gpus 1 --seq 2048 --checkpointing"
    reply = cli(*line.split(), "--json").json
    assert (reply["method"], reply["verdict"], reply["trainable_parameters"]) == ("measured", "fits", 43_646_976)
    assert "Measured for qwen3-8b, by a dry run of 1 layer in 36" in cli(*line.split()).out


def test_a_measurement_agrees_with_the_formula_on_a_window_and_on_experts(tmp_path):
    settings = {"model": saved(tmp_path, tiny("mixtral", sliding_window=16)), "seq": 128, "batch": 3}
    formula, counted = budget_of(**settings), budget_of(**settings, measure="on")
    assert counted.plan.passes.components == formula.plan.passes.components
    assert (counted.step, counted.plan.active_parameters) == (formula.step, formula.plan.active_parameters)
    assert counted.memory.peak == approx(formula.memory.peak, rel=0.1)


def test_the_formula_says_when_transformers_experts_need_more(tmp_path):
    settings = {"model": saved(tmp_path, tiny("mixtral")), "seq": 16, "batch": 128, "checkpointing": "on"}
    formula, counted = budget_of(**settings), budget_of(**settings, measure="on")
    assert counted.memory.peak > 1.05 * formula.memory.peak and "Turn on measure" in formula.notes[0]


def test_a_measurement_is_kept_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    texts = {"model": saved(tmp_path, tiny("qwen3")), "seq": "24"}
    first = budget_of(**texts)
    kept = measured.measurement_of(first.plan.model, first.plan.recipe)
    monkeypatch.setattr(measured, "_known", {})
    assert json.dumps(measured.measurement_of(first.plan.model, first.plan.recipe)) == json.dumps(kept)
    with pytest.raises(NotMeasured):
        read_plan(texts | {"seq": "25"})
    (file,) = (tmp_path / "tensorscope" / "measured").iterdir()
    for damage in ("", "[]", "[[[1]]]", "3", file.read_text()[:-9]):
        file.write_text(damage)
        monkeypatch.setattr(measured, "_known", {})
        with pytest.raises(NotMeasured):
            measured.measurement_of(first.plan.model, first.plan.recipe)


def test_code_that_a_config_names_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tiny("qwen3", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    budget = budget_of(model=saved(tmp_path, config), seq=16)
    assert any("auto_map" in note for note in budget.notes) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "word"),
    [
        (tiny("llama", quantization_config={"quant_method": "fp8"}), "quantization_config (fp8)"),
        (tiny("qwen3", quantization_config={"quant_method": "awq"}), "quantization_config (awq)"),
        (tiny("llama", compression_config={"quant_method": "compressed-tensors"}), "compression_config"),
        (tiny("llama", quantization={"bits": 4}), "unquantized"),
        (tiny("llama", attention_dropout=0.1), "dropout"),
        (tiny("llama", architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        (tiny("gpt2", add_cross_attention=True), "add_cross_attention"),
    ],
)
def test_a_key_that_is_not_followed_gets_a_note(tmp_path, config, word):
    assert any(word in note for note in budget_of(model=saved(tmp_path, config), seq=16).notes)


def test_a_model_with_a_vision_tower_is_counted_without_it(tmp_path):
    text = tiny(
        "qwen3_vl_text", rope_parameters={"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    )
    config = {"model_type": "qwen3_vl", "text_config": text, "vision_config": {"depth": 1}}
    budget = budget_of(model=saved(tmp_path, config), seq=16)
    alone = budget_of(model=saved(tmp_path, tiny("qwen3")), seq=16)
    assert (budget.plan.parameters, budget.step) == (alone.plan.parameters, alone.step)
    assert any("without vision_config" in note for note in budget.notes)


@pytest.mark.parametrize(("kind", "text", "tied"), [("llava", "qwen2", True), ("gemma3", "gemma3_text", False)])
def test_a_nested_config_is_tied_as_transformers_ties_it(kind, text, tied):
    config = {"model_type": kind, "tie_word_embeddings": tied, "text_config": tiny(text)}
    ours = build(Variant(json.dumps(config), 8, 2, 2, True, 0, False))
    with torch.device("meta"):
        whole = transformers.AutoModelForImageTextToText.from_config(transformers.AutoConfig.for_model(**config))
    for model in (ours, whole):
        assert (model.lm_head.weight is model.get_input_embeddings().weight) == tied


def test_gemma_by_name_says_that_its_vision_tower_is_left_out():
    assert any("without vision_config" in note for note in budget_of(model="gemma-3-4b", seq=16).notes)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba"}, "mamba has no attention"),
        ({"model_type": "t5"}, "decoder-only"),
        ({"model_type": "my_own", "auto_map": {"AutoConfig": "own.Config"}}, "no remote code"),
        ({"model_type": "brand_new_lm"}, "newer transformers"),
        ({"model_type": "qwen3_mo"}, "qwen3_moe"),
        (tiny("qwen3", hidden_size="wide"), "hidden_size"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_its_cause(cli, tmp_path, config, cause):
    done = cli("budget", "--model", saved(tmp_path, config))
    assert (done.code, done.out) == (2, "") and cause in done.err


def test_without_transformers_the_extra_is_named_and_presets_still_answer(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "transformers" else find(name, *rest)
    )
    done = cli("budget", "--model", "gemma-3-4b")
    assert done.code == 2 and "transformers" in done.err and "[models]" in done.err
    assert cli("budget", "--model", "llama-3-8b").code == 0


def test_a_fix_that_cannot_be_measured_does_not_cost_the_answer(cli, tmp_path, monkeypatch):
    def only_this_length(variant, progress, measure=measure.measure):
        if variant.seq != 4096:
            raise RuntimeError("no other length")
        return measure(variant, progress)

    monkeypatch.setattr(measure, "measure", only_this_length)
    line = "--seq 4096 --attention plain --gpus 1 --gpu-memory 1.001GB --json"
    reply = cli("budget", "--model", saved(tmp_path, tiny("qwen3")), *line.split()).json
    assert not reply["fits"] and any("could not be measured" in note for note in reply["notes"])
