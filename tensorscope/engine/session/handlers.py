import torch

from tensorscope.core.errors import EngineLost
from tensorscope.engine.router import Context, Handlers
from tensorscope.engine.tensor.inspect import listing
from tensorscope.protocol import session as asks
from tensorscope.protocol.tensor import Step


def _reset(request: asks.Reset, context: Context) -> str:
    if context.disposable and context.workspace.needs_new_process:
        raise EngineLost("The engine has to start afresh.")
    context.workspace.reset(request.script)
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator.type if accelerator else "cpu"


def _run(request: asks.RunStep, context: Context) -> Step:
    step = context.workspace.run(request.code, request.number)
    return listing.in_full(context.workspace, request.number, step) if request.in_full else step


HANDLERS: Handlers = {
    asks.Reset: _reset,
    asks.RunStep: _run,
    asks.TakeBack: lambda request, context: context.workspace.take_back(request.number),
    asks.Preview: lambda request, context: context.workspace.preview(request.code, context.is_cancelled),
    asks.AllowWrites: lambda request, context: context.workspace.allow_writes(request.allowed),
}
