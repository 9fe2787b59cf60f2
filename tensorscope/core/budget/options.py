"""Settings as text. One table gives a command its flags and a pane its fields."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tensorscope.core.budget.models import Model, Transformer
from tensorscope.core.budget.recipe import OPTIMIZER_STATES, PRECISIONS, Recipe
from tensorscope.core.errors import InputError
from tensorscope.core.text.names import YES_OR_NO, pick
from tensorscope.core.text.quantities import parse_count

LONGEST_DEFAULT_SEQ = 8192
SWITCH = ("off", "on")
_SWITCH_WORDS = {word: SWITCH[on] for word, on in YES_OR_NO.items()}


class FieldError(InputError):
    """Says which fields are at fault, so that a form can mark them. The message is the first one's."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


@dataclass(frozen=True)
class Option:
    key: str
    label: str
    default: str
    """A field that has none may stay empty, and then reads as None."""
    help: str
    read: Callable[[str], Any]
    choices: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    """Values to step through in a field that takes any text."""


def choice(key: str, label: str, default: str, help: str, words: Iterable[str], **aliases: str) -> Option:
    choices = tuple(words)
    spellings = {word: word for word in choices} | aliases
    return Option(key, label, default, help, lambda text: pick(text, spellings, key), choices)


def switch(key: str, label: str, help: str) -> Option:
    return choice(key, label, "off", help, SWITCH, **_SWITCH_WORDS)


def bounded_count(text: str, what: str, most: int, least: int = 1) -> int:
    value = parse_count(text, what, least, arithmetic=True)
    if value > most:
        raise InputError(f"{what}: {text.strip()} is more than the limit, {most:,}")
    return value


def count(key: str, label: str, default: str, help: str, most: int = 10**9, least: int = 1) -> Option:
    return Option(key, label, default, help, lambda text: bounded_count(text, key, most, least))


def read_options(options: Iterable[Option], texts: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    errors: dict[str, str] = {}
    for option in options:
        text = texts.get(option.key, option.default)
        try:
            if option.default and not text.strip():
                raise InputError(f"{option.key}: give a value, such as {option.default}")
            values[option.key] = option.read(text) if text.strip() else None
        except InputError as error:
            errors[option.key] = str(error)
    if errors:
        raise FieldError(next(iter(errors.values())), *errors)
    return values


def recipe_options(precision: str) -> tuple[Option, ...]:
    formats = "amp, fp16: autocast to bf16, fp16; master: bf16 with an fp32 copy"
    aliases = {"float32": "fp32", "float": "fp32", "autocast": "amp", "bfloat16": "bf16", "torch.bfloat16": "bf16"}
    aliases |= {"torch.float32": "fp32", "float16": "fp16", "half": "fp16", "torch.float16": "fp16"}
    return (
        count("batch", "batch", "", "sequences on each GPU in one step"),
        count("seq", "seq", "", f"tokens in a sequence; empty for the model's own, up to {LONGEST_DEFAULT_SEQ:,}"),
        choice("optimizer", "optimizer", "adamw", "decides the state kept for each parameter", OPTIMIZER_STATES),
        choice("precision", "precision", precision, formats, PRECISIONS, **aliases),
        choice(
            "attention", "attention", "fused", "plain keeps the seq-by-seq scores; fused does not", ("fused", "plain"),
            flash="fused", sdpa="fused", eager="plain",
        ),
        switch("checkpointing", "checkpoint", "keep only each layer's input, and recompute the rest"),
    )  # fmt: skip


def recipe_from(values: Mapping[str, Any], model: Model | None, batch: int = 1) -> Recipe:
    """For a model that is really built. `batch` stands in for an empty field."""
    seq = 1
    if isinstance(model, Transformer):
        seq = values["seq"] or default_seq(model.context)
        if model.gpt2 and seq > model.context:
            raise FieldError(f"seq: {model.name} has {model.context:,} learned positions, fewer than {seq:,}", "seq")
    checkpointing = values["checkpointing"] == "on"
    batch = values["batch"] or batch
    return Recipe(values["optimizer"], values["precision"], batch, seq, values["attention"], checkpointing)


def default_seq(context: int | None) -> int:
    return min(context or LONGEST_DEFAULT_SEQ, LONGEST_DEFAULT_SEQ)
