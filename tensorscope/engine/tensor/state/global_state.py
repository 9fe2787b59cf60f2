"""What a statement can change outside its variables, and a replay has to put back."""

import os
import random
from contextlib import suppress

import numpy as np
import torch


class GlobalState:
    def __init__(self) -> None:
        self._python, self._numpy, self._torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call,unused-ignore]
        self._grad, self._dtype = torch.is_grad_enabled(), torch.get_default_dtype()
        self._device = torch.get_default_device()
        self._folder = os.path.realpath(".")

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        if self._cuda:
            torch.cuda.set_rng_state_all(self._cuda)
        torch.set_grad_enabled(self._grad)
        torch.set_default_dtype(self._dtype)
        if torch.get_default_device() != self._device:
            torch.set_default_device(None if self._device.type == "cpu" else self._device)
        with suppress(OSError):  # A step may have removed the folder.
            os.chdir(self._folder)
