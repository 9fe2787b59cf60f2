import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny operations spend most of their time waiting for other threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def step(cli):
    def run(model, line=""):
        done = cli("step", model, "--device", "cpu", "--steps", 2, *line.split(), "--json")
        assert done.code == 0, done.err
        return done.json

    return run
