import pytest

from tensorscope.engine.router import Context, answer
from tensorscope.protocol.session import Preview, Reset, RunStep
from tensorscope.protocol.tensor import Inspect, Read, TensorRef


class Prompt:
    """The engine's workspace, asked directly."""

    def __init__(self):
        self.context = Context()
        self.count = 0
        self.ask(Reset())

    def ask(self, request):
        return answer(request, self.context)

    def run(self, *lines):
        """Gives the last step."""
        for line in lines:
            self.count += 1
            step = self.ask(RunStep(line, self.count, in_full=True))
        return step

    def preview(self, code):
        return self.ask(Preview(code))

    def details(self, name=None, **where):
        return self.ask(Inspect(TensorRef(name, **where)))

    def cells(self, name=None, **where):
        """In the order in which the tensor reads them."""
        slots = tuple(self.details(name, **where).facts.layout.slots())
        cells = self.ask(Read(TensorRef(name, **where), slots))
        return [cells[slot] for slot in slots]

    def __getitem__(self, name):
        return self.context.workspace.names[name]


@pytest.fixture
def empty_prompt():
    prompt = Prompt()
    yield prompt
    prompt.ask(Reset())


@pytest.fixture
def prompt(empty_prompt):
    empty_prompt.run("x = torch.arange(12.).view(3, 4)", "y = x.t()", "a = np.arange(6).reshape(2, 3)")
    return empty_prompt
