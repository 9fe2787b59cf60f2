import sys

import pytest

from tensorscope.engine.tensor.state.global_state import GlobalState
from tensorscope.session import Session, StepSource
from tests.harness import InlineEngine


class User:
    """Types into a session, and notes what it is asked and told."""

    def __init__(self, engine):
        self.engine, self.session = engine, Session(engine)
        self.answer, self.questions, self.told = "cancel", [], []
        self.session.ask_consent, self.session.tell = self._answer, self.told.append
        self.undo = self.session.undo

    async def _answer(self, risky):
        from tensorscope.render.tensor.replay import consent_question

        self.questions.append(consent_question(risky))
        return self.answer

    async def enter(self, *lines):
        """Gives the last step."""
        return await self._work(StepSource.of_code(*lines))

    async def open(self, path):
        return await self._work(StepSource.of_file(path))

    async def _work(self, source):
        self.session.enter(source)
        await self.session.work()
        return self.session.steps[-1]

    async def printed(self, expression):
        step = await self.enter(f"print({expression})")
        assert step.error is None, step.error
        return step.output

    @property
    def workspace(self):
        return self.engine.context.workspace


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. Steps that run in this process leave nothing behind in it."""
    before = GlobalState()
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    before.restore()
    sys.modules.pop("helper", None)


@pytest.fixture
def user(folder):
    return User(InlineEngine())
