"""The choices that decide what one training step costs."""

from dataclasses import dataclass

# How many tensors of the parameters' size each optimizer keeps.
OPTIMIZER_STATES = {"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "adamw": 2}
# How many more of them torch's foreach update makes, for all parameters at once.
_FOREACH_COPIES = {"sgd": 0, "momentum": 0, "adagrad": 2, "rmsprop": 1, "adam": 1, "adamw": 1}
LOSS_CHUNK = 1024
"""The tokens whose logits a chunked loss holds at once."""


@dataclass(frozen=True)
class Precision:
    """Bytes for each element."""

    weight: int
    """Also of a gradient, and of the residual stream."""
    compute: int
    state: int
    master: int = 0
    loss_scaling: bool = False
    """The matmuls run in float16 and not bfloat16. The loss is scaled up, so that small gradients do not vanish."""
    shard: int = 0
    """Under FSDP2, of the weights and gradients at rest. `weight` is then that of the gathered copy."""

    @property
    def stored(self) -> int:
        """Of a weight or a gradient between steps."""
        return self.shard or self.weight

    @property
    def autocast(self) -> bool:
        return self.compute != self.weight


PRECISIONS = {
    "fp32": Precision(weight=4, compute=4, state=4),
    "amp": Precision(weight=4, compute=2, state=4),
    "bf16": Precision(weight=2, compute=2, state=2),
    "master": Precision(weight=2, compute=2, state=4, master=4),
    "fp16": Precision(weight=4, compute=2, state=4, loss_scaling=True),
}


@dataclass(frozen=True)
class Recipe:
    optimizer: str = "adamw"
    precision: str = "fp32"
    batch: int = 1
    """Sequences on one GPU in one step."""
    seq: int = 1
    attention: str = "fused"
    checkpointing: bool = False
    # Train's built-in models leave the rest at their defaults.
    accumulate: int = 1
    """Batches whose gradients are added up before one update."""
    update: str = "fused"
    lora: int = 0
    """The rank of the adapters, or 0 to train every weight."""
    loss: str = "whole"
    fsdp: bool = False
    windowed: bool = False
    """Whether attention skips the keys outside the model's sliding window."""

    @property
    def tokens(self) -> int:
        return self.batch * self.seq

    @property
    def sizes(self) -> Precision:
        sizes = PRECISIONS[self.precision]
        return Precision(weight=sizes.compute, compute=sizes.compute, state=4, shard=4) if self.fsdp else sizes

    @property
    def adapters_copy_input(self) -> bool:
        """PEFT keeps its adapters in float32 and casts their input, so in mixed precision each saves its own copy."""
        return bool(self.lora and (self.sizes.master or self.sizes.autocast))

    @property
    def optimizer_bytes(self) -> int:
        """For each parameter, master weights included."""
        return self.sizes.master + OPTIMIZER_STATES[self.optimizer] * self.sizes.state

    @property
    def update_scratch_bytes(self) -> int:
        """For each element of the tensor being updated: a float32 gradient, and a root where no kernel is fused."""
        return self.sizes.master + (self.sizes.state if self.optimizer in ("adagrad", "rmsprop") else 0)

    @property
    def foreach_scratch_bytes(self) -> int:
        """For each trained parameter, since a foreach update works on all of them at once."""
        return self.sizes.master + _FOREACH_COPIES[self.optimizer] * self.sizes.state
