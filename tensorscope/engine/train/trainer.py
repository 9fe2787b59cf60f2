"""The training loop: a warm-up step, a metered step, then timed ones."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from tensorscope.core.text.units import figures, plural
from tensorscope.core.train.job import Job, OwnModel
from tensorscope.engine.arrays import dtype_name, tensors_within
from tensorscope.engine.bench.timing import Timer
from tensorscope.engine.devices import Device
from tensorscope.engine.trace.speed import step_speed
from tensorscope.engine.train.meter import Meter
from tensorscope.engine.train.models import compute_dtype
from tensorscope.engine.train.task import Task
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.trace import StepSpeed
from tensorscope.protocol.train import Measurement, Scale, TrainReport

# The default length of a run comes from its FLOPs and not from a clock, so that it is the same everywhere.
_DEFAULT_FLOPS = 5e10
_DEFAULT_STEPS = range(4, 101)
_SECONDS_BETWEEN_REPORTS = 0.1
_MOST_HALVINGS = 24


class Trainer:
    def __init__(self, job: Job, task: Task, device: Device) -> None:
        self._job, self._task, self._device = job, task, device
        self._updater = Updater(task.module, job.recipe, job.lr)
        parameters = sum(parameter.numel() for parameter in task.module.parameters())
        dtypes: Counter[str] = Counter()
        for weight in filter(Tensor.is_floating_point, task.module.parameters()):
            dtypes[dtype_name(weight)] += weight.numel()
        self._report = TrainReport(
            str(device.torch),
            parameters,
            task.tokens,
            task.unit,
            notes=task.notes,
            weight_dtypes=tuple(dict(dtypes.most_common())),
        )
        self._passes = 0

    def count(self) -> TrainReport:
        """On fake tensors, which have no values to learn and take no time worth telling."""
        if isinstance(self._job.model, OwnModel):
            self._step(self._task.draw())
        else:
            # Every parameter of ours gets a gradient, so the optimizer's state can be made without a slow first pass.
            for parameter in self._updater.parameters:
                parameter.grad = torch.empty_like(parameter)
            self._updater.step()
        measured, _ = self._metered()
        return replace(self._report, measured=measured)

    def train(self, progress: Callable[[TrainReport], None]) -> TrainReport:
        batch = self._task.draw()
        with self._watching_scales() as first:
            losses = [self._step(batch).item()]
        # The metered step needs the optimizer's state, so the first is repeated until its loss scale is low enough.
        while not self._updater.updates and self._passes < _MOST_HALVINGS:
            self._step(batch)
        scales = tuple(Scale(name, scale) for name, scale in first.items())
        progress(replace(self._report, losses=tuple(losses), scales=scales))

        measured, loss = self._metered()
        losses.append(loss.item())
        affordable = int(_DEFAULT_FLOPS / max(1, measured.flops.useful))
        steps = self._job.steps or max(_DEFAULT_STEPS[0], min(affordable, _DEFAULT_STEPS[-1]))
        report = replace(self._report, steps=steps, scales=scales, measured=measured)

        timer, seconds = Timer(self._device), list[float]()
        last: dict[str, float] = {}
        reported = -math.inf
        while len(losses) < steps and math.isfinite(losses[-1]):
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                progress(replace(report, losses=tuple(losses), speed=self._speed(measured, seconds)))
                reported = time.monotonic()
            batch = self._task.draw()
            # Watching slows a step, so the last one is watched only if another has been timed.
            if seconds and len(losses) == steps - 1:
                with self._watching_scales() as last:
                    losses.append(self._step(batch).item())
            else:
                losses.append(self._timed_step(batch, timer, seconds))
        scales = tuple(replace(scale, last=last.get(scale.name)) for scale in scales)
        speed, notes = self._speed(measured, seconds, finished=True), (*report.notes, *self._scaling_notes())
        return replace(report, losses=tuple(losses), scales=scales, speed=speed, notes=notes)

    def _timed_step(self, batch: object, timer: Timer, seconds: list[float]) -> float:
        """Gives the loss, which is read only after the clock has stopped."""
        loss: list[Tensor] = []
        seconds += timer.calls(lambda: loss.append(self._step(batch)), 1)
        return loss[0].item()

    def _step(self, batch: object, meter: Meter | None = None) -> Tensor:
        self._updater.clear()
        self._passes += 1
        recipe = self._job.recipe
        # A cache of cast weights would outlive what a checkpoint frees.
        autocast = torch.autocast(self._device.torch.type, compute_dtype(recipe), recipe.sizes.autocast, False)
        with meter.forward() if meter else nullcontext(), autocast:
            loss = self._task.loss(batch)
        with meter.backward(loss) if meter else nullcontext():
            self._updater.scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._updater.update()
        return loss.detach()

    def _metered(self) -> tuple[Measurement, Tensor]:
        batch = self._task.draw()
        self._updater.clear()
        meter = Meter(self._task.module, self._updater, tensors_within(batch))
        with meter.watching():
            loss = self._step(batch, meter)
        self._report = replace(self._report, notes=(*self._report.notes, *meter.bugs))
        return meter.measurement(), loss

    @contextmanager
    def _watching_scales(self) -> Iterator[dict[str, float]]:
        names = {id(part): name or "(model)" for name, part in self._task.module.named_modules()}
        scales: dict[str, float] = {}

        def watch(name: str, module: nn.Module, inputs: object, output: object) -> None:
            tensor = next((t for t in tensors_within(output) if t.is_floating_point() and t.numel()), None)
            if tensor is not None and name not in scales:
                scales[name] = _root_mean_square(tensor.detach())

        with ExitStack() as hooks:
            for layer in self._task.layers:
                if not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_hook(partial(watch, names[id(layer)])))
            yield scales

    def _speed(self, measured: Measurement, seconds: list[float], finished: bool = False) -> StepSpeed | None:
        if not seconds:
            return None
        median = statistics.median(seconds)
        return step_speed(measured.flops_by_rating, median, len(seconds), self._device, probe=finished)

    def _scaling_notes(self) -> tuple[str, ...]:
        if not (skipped := self._passes - self._updater.updates):
            return ()
        scale = figures(self._updater.scaler.get_scale())
        return (
            f"Gradients overflowed float16 and were dropped {plural(skipped, 'time')}. The loss scale is now {scale}.",
        )


def _root_mean_square(tensor: Tensor) -> float:
    # Squares overflow long before the values do, so divide by the largest first.
    largest = tensor.abs().max().item()
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt((tensor / largest).square_().mean(dtype=torch.float32).item())
