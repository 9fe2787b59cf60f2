import textwrap

import pytest

from tensorscope.core.train.trace_options import read_trace_options
from tensorscope.engine.trace.tracer import Tracer

HEADER = "import torch, torch.nn.functional as F; from torch import nn; torch.manual_seed(0)\n"


@pytest.fixture
def profile(tmp_path):
    """Trace a script in this process, with the command's options: profile("…", steps="3", fake="on")"""

    def run(source, **options):
        path = tmp_path / f"train{len(list(tmp_path.iterdir()))}.py"
        path.write_text(HEADER + textwrap.dedent(source))
        tracer, names, ending = Tracer(read_trace_options(options)), {"__name__": "__main__"}, None
        with tracer.observer:
            try:
                exec(compile(path.read_text(), path, "exec"), names)
            except (Exception, SystemExit) as error:
                ending = error
        run.names, run.ending = names, ending
        return tracer.findings(ending)

    return run
