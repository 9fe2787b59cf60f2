"""Check that a job fits, then run it."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import torch

from tensorscope.core.budget.costs import Shards, state_memory, step_memory
from tensorscope.core.budget.models import Transformer
from tensorscope.core.errors import InputError, UserCodeError
from tensorscope.core.text.units import size
from tensorscope.core.train.job import Job, OwnModel
from tensorscope.engine.devices import Device, pick_device, restoring_tf32, using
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
    # A fake run may be for a GPU that is not here.
    device = Device() if job.fake and job.device.lower().startswith(("cuda", "gpu")) else pick_device(job.device)
    if job.fake:
        device = Device()
    load_compiler()
    # From here on an interrupt is safe, and the pane may send one.
    context.progress(TrainReport())
    advice = f"{request.how_to_fake} to count it on fake tensors, which have shapes and no data."
    with using(device, out_of_memory=f"{job.title} ran out of memory on {device.torch}. {advice}"):
        _refuse_what_cannot_run(job, device, advice)
        return _run(job, device, context.progress)


def _run(job: Job, device: Device, progress: OnProgress) -> TrainReport:
    """A frame of its own, so that the model is gone before the device hands back its memory."""
    if not job.fake:
        with _task(job, device) as task:
            return Trainer(job, task, device).train(progress)
    # The built-in models avoid the kernels that differ between devices, and keep what Budget predicts on the CPU's.
    as_on_cuda = isinstance(job.model, OwnModel) and job.device.lower() not in ("cpu", "mps")
    with fake_mode(as_on_cuda=as_on_cuda) as fake, _task(job, device) as task:
        report = Trainer(job, task, device).count()
    departures = fake.departures()
    notes = [f"It was counted with {'CUDA' if as_on_cuda else 'the CPU'}'s kernels."] * isinstance(job.model, OwnModel)
    for lead, found in (("", departures.made_up), ("skipped ", departures.skipped)):
        for each in found:
            place = each.caller or each
            notes.append(f"{Path(place.file).name}, line {place.line}: {lead}{each.what}.")
    return replace(report, notes=(*report.notes, *notes))


@contextmanager
def _task(job: Job, device: Device, building: AbstractContextManager[object] | None = None) -> Iterator[Task]:
    """`building` is entered once the user's file has run. What that file switches on ends with the task."""
    torch.manual_seed(job.seed)
    if isinstance(job.model, OwnModel):
        with restoring_tf32(), loaded(job.model, job.seed) as factory, building or nullcontext():
            yield own_task(job, factory, device.torch)
    else:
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
    fake, quiet, peak = replace(job, fake=True), io.StringIO(), 0
    # The file itself runs for real, so that no library that it imports is left with fake tensors.
    rehearsal = _task(fake, Device(), fake_mode(as_on_cuda=device.torch.type == "cuda"))
    with suppress(UserCodeError), redirect_stdout(quiet), redirect_stderr(quiet), rehearsal as task:
        # This much is known even if the forward pass needs values.
        trained = sum(weight.numel() for weight in task.module.parameters() if weight.requires_grad)
        peak = state_memory(trained, job.recipe, Shards()).peak
        if measured := Trainer(fake, task, Device()).count().measured:
            peak = measured.memory.peak
    return peak


HANDLERS: Handlers = {Train: train}
