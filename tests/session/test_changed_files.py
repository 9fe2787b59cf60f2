"""Another program changes a file while it is open."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tensorscope.engine.files import mapping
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
