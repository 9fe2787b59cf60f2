import pytest

from tensorscope.engine.bench import runner, timing
from tensorscope.engine.bench.transfers import measure_transfers


@pytest.fixture
def brief(monkeypatch):
    """Short samples and small buffers, so that a test can give a limit that no busy machine reaches."""
    for span in ("_LONGEST_HOST_SPAN", "_LONGEST_WARM_UP", "_GPU_SPAN", "_GPU_WARM_UP"):
        monkeypatch.setattr(timing, span, 0.002)
    monkeypatch.setattr(runner, "measure_transfers", lambda device, seconds: measure_transfers(device, 0))
