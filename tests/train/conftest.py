import pytest


@pytest.fixture
def step(cli):
    def run(model, line=""):
        done = cli("step", model, "--device", "cpu", "--steps", 2, *line.split(), "--json")
        assert done.code == 0, done.err
        return done.json

    return run
