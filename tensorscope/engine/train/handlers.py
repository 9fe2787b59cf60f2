"""Check that a job fits, then run it."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace

import torch

from tensorscope.core.accounting.costs import step_memory
from tensorscope.core.accounting.job import Job, OwnModel
from tensorscope.core.accounting.models import Transformer
from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.core.units import size
from tensorscope.engine.devices import Device, pick_device
from tensorscope.engine.router import Context, Handlers
from tensorscope.engine.train import internals
from tensorscope.engine.train.own import own_task
from tensorscope.engine.train.source import loaded
from tensorscope.engine.train.task import built_in
from tensorscope.engine.train.trainer import Trainer
from tensorscope.protocol.train import Report, Train

# Kernels and the allocator need room of their own.
_USABLE_SHARE = 0.85
_LARGEST_FAKE = 2**60
_TRY_FAKE = "Use --fake (in the app: fake ‹on›) to count it without allocating anything"


def train(request: Train, context: Context) -> Report:
    job = request.job
    device = pick_device(job.device)
    if job.fake:
        device = Device()
    internals.load_compiler()
    # From here on an interrupt is safe, and the pane may send one.
    context.progress(Report())
    _refuse_what_cannot_run(job, device)
    try:
        return _run(job, device, context)
    except (torch.OutOfMemoryError, MemoryError):
        raise InputError(f"{job.model.name} ran out of memory on {device.torch}. {_TRY_FAKE}") from None
    finally:
        device.release()


def _run(job: Job, device: Device, context: Context) -> Report:
    torch.manual_seed(job.seed)
    if not isinstance(job.model, OwnModel):
        with _tensors(job):
            trainer = Trainer(job, built_in(job, job.model, device.torch), device)
            return trainer.count() if job.fake else trainer.train(context.progress)
    with loaded(job.model, job.seed) as factory, _tensors(job):
        trainer = Trainer(job, own_task(job, factory, device.torch), device)
        return trainer.count() if job.fake else trainer.train(context.progress)


@contextmanager
def _tensors(job: Job) -> Iterator[None]:
    if not job.fake:
        with torch.enable_grad():
            yield
        return
    # Fake tensors log a traceback of their own before they raise.
    logging.disable(logging.ERROR)
    try:
        with internals.fake_mode(), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _refuse_what_cannot_run(job: Job, device: Device) -> None:
    model = job.model
    if isinstance(model, Transformer) and not model.gpt2 and model.head_dim % 2:
        raise InputError(f"{model.name}: rotary positions need an even head_dim, not {model.head_dim}")
    peak = _rehearse(job) if isinstance(model, OwnModel) else step_memory(model, job.recipe).peak
    if peak > _LARGEST_FAKE:
        raise InputError(f"{model.name} would need {size(peak)}, more than torch can count even with --fake")
    if not job.fake and peak > _USABLE_SHARE * (free := device.free_memory()):
        raise InputError(
            f"{model.name} needs about {size(peak)}, and {device.torch} has {size(free)} free. {_TRY_FAKE}"
        )


def _rehearse(job: Job) -> int:
    """The peak of the user's model on fake tensors. A model that reads its values cannot tell, and gets 0."""
    if job.fake:
        return 0
    with suppress(UserCodeError), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        measured = _run(replace(job, fake=True), Device(), Context()).measured
        return measured.memory.peak if measured else 0
    return 0


HANDLERS: Handlers = {Train: train}
