"""The lessons are correct code, but for the mistakes that they make on purpose."""

from tensorscope.learn import library
from tensorscope.protocol.session import Reset
from tests.tensor.conftest import Prompt

ON_PURPOSE = {
    ("operations", "outer-broadcast", "miss = guess - target"),
    ("gradients", "non-finite", "y.sum().backward()"),
    ("precision", "lost-update", "total = count(torch.bfloat16)"),
    ("precision", "lost-update", "for _ in range(100):"),
    ("precision", "lossy-cast", "positions = torch.arange(1024).bfloat16()"),
    ("precision", "non-finite", "torch.optim.Adam([w]).step()"),
}


def test_only_deliberate_mistakes_get_a_hint(tmp_path, monkeypatch):
    # Lessons write files, and a reset goes back to the folder that the workspace started in.
    monkeypatch.chdir(tmp_path)
    prompt, hinted = Prompt(), set()
    for name in library.NAMES:
        for number, page in enumerate(library.built_in(name).steps):
            if page.fresh or number == 0:
                prompt.ask(Reset())
            for code in (each.code for scene in page.scenes(gpu=False) for each in scene.statements):
                hinted |= {(name, hint.kind, code.partition("\n")[0]) for hint in prompt.run(code).hints}
    prompt.ask(Reset())
    assert hinted == ON_PURPOSE
