"""Another program changes a file while it is open."""

import asyncio
import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tensorscope.engine.files import mapping
from tensorscope.engine.server import Server
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.tensor import Read, TensorRef
from tests.harness import synchronous

COUNT = 50_000
CHANGES = {
    "replaced": "mv new.npy w.npy",
    "rewritten": "cat new.npy > w.npy",
    "truncated": ": > w.npy",
    "deleted or moved": "rm w.npy",
}


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@synchronous
async def test_a_change_is_told_and_no_value_changes_silently(user, folder, monkeypatch, change, is_mapped):
    monkeypatch.setattr(mapping, "MOST_READ", 0 if is_mapped else mapping.MOST_READ)
    np.save("w.npy", np.ones(COUNT))
    np.save("new.npy", np.zeros(COUNT + 1))
    await user.open(folder / "w.npy")
    subprocess.run(CHANGES[change], shell=True, check=True)
    first, second = await user.enter("print(w.sum())"), await user.enter("print(w.sum())")
    (notice,) = first.notices
    assert f"w.npy was {change} by another program" in notice
    if is_mapped and change in ("rewritten", "truncated"):
        assert "lost their values" in notice and second.notices == first.notices
    else:
        assert (float(first.output), second.notices) == (COUNT, ())


@synchronous
async def test_a_change_is_told_before_the_picture_reads_a_value(user, folder, monkeypatch):
    monkeypatch.setattr(mapping, "MOST_READ", 0)
    np.save("w.npy", np.ones(COUNT))
    await user.open(folder / "w.npy")
    os.system(": > w.npy")
    ours, theirs = socket.socketpair()
    with theirs, closing(EngineClient(SimpleNamespace(connection=ours, kill=list))) as engine:
        serving = asyncio.create_task(asyncio.to_thread(Server(theirs, user.engine.context).serve))
        engine.on_notice = user.told.append
        await engine.ask(Read(TensorRef("w"), (COUNT - 1,)))
        theirs.shutdown(socket.SHUT_RDWR)
        await serving
    assert "w.npy was truncated by another program" in user.told[0]


@pytest.mark.parametrize("is_mapped", [False, True])
@synchronous
async def test_saving_from_the_prompt_blames_nobody(user, folder, monkeypatch, is_mapped):
    monkeypatch.setattr(mapping, "MOST_READ", 0 if is_mapped else mapping.MOST_READ)
    torch.save({"w": torch.ones(COUNT)}, "model.pt")
    await user.open(folder / "model.pt")
    await user.enter("w[0] = 5", "torch.save({'w': w}, 'model.pt')", "print(w.sum().item())")
    assert [step.notices for step in user.session.steps] == [()] * 4
    assert float(user.session.steps[-1].output) == torch.load("model.pt")["w"].sum() == COUNT + 4


@pytest.mark.parametrize("key", ["torch", "np", "nn", "print", "globals"])
@synchronous
async def test_a_key_hides_nothing(user, key):
    torch.save({key: torch.ones(2)}, "keys.pt")
    assert f"{key}_" in (await user.open(Path("keys.pt"))).notices[0]
    assert await user.printed(f"torch.is_tensor({key}_), torch.is_tensor({key})") == "True False"
