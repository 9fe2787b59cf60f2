"""A suggestion is for a misspelling, and never for another thing with a similar name."""

import pytest

from tensorscope.core.errors import InputError
from tensorscope.core.formats import find_format
from tensorscope.core.text.names import misspelt, short_name

CARDS = ["H100", "H100 PCIe", "GH200", "NVIDIA B200", "4090", "RTX 4090", "L40S", "L4", "MI300X", "Tesla T4"]
WORDS = ["show", "adam", "adamw", "cpu", "toy-llama", "llama-3-8b", "h.0.attn.bias"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("h100 pcei", "H100 PCIe"),
        ("rxt4090", "RTX 4090"),
        ("shwo", "show"),
        ("cpi", "cpu"),
        ("toylama", "toy-llama"),
        ("lama-3-8b", "llama-3-8b"),
        ("h.0.atn.bias", "h.0.attn.bias"),
    ],
)
def test_a_slip_of_the_keys_is_recognized(typed, meant):
    assert misspelt(typed, CARDS + WORDS) == meant


@pytest.mark.parametrize(
    "typed",
    [
        *["4080", "RTX 4080", "RTX 4090 D", "4900", "H800", "H800 PCIe", "A100", "B100", "GB200", "NVIDIA GB200"],
        *["L40", "MI300A", "Tesla P4", "adamax", "nadam", "xpu", "llama-2-8b", "llama-3.1-8b", "h.1.attn.bias", ""],
    ],
)
def test_another_thing_is_not_suggested(typed):
    assert misspelt(typed, CARDS + WORDS) is None


@pytest.mark.parametrize(("typed", "meant"), [("bfloat17", "bfloat16"), ("torch.flaot32", "float32"), ("pf16", "fp16")])
def test_a_misspelt_dtype(typed, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        find_format(typed)


@pytest.mark.parametrize(
    "typed", ["int2", "int7", "uint4", "qint8", "fp24", "mxint8", "nvfp8", "q4_k", "e3m4", "int128"]
)
def test_a_dtype_that_we_lack_gets_no_suggestion(typed):
    with pytest.raises(InputError, match="choose from"):
        find_format(typed)


def test_a_short_name_keeps_what_tells_layers_apart():
    name = "model.layers.26.post_attention_layernorm.weight"
    assert short_name(name, 44) == "…layers.26.post_attention_layernorm.weight"
    assert short_name(name, 24) == "…26.post_a…ernorm.weight"
    for odd in (name, "x" * 500, "." * 500, "1." * 99, "a.bb.ccc.dddddddd.7"):
        assert all(len(short_name(odd, most)) <= most for most in range(1, 60))
