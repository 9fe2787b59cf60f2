"""Undo takes back one step, and asks before it loses or repeats anything else."""

import asyncio
import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorscope.core.errors import InputError, Interrupted
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.launch.client import EngineClient
from tensorscope.protocol import replay
from tests.harness import running, synchronous
from tests.session.conftest import User

CUT_SHORT = "for n in range(9):\n    w += 1\n    if n == 4: raise KeyboardInterrupt"
SAVES = {
    "torch.save(w, 'best.pt')": "best.pt",
    "torch.save(w, open('best.pt', 'wb'))": "best.pt",
    "np.save('best.npy', w.numpy())": "best.npy",
    "__import__('safetensors.torch').torch.save_file({'w': w}, 'best.safetensors')": "best.safetensors",
    "w.numpy().tofile('best.bin')": "best.bin",
}


@pytest.mark.parametrize(("save", "name"), SAVES.items())
@synchronous
async def test_a_save_inside_a_function_is_not_repeated_unasked(user, save, name):
    await user.enter(f"def keep(w): {save}", "w = torch.zeros(3)", "keep(w)", "w.add_(1)")
    Path(name).write_text("newer")
    assert await user.undo() is None
    assert f"would write {name} again" in user.questions[0]
    assert await user.printed("w[0].item()") == "1.0"
    user.answer = "skip"
    assert await user.undo() and await user.undo()
    assert (await user.printed("w[0].item()"), Path(name).read_text()) == ("0.0", "newer")


@pytest.mark.parametrize(
    "harmless",
    ["print(w)", "w.sum().item()", "v = w + 1", "n = 3", "def f(): pass", "import math", "len(items)", "1 +* 2",
     "w.view(7)", "nothing", "r = torch.randn(2)", "print(f'{w.mean():.2f}', items)", "for k in items: print(k)"],
)  # fmt: skip
@synchronous
async def test_an_interrupted_loops_work_outlasts_undoing_a_step_that_changed_nothing(user, harmless):
    await user.enter("w = torch.zeros(())", "items = [1, 2]", CUT_SHORT, harmless)
    assert (await user.undo()).code == harmless
    assert (await user.printed("w.item()"), user.questions) == ("5.0", [])


@synchronous
async def test_undo_asks_before_it_loses_an_interrupted_loops_work(user):
    await user.enter("w = torch.zeros(())", CUT_SHORT, "w.mul_(2)")
    assert await user.undo() is None
    assert "its work would be lost" in user.questions[0]
    user.answer = "run"
    assert await user.undo()
    assert "was lost" in user.session.steps[1].notices[0]
    assert await user.printed("w.item()") == "0.0"


@synchronous
async def test_a_replaced_file_is_read_again_only_with_consent(user, folder):
    np.save("ck.npy", np.ones(3))
    await user.open(folder / "ck.npy")
    await user.enter("ck[1] = 7", "print(ck)")
    np.save("new.npy", np.zeros(3))
    os.replace("new.npy", "ck.npy")  # noqa: PTH105
    assert await user.undo()
    assert await user.undo() is None
    assert "would read ck.npy, which has changed" in user.questions[0]
    assert user.workspace.names["ck"].tolist() == [1, 7, 1]
    user.answer = "run"
    assert await user.undo()
    assert "ck.npy changed after this step first ran" in user.session.steps[0].notices[-1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "load"),
    [
        (lambda: torch.save(torch.ones(2), "ck"), "torch.load('ck')"),
        (lambda: save_file({"w": torch.ones(2)}, "ck"), "__import__('safetensors.torch').torch.load_file('ck')"),
        (lambda: torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "ck"), "torch.jit.load('ck')"),
    ],
)
@synchronous
async def test_a_file_that_a_step_read_for_itself_counts_too(user, save, load):
    if "jit" in load and not hasattr(torch.jit, "save"):
        pytest.skip("this torch cannot write TorchScript")
    save()
    await user.enter(f"held = {load}", "w = torch.zeros(2)", "w += 1")
    Path("ck").unlink()
    assert await user.undo() is None
    assert "would read ck, which has changed" in user.questions[0]


