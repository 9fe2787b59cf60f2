"""Real training steps of transformers' models, and what Budget says of them."""

import json
from contextlib import nullcontext

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

from tensorscope.core.budget.measured import NotMeasured, remember
from tensorscope.core.budget.plan import read_plan
from tensorscope.core.budget.recipe import LOSS_CHUNK
from tensorscope.core.budget.run_cost import work_out
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.budget import MeasureModel

_SHAPE = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 4, "vocab_size": 256, "pad_token_id": 0}
_SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 48}
_LATENT = {"kv_lora_rank": 16, "q_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
_LATENT |= {"head_dim": 8, "num_key_value_heads": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 2}
_OWN_KEYS = {
    "gpt2": {"resid_pdrop": 0.0, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "activation_function": "gelu"},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"num_experts": 8, **_EXPERTS},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "deepseek_v3": {"n_routed_experts": 8, **_EXPERTS, **_LATENT},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
}


def tiny(kind, **changes):
    return {"model_type": kind, **_SHAPE, **_OWN_KEYS.get(kind, {}), **changes}


def saved(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def budget_of(**settings):
    texts = {"gpus": "1"} | {key.replace("_", "-"): str(value) for key, value in settings.items()}
    while True:
        try:
            return work_out(read_plan(texts))
        except NotMeasured as missing:
            remember(missing.variant, answer(MeasureModel(missing.name, missing.variant), Context()))


def real_model(config, dtype=torch.float32, attention="fused", checkpointing="off"):
    config = transformers.AutoConfig.for_model(**config, use_cache=False)
    implementation = "sdpa" if attention == "fused" else "eager"
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=implementation)
    if checkpointing == "on":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


class WithAdapter(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False, dtype=base.weight.dtype)
        self.up = nn.Linear(rank, base.out_features, bias=False, dtype=base.weight.dtype)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def add_lora(model, rank):
    model.requires_grad_(False).enable_input_require_grads()
    for name, module in list(model.model.named_modules()):
        if isinstance(module, nn.Linear):
            model.model.set_submodule(name, WithAdapter(module, rank))


def chunked_loss(model, tokens):
    def one(hidden, targets):
        return F.cross_entropy(model.lm_head(hidden).float(), targets)

    hidden = model.model(tokens).last_hidden_state.flatten(0, 1)
    pairs = zip(hidden.split(LOSS_CHUNK), tokens.flatten().split(LOSS_CHUNK), strict=True)
    return sum(checkpoint(one, *pair, use_reentrant=False) for pair in pairs)


class Tally(Subscriber):
    """The FLOPs, and the most bytes that were alive at once."""

    def __init__(self):
        self.sizes, self.now, self.peak, self.flops = {}, 0, 0, 0

    def allocated(self, storage, event):
        self.sizes[storage] = storage.nbytes
        self.now += storage.nbytes
        self.peak = max(self.peak, self.now)

    def resized(self, storage, old_nbytes):
        self.freed(storage)
        self.allocated(storage, None)

    def freed(self, storage):
        self.now -= self.sizes.pop(storage, 0)

    def after(self, event):
        self.flops += event.flops or 0


def real_step(model, optimizer, batch, seq, accumulate=1, loss="whole"):
    """The tally of the second step, which finds the optimizer's state in place."""
    tokens, tally = torch.randint(1, 100, (batch, seq), generator=torch.Generator().manual_seed(0)), Tally()
    for observer in (None, Observer(tally)):
        with observer or nullcontext():
            state = [tensor for kept in optimizer.state.values() for tensor in kept.values()]
            for tensor in (*model.parameters(), *state) if observer else ():
                observer.storages.within(tensor)
            for _ in range(accumulate):
                (chunked_loss(model, tokens) if loss == "chunked" else model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
    return tally
