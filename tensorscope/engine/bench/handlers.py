"""Answer the Bench pane and `tensorscope bench`."""

from tensorscope.core.bench.plan import Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.engine.bench.machine import describe
from tensorscope.engine.bench.runner import Runner
from tensorscope.engine.devices import pick_device, using
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.bench import DescribeDevice, RunBench


def describe_device(request: DescribeDevice, context: Context) -> Machine:
    return describe(pick_device(request.device))


def run_bench(request: RunBench, context: Context) -> BenchRun:
    device = pick_device(request.plan.device)
    with using(device):
        return Runner(request.plan, device, context.progress, request.rest).run()


HANDLERS: Handlers = {DescribeDevice: describe_device, RunBench: run_bench}
