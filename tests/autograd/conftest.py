import pytest

from tensorscope.protocol.session import Reset
from tests.tensor.conftest import Prompt


@pytest.fixture
def prompt():
    prompt = Prompt()
    yield prompt
    prompt.ask(Reset())
