"""Check that a job fits, then run it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace

import torch

from tensorscope.core.budget.costs import Shards, state_memory, step_memory
from tensorscope.core.budget.models import Transformer
from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.core.text.units import size
from tensorscope.core.train.job import Job, OwnModel
from tensorscope.engine.devices import Device, pick_device, using
from tensorscope.engine.observe.fake import fake_mode
from tensorscope.engine.observe.torch_private import load_compiler
from tensorscope.engine.router import Context, Handlers
from tensorscope.engine.train.source import loaded
from tensorscope.engine.train.task import Task, built_in
from tensorscope.engine.train.trainer import Trainer
from tensorscope.engine.train.user_model import own_task
from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.train import Train, TrainReport

# Kernels and the allocator need room of their own.
_USABLE_SHARE = 0.85
_LARGEST_FAKE = 2**60


def train(request: Train, context: Context) -> TrainReport:
    job = request.job
    device = Device() if job.fake else pick_device(job.device)
    load_compiler()
    # From here on an interrupt is safe, and the pane may send one.
    context.progress(TrainReport())
    advice = f"{request.how_to_fake} to count it on fake tensors, which take no memory."
    with using(device, out_of_memory=f"{job.title} ran out of memory on {device.torch}. {advice}"):
        _refuse_what_cannot_run(job, device, advice)
        return _run(job, device, context.progress)


def _run(job: Job, device: Device, progress: OnProgress) -> TrainReport:
    """A frame of its own, so that the model is gone before the device hands back its memory."""
    with _task(job, device) as task:
        trainer = Trainer(job, task, device)
        return trainer.count() if job.fake else trainer.train(progress)


@contextmanager
def _task(job: Job, device: Device) -> Iterator[Task]:
    torch.manual_seed(job.seed)
    tensors = (
        fake_mode(as_on_cuda=isinstance(job.model, OwnModel) and job.device != "cpu") if job.fake else nullcontext()
    )
    if isinstance(job.model, OwnModel):
        with loaded(job.model, job.seed) as factory, tensors:
            yield own_task(job, factory, device.torch)
    else:
        with tensors:
            yield built_in(job, job.model, device.torch)


def _refuse_what_cannot_run(job: Job, device: Device, advice: str) -> None:
    model = job.model
    if isinstance(model, Transformer) and not model.gpt2 and model.head_dim % 2:
        raise InputError(f"{model.name}: rotary positions need an even head_dim, not {model.head_dim}")
    peak = _rehearse(job, device) if isinstance(model, OwnModel) else step_memory(model, job.recipe).peak
    if peak > _LARGEST_FAKE:
        raise InputError(f"{job.title} would need {size(peak)}, more than torch can count even on fake tensors")
    if not job.fake and peak > _USABLE_SHARE * (free := device.free_memory()):
        raise InputError(f"{job.title} needs about {size(peak)}, and {device.torch} has {size(free)} free. {advice}")


def _rehearse(job: Job, device: Device) -> int:
    """The peak of the user's model, as far as fake tensors can tell. The real run reports any error."""
    if job.fake:
        return 0
    fake, quiet, peak = replace(job, fake=True, device=device.kind), io.StringIO(), 0
    with suppress(UserCodeError), redirect_stdout(quiet), redirect_stderr(quiet), _task(fake, Device()) as task:
        # This much is known even if the forward pass needs values.
        trained = sum(weight.numel() for weight in task.module.parameters() if weight.requires_grad)
        peak = state_memory(trained, job.recipe, Shards()).peak
        if measured := Trainer(fake, task, Device()).count().measured:
            peak = measured.memory.peak
    return peak


HANDLERS: Handlers = {Train: train}
