"""Run one layer of each kind, and let it stand for all those like it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tensorscope.core.budget.measured import WINDOW_NEEDS_FLASH, MeasuredPasses, Variant
from tensorscope.core.budget.passes import ComponentKind
from tensorscope.core.errors import InputError, TensorscopeError
from tensorscope.core.text.units import listing
from tensorscope.engine.budget.build import build, make_fake, offline_and_quiet
from tensorscope.engine.budget.kernels import FUSED_ATTENTION, stand_ins
from tensorscope.engine.budget.lora import Adapter
from tensorscope.engine.budget.recorder import PassRecorder, RunningBlock
from tensorscope.engine.observe.fake import fake_mode
from tensorscope.engine.observe.mode import Observer
from tensorscope.protocol.base import OnProgress

# Tried in this order on a module's name and class, since a norm is often named after its neighbour.
_COMPONENT_WORDS = {
    ComponentKind.NORMS: re.compile(r"norm", re.I),
    ComponentKind.MLP: re.compile(r"mlp|moe\b|moeblock|expert|router|feed_?forward|ffn|^fc\d", re.I),
    ComponentKind.ATTENTION: re.compile(r"attn|attention", re.I),
    ComponentKind.EMBEDDING: re.compile(r"embedding", re.I),
}
_LAYER_NUMBER = re.compile(r"idx|index|_id$|number")


def measure(variant: Variant, progress: OnProgress) -> MeasuredPasses:
    progress("building the model")
    with offline_and_quiet():
        return _Run(variant, progress).measure()


class _Run:
    def __init__(self, variant: Variant, progress: OnProgress) -> None:
        self._variant, self._progress = variant, progress
        self._model = build(variant)
        self._components = _components(self._model)
        weights = list(self._model.parameters())
        self._batch = _unrelated_prime({variant.seq, *(size for weight in weights for size in weight.shape)})
        self._recorder = PassRecorder(self._batch, weights, self._component_of)
        self._called: set[nn.Module] = set()
        self._layer_blocks: dict[object, RunningBlock] = {}
        self._last_result: object = None
        self._idle: dict[tuple[nn.Module, RunningBlock], int] = {}
        """The parameters of the experts that a token does not meet."""
        self._experts = 0

    def measure(self) -> MeasuredPasses:
        with fake_mode() as fake, stand_ins(self._recorder.count_flops, self._note_rows):
            make_fake(self._model)
            self._forward_and_backward()
        return self._passes(read_values=bool(fake.made_up))

    def _component_of(self, module: nn.Module) -> ComponentKind:
        return self._components.get(module, ComponentKind.OTHER)

    def _forward_and_backward(self) -> None:
        model, recorder, variant = self._model, self._recorder, self._variant
        recorder.blocks[0].weights = _parameters(model.get_input_embeddings())
        for layer in _layers(model):
            layer.forward = partial(self._run_or_skip, layer, layer.forward)
        head = model.get_output_embeddings()
        head.register_forward_pre_hook(self._begin_head)
        autocast = variant.compute_bytes != variant.weight_bytes
        with Observer(recorder, storages=recorder.storages) as observer:
            tokens = torch.zeros(self._batch, variant.seq, dtype=torch.long)
            # A cache of cast weights would outlive what a checkpoint frees.
            with torch.autocast("cpu", torch.bfloat16, autocast, cache_enabled=False):
                loss = model(input_ids=tokens, labels=tokens, return_dict=True).loss
            recorder.begin_backward()
            self._progress("running backward")
            loss.backward()
        if observer.bugs:
            raise TensorscopeError(observer.bugs[0])
        for weight in model.parameters():
            if weight.grad is not None:
                recorder.note_gradient(weight.grad)

    def _run_or_skip(self, layer: nn.Module, forward: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        if layer in self._called:
            raise InputError("it runs a layer more than once, which cannot be scaled from a few layers")
        self._called.add(layer)
        kind = _kind_of(layer)
        if block := self._layer_blocks.get(kind):
            block.repeats += 1
        else:
            self._progress(f"running layer {len(self._called)}")
            stream = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
            self._layer_blocks[kind] = self._recorder.begin_block(_parameters(layer), stream.nbytes)
            self._last_result = None
            self._last_result = forward(*args, **kwargs)
            self._recorder.begin_block()
        return self._last_result

    def _begin_head(self, head: nn.Module, inputs: object) -> None:
        self._last_result = None
        self._recorder.begin_block(_parameters(head))

    def _note_rows(self, module: nn.Module, rows: int, experts: int) -> None:
        each = sum(weight.numel() for weight in module.parameters(recurse=False)) // experts
        self._experts = experts
        chosen = rows // (self._batch * self._variant.seq)
        self._idle[module, self._recorder.blocks[-1]] = each * (experts - chosen)

    def _passes(self, read_values: bool) -> MeasuredPasses:
        model, blocks = self._model, self._recorder.blocks
        parameters: Counter[ComponentKind] = Counter()
        for name, weight in model.named_parameters():
            parameters[self._component_of(model.get_submodule(name.rpartition(".")[0]))] += weight.numel()
        flops = {kind: sum(b.repeats * b.forward_flops[kind] for b in blocks) // self._batch for kind in ComponentKind}
        trained = [weight.numel() for weight in model.parameters() if weight.requires_grad]
        idle = sum(block.repeats * amount for (_, block), amount in self._idle.items())
        vocabulary, dim = model.get_output_embeddings().weight.shape
        return MeasuredPasses(
            blocks=tuple(self._recorder.measured_blocks()),
            components={kind: (parameters[kind], flops[kind]) for kind in flops if parameters[kind] or flops[kind]},
            backward_flops=sum(block.repeats * block.backward_flops for block in blocks) // self._batch,
            trained=sum(trained),
            active_parameters=parameters.total() - parameters[ComponentKind.ADAPTERS] - idle,
            largest_tensor=max(trained),
            dim=dim,
            vocabulary=vocabulary,
            experts=self._experts,
            shares_keys=any(getattr(module, "num_key_value_groups", 1) > 1 for module in model.modules()),
            model_class=type(model).__name__,
            version=transformers.__version__,
            notes=tuple(self._notes(read_values)),
        )

    def _notes(self, read_values: bool) -> Iterator[str]:
        model, config = self._model, self._model.config.get_text_config()
        attention = config._attn_implementation
        if self._variant.fused_attention and attention == "eager":
            yield "transformers has no fused attention for this model, so plain attention was counted."
        elif attention == FUSED_ATTENTION and not model._supports_sdpa:
            yield "This model runs plain attention unless you ask transformers for a flash or flex kernel."
        seq = self._variant.seq
        if attention == FUSED_ATTENTION and model._supports_sdpa and _is_below(config, "sliding_window", seq):
            yield WINDOW_NEEDS_FLASH
        for key in ("attention_chunk_size", "index_topk"):
            if _is_below(config, key, seq):
                yield f"Attention's FLOPs are counted in full, although {key} lets a kernel skip some."
        if not self._idle and any(type(module).__name__.endswith("Experts") for module in model.modules()):
            yield "transformers runs every expert on every token in this model, and that is what was counted."
        if read_values:
            yield "Its code branches on values that a run without data lacks, so some of its work may be missed."
        if any(isinstance(module, nn.Conv1d) for module in model.modules()):
            yield "Its convolutional or recurrent layers were counted in plain PyTorch. Their own kernels need less."
        if uncounted := self._recorder.uncounted:
            yield f"The FLOPs leave out {listing(sorted(uncounted))}, for lack of a formula."


def _is_below(config: Any, key: str, seq: int) -> bool:
    value = vars(config).get(key)
    return isinstance(value, int) and 0 < value < seq


def _parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _unrelated_prime(sizes: set[int]) -> int:
    primes = (number for number in count(3) if all(number % factor for factor in range(2, number)))
    return next(prime for prime in primes if all(size % prime for size in sizes if size))


def _layers(model: nn.Module) -> nn.ModuleList:
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module)]
    if not lists:
        raise InputError("it has no layers")
    return max(lists, key=_parameters)


def _kind_of(layer: nn.Module) -> object:
    """Equal for layers that do the same work: their classes, shapes and settings, apart from their number."""
    shapes = [weight.shape for weight in layer.parameters()]
    settings = [
        (type(module), name, value)
        for module in layer.modules()
        for name, value in vars(module).items()
        if isinstance(value, int | str | None) and not _LAYER_NUMBER.search(name)
    ]
    return tuple(shapes), tuple(settings)


def _components(model: Any) -> dict[nn.Module, ComponentKind]:
    """A module belongs where its parent does, or else where its name and class say."""
    kinds = {model: ComponentKind.OTHER, model.get_output_embeddings(): ComponentKind.HEAD}
    layers = set(_layers(model))
    for parent in model.modules():
        for name, module in parent.named_children():
            kind = ComponentKind.ADAPTERS if isinstance(module, Adapter) else kinds[parent]
            if kind is ComponentKind.OTHER and layers.isdisjoint(module.modules()):
                words = f"{name} {type(module).__name__}"
                kind = next((kind for kind, pattern in _COMPONENT_WORDS.items() if pattern.search(words)), kind)
            kinds.setdefault(module, kind)
    return kinds
