"""Batches for the built-in models. Each source has its own generator, so the data does not depend on the weights."""

import os
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.budget.run_cost import token_bytes
from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import Kind, kind_of
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import advice, clip
from tensorscope.engine.arrays import dtype_name
from tensorscope.engine.files import open_tensors
from tensorscope.engine.train.models import compute_dtype

Batches = Callable[[], tuple[Tensor, Tensor]]
"""Gives inputs and targets."""
_IDS_IN_USE = 256
_NOISE = 0.1
# Raw ids can begin like any of these by chance.
_LOOKALIKES = (Kind.TEXT, Kind.JSON, Kind.PICKLE, Kind.COMPRESSED)


def regression(dim: int, recipe: Recipe, seed: int) -> Batches:
    """Targets are a fixed linear function of the inputs, plus noise."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randn(dim, generator=generator) / dim**0.5

    def draw() -> tuple[Tensor, Tensor]:
        x = torch.randn(recipe.batch, dim, generator=generator)
        return x.to(compute_dtype(recipe)), x @ truth + _NOISE * torch.randn(recipe.batch, generator=generator)

    return draw


def counting(model: Transformer, recipe: Recipe, seed: int) -> Batches:
    """Each token is the one before plus one, unless noise has replaced it. That can be learned in a few steps."""
    generator, ids = torch.Generator().manual_seed(seed), min(model.vocabulary, _IDS_IN_USE)
    shape = (recipe.batch, recipe.seq + 1)

    def draw() -> tuple[Tensor, Tensor]:
        runs = (torch.randint(ids, (recipe.batch, 1), generator=generator) + torch.arange(shape[1])) % ids
        noisy = torch.rand(shape, generator=generator) < _NOISE
        return _shifted(torch.where(noisy, torch.randint(ids, shape, generator=generator), runs))

    return draw


def token_file(text: str, model: Transformer, recipe: Recipe, seed: int) -> Batches:
    """Windows at random places. Only those are read, so the file may be larger than memory."""
    tokens, generator = _open(text, model), np.random.default_rng(seed)
    if len(tokens) <= recipe.seq:
        raise InputError(f"{text} holds {len(tokens):,} tokens, and a seq of {recipe.seq:,} needs {recipe.seq + 1:,}")

    def draw() -> tuple[Tensor, Tensor]:
        starts = generator.integers(len(tokens) - recipe.seq, size=recipe.batch)
        windows = np.stack([tokens[start : start + recipe.seq + 1] for start in starts])
        if len(beyond := windows[(windows < 0) | (windows >= model.vocabulary)]):
            raise InputError(
                f"{text}, read as {tokens.dtype.name}, holds the id {beyond[0]:,}, but the vocabulary of {model.name} "
                f"has {model.vocabulary:,}. Choose another model, or give the file's type, as in FILE:uint8"
            )
        return _shifted(torch.from_numpy(windows.astype(np.int64)))

    return draw


def _shifted(windows: Tensor) -> tuple[Tensor, Tensor]:
    inputs, targets = (part.clone(memory_format=torch.contiguous_format) for part in (windows[:, :-1], windows[:, 1:]))
    return inputs, targets


def _open(text: str, model: Transformer) -> np.ndarray:
    path, detail = as_path(text), ""
    if ":" in text and not os.path.lexists(path):
        file, _, detail = text.rpartition(":")
        path = as_path(file)
    kind = kind_of(path)
    if kind is Kind.RAW or (kind in _LOOKALIKES and (detail or path.suffix.lower() == ".bin")):
        arrays, detail = open_tensors(path, detail or f"uint{8 * token_bytes(model.vocabulary)}"), ""
    elif kind in (Kind.TEXT, Kind.JSON):
        raise InputError(f"{path} is text, not token ids; to train on its bytes, give {path}:uint8")
    else:
        arrays = open_tensors(path)
    if detail not in arrays and (detail or len(arrays) > 1):
        wanted = f"has no array {clip(detail)!r}" if detail else "holds several arrays, so name one as FILE:name"
        raise InputError(f"{path} {wanted}; {advice(detail, arrays)}")
    array = arrays.get(detail, next(iter(arrays.values())))
    name = dtype_name(array)
    if not name.startswith(("int", "uint")):
        raise InputError(f"{path} holds {name} values, and token ids are integers")
    return (array.numpy() if isinstance(array, Tensor) else array).reshape(-1)
