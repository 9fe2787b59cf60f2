import sys
from collections.abc import Mapping

from tensorscope.api.variables import gather
from tensorscope.engine.router import Context, answer
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.render.console import print_to
from tensorscope.render.tensor.report import PrintedSteps


def show(*tensors: object, **named: object) -> None:
    """Print tensors beside their memory. Takes what `explore` takes, and changes nothing."""
    print_picture(gather(tensors, named, sys._getframe(1)), draw_each=bool(tensors or named))


def print_picture(variables: Mapping[str, object], draw_each: bool) -> None:
    context = Context(workspace=Workspace(variables))
    names = [variable.name for variable in context.workspace.variables if not variable.nested] if draw_each else []
    print_to(sys.stdout, PrintedSteps(lambda request: answer(request, context), names=names).draw)
