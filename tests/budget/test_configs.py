import json
import random
from dataclasses import replace

import pytest

from tensorscope.core.budget.configs import find_model, from_config
from tensorscope.core.budget.models import PRESETS
from tensorscope.core.budget.plan import read_plan
from tensorscope.core.budget.run_cost import work_out
from tensorscope.core.errors import InputError

SMALL_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "_name_or_path": "modèles/petit",
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
    "rope_scaling": None,
    "extras": {"nested": [1, 2]},
}
NEMO = {"model_type": "mistral", "hidden_size": 5120, "head_dim": 128, "num_hidden_layers": 40, "vocab_size": 131072}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gpt2", 124_439_808),
        ("gpt2-medium", 354_823_168),
        ("gpt2-large", 774_030_080),
        ("gpt2-xl", 1_557_611_200),
        ("gpt3", 174_604_259_328),
        ("Llama-2-7B", 6_738_415_616),
        ("llama_3_8b", 8_030_261_248),
        ("llama-3-70b", 70_553_706_496),
        ("llama-3.1-405b", 405_853_388_800),
        ("mistral-7b", 7_241_732_096),
        ("mixtral-8x7b", 46_702_792_704),
        ("qwen2.5-0.5b", 494_032_768),
    ],
)
def test_presets_have_their_published_size(name, parameters):
    assert find_model(name, PRESETS).parameters == parameters


@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (SMALL_LLAMA, 134_515_008),
        (NEMO, 12_247_782_400),
        ({"model_type": "gpt2", "n_inner": None, "n_ctx": 1024}, 124_439_808),
        ({"model_type": "gpt2", "num_hidden_layers": 6}, 81_912_576),
        ({"model_type": "gpt2", "tie_word_embeddings": False}, 124_439_808 + 50_257 * 768),
        ({"model_type": "llama", "head_dim": None, "num_key_value_heads": None}, 6_738_415_616),
        ({"model_type": "llama", "attention_bias": True}, 6_738_415_616 + 32 * 4 * 4096),
        ({"model_type": "llama", "mlp_bias": True}, 6_738_415_616 + 32 * (2 * 11_008 + 4096)),
        ({"model_type": "mistral", "attention_bias": True, "hidden_size": 4096.0}, 7_241_732_096),
        ({"model_type": "mixtral", "sliding_window": None}, 46_702_792_704),
    ],
)
def test_omitted_and_null_keys_mean_what_they_do_in_transformers(config, parameters):
    assert from_config(config, "x").parameters == parameters


def test_only_the_chosen_experts_are_active():
    assert PRESETS["mixtral-8x7b"].active_parameters == 12_879_925_248


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("newline", "indent"), [("\n", None), ("\r\n", 2), ("\r", "\t")])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding, newline, indent):
    text = json.dumps(dict(reversed(SMALL_LLAMA.items())), indent=indent, ensure_ascii=False)
    (tmp_path / "config.json").write_text(text, encoding=encoding, newline=newline)
    assert replace(find_model(str(tmp_path), PRESETS), name="x") == from_config(SMALL_LLAMA, "x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"hidden_size": 8}', "no model_type"),
        ("[1]", "JSON object"),
        ('{"model_type": "llama",', "not valid JSON"),
        ('{"model_type": "llama", "hidden_size": null}', "hidden_size"),
        ('{"model_type": "llama", "hidden_size": "4096"}', "hidden_size"),
        ('{"model_type": "llama", "vocab_size": NaN}', "vocab_size"),
        ('{"model_type": "llama", "num_hidden_layers": true}', "num_hidden_layers"),
        ('{"model_type": "llama", "num_key_value_heads": 5}', "num_key_value_heads"),
        ('{"model_type": "llama", "tie_word_embeddings": "no"}', "tie_word_embeddings"),
        ('{"model_type": "gpt2", "n_head": 7}', "n_head 7"),
        ('{"peft_type": "LORA", "r": 16}', "base model"),
        ('{"model_type": "qwen3", "num_hidden_layers": 5000}', "1,000"),
        ('{"model_type": "mixtral", "num_experts_per_tok": 9}', "num_experts_per_tok"),
    ],
)
def test_a_bad_config_is_refused_by_name(cli, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    done = cli("budget", "--model", tmp_path / "bad.json")
    assert (done.code, done.out) == (2, "")
    assert cause in done.err and "bad.json" in done.err


def test_any_config_is_answered_or_refused():
    chance, answered = random.Random(0), 0
    keys = [*SMALL_LLAMA, "head_dim", "n_embd", "n_head", "n_inner", "num_local_experts", "num_experts_per_tok"]
    values = [None, True, 0, -1, 1, 2, 64, 1.5, 10**9, 10**400, float("inf"), "8", [], {}]
    for _ in range(150):
        config = {"model_type": chance.choice(["gpt2", "llama", "mistral", "mixtral", "qwen2"])}
        config |= {key: chance.choice(values) for key in chance.sample(keys, 2)}
        try:
            model = from_config(config, "x")
        except InputError:
            continue
        budget = work_out(replace(read_plan({"zero": "3"}), model=model, parameters=model.parameters))
        assert 0 < model.matmul_weights <= model.active_parameters <= model.parameters
        assert budget.memory.peak >= budget.memory.parameters + budget.memory.optimizer + budget.memory.gradients
        answered += 1
    assert answered > 20
