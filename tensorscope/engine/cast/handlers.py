"""Cast the workspace's tensors."""

from tensorscope.engine.cast.measure import measure
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.cast import CastReport, CastWorkspace, find_target


def cast_workspace(request: CastWorkspace, context: Context) -> CastReport:
    if request.name is None:
        tensors = context.workspace.tensors()
    else:
        tensor = context.workspace.tensor(request.name)
        tensors = {} if tensor is None else {request.name: tensor}
    return measure(tensors, [find_target(name) for name in request.dtypes], context.progress, request.most_values)


HANDLERS: Handlers = {CastWorkspace: cast_workspace}
