"""What a statement can change outside its variables, and undo has to put back."""

import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

_Switch = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read it, and how to set it."""


def _attribute(owner: object, name: str) -> _Switch:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _autocast(device: str) -> list[_Switch]:
    return [
        (partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)),
        (partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)),
    ]


_backends: Any = torch.backends
_SWITCHES: list[_Switch] = [
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, lambda device: torch.set_default_device(None if device.type == "cpu" else device)),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda was: torch.use_deterministic_algorithms(was[0], warn_only=was[1]),
    ),
    *(switch for device in ("cpu", "cuda", "mps") for switch in _autocast(device)),
    # The older switches for TF32 also set the newer ones, so they go first.
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    *(_attribute(_backends.cudnn, name) for name in ("allow_tf32", "benchmark", "deterministic")),
    *(_attribute(owner, "fp32_precision") for owner in (_backends.cuda.matmul, _backends.mkldnn.matmul)),
    (lambda: dict(vars(torch._tensor_str.PRINT_OPTS)), lambda was: vars(torch._tensor_str.PRINT_OPTS).update(was)),
    (np.get_printoptions, lambda was: np.set_printoptions(**was)),
    (np.geterr, lambda was: np.seterr(**was)),
    (os.getcwd, os.chdir),
    (os.environ.copy, _set_environment),
    (lambda: list(sys.path), lambda was: sys.path.__setitem__(slice(None), was)),
    (lambda: list(sys.argv), lambda was: setattr(sys, "argv", list(was))),
    (random.getstate, random.setstate),
]
RESTORED_NAMES = frozenset(
    """set_grad_enabled set_default_dtype set_default_device set_num_threads set_anomaly_enabled set_autocast_enabled
    use_deterministic_algorithms set_autocast_dtype set_float32_matmul_precision set_printoptions seterr setstate
    set_state set_rng_state set_rng_state_all allow_tf32 benchmark deterministic""".split()  # noqa: SIM905
)
"""The functions and attributes whose effect `restore` takes back."""
_UNREADABLE = object()


def _read(read: Callable[[], object]) -> object:
    try:
        return read()
    except (OSError, RuntimeError):  # The working folder is gone, or the two sets of TF32 switches have been mixed.
        return _UNREADABLE


class GlobalState:
    """torch's and NumPy's switches, the random number generators, and the process's folder, paths and environment."""

    def __init__(self) -> None:
        self._switches = [_read(read) for read, _ in _SWITCHES]
        self._numpy: Any = np.random.get_state()
        self._torch = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if _has_started_cuda() else [])]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalState) and self._comparable() == other._comparable()

    def _comparable(self) -> object:
        if isinstance(self._numpy, dict):  # The user has chosen another bit generator.
            return object()
        generators = [state.numpy().tobytes() for state in self._torch]
        return self._switches, self._numpy[1].tobytes(), self._numpy[2:], generators

    @property
    def knows_every_generator(self) -> bool:
        """False once CUDA has started, if it had not when this was taken."""
        return len(self._torch) > 1 or not _has_started_cuda()

    def restore(self) -> None:
        for (read, write), was in zip(_SWITCHES, self._switches, strict=True):
            if was is not _UNREADABLE and _read(read) != was:
                with suppress(OSError):  # A step may have removed the folder.
                    write(was)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch[0])
        if self._torch[1:]:
            torch.cuda.set_rng_state_all(self._torch[1:])


def _has_started_cuda() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call,unused-ignore]
