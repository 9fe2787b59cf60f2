import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

for variable in ("NO_COLOR", "FORCE_COLOR", "TEXTUAL_THEME", "COLUMNS", "LINES"):
    os.environ.pop(variable, None)
# Tests run side by side, and threads that wait for each other make a tiny operation take milliseconds.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("quick")

SNAPSHOTS = Path(__file__).parent / "snapshots"


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots from the app")
    parser.addoption("--stress", type=int, default=1, metavar="N", help="how many seeds of random input each pane gets")


def pytest_generate_tests(metafunc):
    if "stress_seed" in metafunc.fixturenames:
        metafunc.parametrize("stress_seed", range(metafunc.config.getoption("--stress")))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The app's tests often wait for a frame, so one more worker than cores keeps the cores busy."""
    return min(os.cpu_count() + 1, 8)


def pytest_collection_finish():
    """Otherwise every full collection walks all that torch and transformers imported."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
            pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Unsaved steps must not land in the home folder of whoever runs the tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(autouse=True)
def bug_log(state_folder):
    """A bug of ours is logged and the work goes on, so no test would notice it otherwise."""
    log = Path(os.environ["XDG_STATE_HOME"], "tensorscope", "bugs.log")
    yield log
    logged = log.read_text() if log.exists() else ""
    log.unlink(missing_ok=True)
    assert not logged


@pytest.fixture
def assert_snapshot(request):
    """Compare text or SVG with the file of that name in tests/snapshots."""

    def compare(name, content):
        path = SNAPSHOTS / name
        if request.config.getoption("--update-snapshots"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
        assert content == path.read_text(encoding="utf-8"), f"{name} changed; look at it with --update-snapshots"

    return compare


@pytest.fixture
def cli(capsys):
    """Run a command in this process: cli("dtype", "bf16", "--json").json"""
    from tensorscope.cli.main import main
    from tests.harness import Finished

    def run(*args):
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        return Finished(code, *capsys.readouterr())

    return run