@synchronous
async def test_a_slow_step_is_run_again_only_with_consent(user, monkeypatch):
    await user.enter("w = torch.zeros(3)", "w.add_(1)")
    monkeypatch.setattr(replay, "SLOW_SECONDS", 0)
    assert await user.undo() is None
    assert "took" in user.questions[0]


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        ("items.append(3)", "items"),
        ("box['k'].append(3)", "box"),
        ("net.eval()", "net.training"),
        ("net.weight.requires_grad = False", "net.weight.requires_grad"),
        ("net(torch.ones(2)).sum().backward()", "net.weight.grad"),
        ("bump()", "count"),
        ("next(numbers)", "next(numbers)"),
        ("a.sort()", "a"),
        ("np.add(a, 1, a)", "a"),
        ("np.cumsum(a, 0, None, a)", "a"),
        ("np.add(large[:2], 1, large[:2])", "large[0]"),
        ("large[0] += 1", "large[0]"),
        ("z = rng.random()", "rng.random()"),
        ("z = torch.rand(1, generator=g)", "torch.rand(1, generator=g)"),
        ("z = torch.rand(1)", "torch.rand(1)"),
        ("z = np.random.rand()", "np.random.rand()"),
        ("del items", "items"),
        ("torch.set_autocast_enabled('cpu', True)", "torch.is_autocast_enabled('cpu')"),
        ("torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
        ("torch.set_default_dtype(torch.float64)", "torch.ones(1).dtype"),
        ("torch.set_default_device('meta')", "torch.ones(1).device"),
        ("torch.set_printoptions(precision=1)", "torch.tensor(0.123)"),
        ("torch.use_deterministic_algorithms(True)", "torch.are_deterministic_algorithms_enabled()"),
        ("torch.set_float32_matmul_precision('high')", "torch.get_float32_matmul_precision()"),
        ("os.environ['TRIED'] = '1'", "os.environ.get('TRIED')"),
        ("os.chdir('..')", "os.getcwd()"),
    ],
)
@synchronous
async def test_what_a_step_changed_is_put_back(user, change, reading):
    await user.enter(
        "import os; items = [1]; box = {'k': [1]}; net = nn.Linear(2, 2); count = 0; numbers = iter(range(9))",
        "a = np.array([3, 1, 2]); rng = np.random.default_rng(1); g = torch.Generator(); large = np.zeros(5_000_000)",
        "def bump():\n    global count\n    count += 1",
    )
    before = await user.printed(reading)
    await user.undo()
    assert (await user.enter(change)).error is None
    assert await user.undo()
    assert await user.printed(reading) == before


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("x = torch.ones(2); x.add_(1)", False),
        ("import math; net = nn.Linear(2, 2); net(torch.ones(2)).sum().backward()", False),
        ("import helper", True),
        ("torch.spare = 1; del torch.spare", True),
        ("torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled", True),
        ("nn.modules.module.register_module_forward_hook(print).remove()", True),
    ],
)
@synchronous
async def test_a_new_process_is_used_only_when_this_one_may_not_be_put_back(user, folder, code, needed):
    Path("helper.py").write_text("W = 1\n")
    await user.session.work()
    sys.path.insert(0, str(folder))
    assert (await user.enter(code)).error is None
    assert user.workspace.needs_new_process == needed


@synchronous
async def test_writes_to_an_imported_module_are_applied_once(folder):
    Path("helper.py").write_text("import torch\nW = torch.zeros(())\n")
    with closing(EngineClient()) as engine:
        user = User(engine)
        await user.enter("import helper", "helper.W.add_(1)", "with torch.no_grad(): helper.W.add_(100)")
        assert await user.undo()
        assert (await user.printed("helper.W.item()"), engine.losses) == ("1.0", 1)


@synchronous
async def test_ctrl_c_during_a_replay_disables_no_step(user):
    halts = "if __import__('os').path.exists('halt'): raise KeyboardInterrupt"
    await user.enter("w = torch.zeros(())", halts, "w += 1", "w += 10")
    Path("halt").touch()
    with pytest.raises(Interrupted):
        await user.undo()
    assert "Your steps are all kept" in user.told[0]
    Path("halt").unlink()
    assert await user.printed("w.item()") == "1.0"
    assert [step.error for step in user.session.steps] == [None] * 4


@synchronous
async def test_ctrl_c_between_the_steps_of_a_replay_stops_it(user):
    await user.enter("w = torch.zeros(())", *["w += 1"] * 5)
    undoing = asyncio.ensure_future(user.undo())
    while not user.session.replaying:
        await asyncio.sleep(0)
    user.session.stop_replay()
    with pytest.raises(Interrupted):
        await undoing
    assert await user.printed("w.item()") == "4.0"


@pytest.mark.parametrize(
    ("code", "named"),
    [("cache.update(torch.ones(1))", "cache"), ("net.eval()", "net"), ("items.append(1)", "items")],
)
@synchronous
async def test_explore_says_when_a_step_changes_the_callers_objects(user, code, named):
    class Cache:
        def __init__(self):
            self.keys = [torch.ones(2)]

        def update(self, new):
            self.keys[0] = torch.cat([self.keys[0], new])

    cache = Cache()
    user.engine.context.workspace = Workspace({"cache": cache, "net": torch.nn.Linear(2, 2), "items": []})
    assert not (await user.enter("mine = net(cache.keys[0])")).notices
    assert f"This changed {named} in your program" in (await user.enter(code)).notices[0]
    await user.enter("own = torch.zeros(1)", "own.add_(1)")
    length = len(cache.keys[0])
    assert await user.undo() and await user.undo()
    assert len(cache.keys[0]) == length
    with pytest.raises(InputError, match="cannot be undone"):
        await user.undo()


@synchronous
async def test_the_question_on_screen(folder):
    async with running(code=("w = torch.zeros(3)", "torch.save(w, 'best.pt')", "w.add_(1)")) as ui:
        await ui.press("ctrl+z")
        assert "2  torch.save(w, 'best.pt')" in ui.text and "would write best.pt again" in ui.text
        await ui.press("escape")
        assert len(ui.app.shared.session.steps) == 3
