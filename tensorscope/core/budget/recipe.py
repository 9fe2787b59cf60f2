"""The choices that decide what one training step costs."""

from dataclasses import dataclass

# How many tensors of the parameters' size each optimizer keeps.
OPTIMIZER_STATES = {"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "adamw": 2}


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

    @property
    def tokens(self) -> int:
        return self.batch * self.seq

    @property
    def sizes(self) -> Precision:
        return PRECISIONS[self.precision]

    @property
    def optimizer_bytes(self) -> int:
        """For each parameter, master weights included."""
        return self.sizes.master + OPTIMIZER_STATES[self.optimizer] * self.sizes.state

    @property
    def update_scratch_bytes(self) -> int:
        """For each element of the tensor being updated: a float32 gradient, and a root where no kernel is fused."""
        return self.sizes.master + (self.sizes.state if self.optimizer in ("adagrad", "rmsprop") else 0)
