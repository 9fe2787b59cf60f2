import os
import random
import shutil

import numpy as np
import torch

from tensorscope.core.steps.script import SEED
from tensorscope.engine.learn.evaluate import evaluate
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.learn import Evaluate, Prepare


def _prepare(request: Prepare, context: Context) -> None:
    # What an earlier pass wrote must not change this one.
    work = request.working_folder
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    context.workspace.names["__file__"] = request.lesson_file
    # A reset does not seed under explore().
    random.seed(SEED)
    np.random.seed(SEED)
    torch.manual_seed(SEED)


HANDLERS: Handlers = {
    Prepare: _prepare,
    Evaluate: lambda request, context: tuple(evaluate(each, context.workspace) for each in request.expressions),
}
