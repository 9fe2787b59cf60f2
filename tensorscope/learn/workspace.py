"""Borrow the workspace for a lesson, and give it back as it was."""

import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence

from tensorscope.core.steps.script import ScriptEntry
from tensorscope.learn.model import Place
from tensorscope.protocol.base import Engine
from tensorscope.protocol.learn import Evaluate, Expression, Prepare, Value
from tensorscope.protocol.replay import Risk
from tensorscope.protocol.tensor import Inspect, Step, TensorRef
from tensorscope.session import AskConsent, Session, StepSource, risky_steps, without_asking


class LessonWorkspace:
    def __init__(self, session: Session, engine: Engine) -> None:
        self._session = session
        self._engine = engine
        self._folder: str | None = None
        self._their_consent: AskConsent = without_asking
        self._built: list[Step] = []

    @property
    def has_gpu(self) -> bool:
        return self._session.device == "cuda"

    @property
    def built(self) -> Sequence[Step]:
        """The lesson's own steps, as they ran."""
        return self._built

    @property
    def is_untouched(self) -> bool:
        """Whether the workspace holds what the lesson ran, and nothing else."""
        steps = self._session.steps
        return self._session.is_current and steps == self._built and all(step.replay.replayable for step in steps)

    async def may_borrow(self) -> bool:
        """The user's steps are run again after the lesson, so ask now if that would lose something."""
        if self._folder is not None:
            return True
        await self._session.work()
        risks = (Risk.LOSES_WORK, Risk.READS_CHANGED_FILE)
        losing = [pair for pair in risky_steps(self._session.steps) if pair[1].replay.risk() in risks]
        return not losing or await self._session.ask_consent(losing) != "cancel"

    async def set(self, place: Place, afresh: bool = False) -> None:
        """Make the workspace what it is at `place`. Going forward runs only what is new."""
        session = self._session
        if self._folder is None or session.waiting:
            await session.work()
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="tensorscope-lesson-")
            session.put_aside, self._their_consent = list(session.steps), session.ask_consent
            session.ask_consent = without_asking
        preparation = Prepare(self._folder, str(place.lesson.path.absolute()))
        wanted, done = place.statements(self.has_gpu), [step.code for step in self._built]
        if afresh or preparation != session.preparation or not self.is_untouched or wanted[: len(done)] != done:
            session.preparation = preparation
            await session.start_over(StepSource(tuple(map(ScriptEntry, wanted))))
        else:
            session.enter(StepSource(tuple(map(ScriptEntry, wanted[len(done) :]))))
            await session.work()
        # Lines that the learner entered meanwhile are not the lesson's.
        self._built = session.steps[: len(wanted)]

    async def evaluate(self, expressions: Iterable[Expression]) -> dict[Expression, Value]:
        asked = tuple(dict.fromkeys(expressions))
        return dict(zip(asked, await self._engine.ask(Evaluate(asked)), strict=True)) if asked else {}

    async def picture(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Complete the Tensor pane's settings, which would otherwise follow whatever was on screen before."""
        newest_first = (step.name or step.shown for step in reversed(self._built))
        name = settings.get("show") or next(filter(None, newest_first), None)
        portrait = await self._engine.ask(Inspect(TensorRef(name))) if name else None
        if not (name and portrait) or settings.keys() & {"step", "stage"}:
            return dict(settings)
        layout = portrait.facts.layout
        corner = {"cursor": ", ".join("0" * len(layout.shape))} if layout and layout.shape and all(layout.shape) else {}
        return {"show": name, **corner, **settings}

    async def give_back(self) -> None:
        if self._folder is not None:
            self._session.preparation, self._session.ask_consent = None, self._their_consent
            try:
                await self._session.start_over(StepSource(), self._session.put_aside or ())
            finally:
                self._session.put_aside = None
                self.clean_up()

    def clean_up(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder, self._built = None, []
