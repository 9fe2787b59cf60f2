import sys
from contextlib import ExitStack

from tensorscope.api.show import print_picture
from tensorscope.api.variables import gather
from tensorscope.engine.router import Context
from tensorscope.engine.server import Server
from tensorscope.engine.tensor.run.capture import holding_back_output
from tensorscope.engine.tensor.state.global_state import GlobalState
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.launch.explore_child import app_on_this_terminal, has_terminal


def explore(*tensors: object, **named: object) -> None:
    """Open the app on live tensors, arrays, modules, optimizers or containers, and return when it quits.

    With no argument it takes the caller's variables. Nothing is copied, and writes are refused until
    allowed in the app. Without a terminal it prints what `show` prints.
    """
    variables = gather(tensors, named, sys._getframe(1))
    if not has_terminal():
        print_picture(variables, draw_each=bool(tensors or named))
        return
    with ExitStack() as after_the_app, app_on_this_terminal() as connection:
        after_the_app.callback(GlobalState().restore)
        after_the_app.enter_context(holding_back_output())
        Server(connection, Context(workspace=Workspace(variables))).serve()
