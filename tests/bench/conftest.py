import pytest

from tensorscope.engine.bench import runner, timing
from tensorscope.engine.bench.transfers import measure_transfer


@pytest.fixture
def brief(monkeypatch):
    """One short turn a row and small buffers, so that a test can give a limit that no busy machine reaches."""
    for span in ("_LONGEST_HOST_SPAN", "_LONGEST_WARM_UP", "_GPU_SPAN", "_GPU_WARM_UP"):
        monkeypatch.setattr(timing, span, 0.002)
    monkeypatch.setattr(runner, "_ENOUGH_SECONDS", 0)
    monkeypatch.setattr(runner, "measure_transfer", lambda device, kind, seconds: measure_transfer(device, kind, 0))
