"""Go through lessons in the real app without a terminal, and collect what is wrong with them."""

from collections.abc import Sequence
from typing import cast

from tensorscope.core.errors import Interrupted
from tensorscope.learn.model import Lesson
from tensorscope.learn.reading import LessonFailure, LessonOutcome
from tensorscope.protocol.base import Engine, OnProgress, Reply, Request
from tensorscope.protocol.startup import Startup
from tensorscope.ui.app import TensorscopeApp
from tensorscope.ui.panes.learn import words
from tensorscope.ui.panes.learn.pane import LearnPane
from tensorscope.ui.panes.learn.tour import Tour


class _NoJobs:
    """Bench and Train check their settings before they ask for a run, and the run would only take time."""

    busy, losses = False, 0

    async def ask(self, request: Request[Reply], on_progress: OnProgress | None = None) -> Reply:
        raise Interrupted("A check starts no runs.")

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass


async def rehearse(lessons: Sequence[Lesson], engine: Engine) -> list[LessonOutcome]:
    app = TensorscopeApp(Startup(), engine, _NoJobs())
    app.shared.runs_scripts = False
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.pause()
        await app.open_pane("learn", {})
        tour = cast(LearnPane, app.pane).tour
        with app.batch_update():
            return [await _rehearse(lesson, tour) for lesson in lessons]


async def _rehearse(lesson: Lesson, tour: Tour) -> LessonOutcome:
    outcome = LessonOutcome()
    for place in lesson.places():
        await tour.go(place)
        reading, step = tour.reading, place.step
        assert reading is not None
        outcome.claims += len(reading.scene.claims) + (place.revealed and bool(step.answer or step.task))
        outcome.failures += [failure for failure in tour.failures if failure not in outcome.failures]
        outcome.notes += reading.unclaimed_hints(tour.workspace.built)
        if reading.scene is step.without_gpu:
            outcome.notes.append(
                LessonFailure(step.scene.line, "there is no GPU here, so only @without-gpu was checked")
            )
        if (needed := len(words.lines(reading, words.WIDTH, guess=""))) > words.LINES:
            crowding = f"the text takes {needed} lines at 80×24; more than {words.LINES} crowd the pane"
            outcome.notes.append(LessonFailure(reading.scene.text.line, crowding))
    return outcome
