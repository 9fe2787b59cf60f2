"""Answer the Bench pane and `tensorscope bench`."""

from tensorscope.core.bench.plan import Machine
from tensorscope.core.bench.results import Run
from tensorscope.core.errors import InputError
from tensorscope.core.names import clip
from tensorscope.engine.bench.machine import describe
from tensorscope.engine.bench.runner import Runner
from tensorscope.engine.devices import pick_device
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.bench import DescribeDevice, RunBench


def describe_device(request: DescribeDevice, context: Context) -> Machine:
    return describe(pick_device(request.device))


def run_bench(request: RunBench, context: Context) -> Run:
    device = pick_device(request.plan.device)
    try:
        return Runner(request.plan, device).run(context.progress, request.rest)
    except RuntimeError as error:
        # Such as a GPU that another program has filled, or holds for itself.
        raise InputError(f"device {device.torch} cannot be used: {clip(str(error), 200)}") from None
    finally:
        device.release()


HANDLERS: Handlers = {DescribeDevice: describe_device, RunBench: run_bench}
