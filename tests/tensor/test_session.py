"""Undo, redo and recovery."""

import asyncio
import random
from contextlib import closing

import pytest
import torch

from tensorscope.core.steps import script
from tensorscope.launch.client import EngineClient
from tensorscope.session import Session, StepSource
from tests.harness import InlineEngine, synchronous

STATEMENTS = [
    "{a} = torch.randn(2, 3)", "{a} = {b}.t()", "{a} = {b}.contiguous()", "{a} = {b} + 1", "{a} = {b}", "{a}.add_(1)",
    "{a}[0] = 5", "{a}.numpy()[0, 0] = -1", "{a}.data = {b}.clone()", "{a} = {b}.view(3, 2)", "del {a}", "{a}.t()",
    "{a} = _ * 2", "{a}.t_()", "1 +* 2", "{a} = torch.tensor(np.random.rand(2, 3))", "{a} = {b}.flip(0)",
]  # fmt: skip


async def enter(session, *lines):
    session.enter(StepSource.of_code(*lines))
    await session.work()
    return session.steps[-1]


def described(names):
    tensors = {name: value for name, value in sorted(names.items()) if name in "abc" and torch.is_tensor(value)}
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors.values()]
    return [
        (name, t.tolist(), t.stride(), storages.index(t.untyped_storage().data_ptr())) for name, t in tensors.items()
    ]


@pytest.mark.parametrize("seed", range(10))
@synchronous
async def test_random_steps_with_undo_and_redo_equal_the_saved_script(seed):
    rng, engine = random.Random(seed), InlineEngine()
    session = Session(engine)
    await enter(session, "a = torch.arange(6.).view(2, 3)", "b = a.t()", "c = torch.ones(2, 3)")
    for _ in range(40):
        move = rng.random()
        if move < 0.4:
            await (session.undo() if move < 0.27 else session.redo())
        else:
            await enter(session, rng.choice(STATEMENTS).format(a=rng.choice("abc"), b=rng.choice("abc")))
    plain = {}
    exec(script.dump(session.entries()), plain)
    assert described(engine.context.workspace.names) == described(plain)


@synchronous
async def test_undo_asks_before_it_writes_a_file_again(tmp_path):
    log, answers = tmp_path / "log", ["cancel", "skip"]

    async def consent(costly):
        assert [number for number, _ in costly] == [2]
        return answers.pop(0)

    session = Session(InlineEngine())
    session.ask_consent = consent
    await enter(session, "x = torch.zeros(2)", f"print(1, file=open({str(log)!r}, 'a'))", "x.add_(1)", "y = x[0]")
    assert await session.undo()  # A view is taken back without a replay, so nothing is asked.
    assert not await session.undo()
    assert await session.undo()
    assert (len(session.steps), answers, log.read_text()) == (2, [], "1\n")


@synchronous
async def test_the_variables_outlive_crashes_and_interrupts(tmp_path):
    with closing(EngineClient()) as engine:
        session = Session(engine)
        crash = await enter(session, "x = torch.randn(3)", "print(x.tolist())", "x += 1", "__import__('os').abort()")
        assert "crashed" in crash.error.message
        before = (await enter(session, "print(x.tolist())")).output
        # The second never sees the signal, so there is no use in waiting for it.
        for endless, patience in (("while True: pass", 10), ("any(iter(int, 1))", 0.1)):
            started, engine._patience = tmp_path / endless, patience
            running = asyncio.ensure_future(
                enter(session, f"if True:\n __import__('os').mkfifo({str(started)!r})\n {endless}")
            )
            while not started.exists():
                await asyncio.sleep(0.05)
            await asyncio.sleep(0.1)
            engine.interrupt()
            assert (await running).error.type == "KeyboardInterrupt"
            assert (await enter(session, "print(x.tolist())")).output == before != session.steps[1].output
        assert engine.losses == 2


@synchronous
async def test_an_engine_whose_gpu_has_failed_is_replaced():
    failing = """if True:
    def synchronize(device=None):
        raise RuntimeError("CUDA error: device-side assert triggered\\nmore")
    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, synchronize
    torch.cuda.device_count, torch.cuda.get_rng_state_all = lambda: 1, list
    torch._C._cuda_hasPrimaryContext = lambda device: True
"""
    with closing(EngineClient()) as engine:
        session = Session(engine)
        assert "device-side assert triggered)" in (await enter(session, "x = 41", failing)).error.message
        assert ((await enter(session, "print(x + 1)")).output, engine.losses) == ("42", 1)
