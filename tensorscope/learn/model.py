"""A lesson as data. Every part knows its line, so that a mistake can be reported with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tensorscope.protocol.learn import Expression

CODE_PANE = "code"
"""Stands for the Learn pane's listing of the statements."""


@dataclass(frozen=True)
class Code:
    """Text between backticks."""

    text: str


@dataclass(frozen=True)
class Sentence:
    """Text with values in it. A line feed starts a paragraph."""

    line: int
    parts: tuple[str | Code | Expression, ...] = ()

    @property
    def expressions(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]


@dataclass(frozen=True)
class LessonCode:
    """A statement, or an expression that is true or false."""

    line: int
    code: str


@dataclass(frozen=True)
class Scene:
    """One screen: statements to run, a pane to show, and what is said about them."""

    line: int
    text: Sentence
    statements: tuple[LessonCode, ...] = ()
    claims: tuple[LessonCode, ...] = ()
    fails: bool = False
    """The last statement is meant to raise."""
    pane: str = "tensor"
    settings: Mapping[str, str] = field(default_factory=dict)
    pane_line: int = 0


@dataclass(frozen=True)
class LessonStep:
    title: str
    scene: Scene
    reveal: Scene | None = None
    """What follows a prediction or a task."""
    choices: tuple[str, ...] = ()
    answer: Sentence | None = None
    task: LessonCode | None = None
    fresh: bool = False
    """It starts from an empty workspace."""
    without_gpu: Scene | None = None
    """Takes the place of `scene` where there is no CUDA device."""

    @property
    def kind(self) -> str:
        return "predict" if self.choices else "task" if self.task else ""

    def scenes(self, gpu: bool) -> tuple[Scene, ...]:
        first = self.scene if gpu else self.without_gpu or self.scene
        return (first, self.reveal) if self.reveal else (first,)


@dataclass(frozen=True)
class Lesson:
    name: str
    path: Path
    title: str
    summary: str
    steps: tuple[LessonStep, ...]

    def places(self) -> Iterator["Place"]:
        for index, step in enumerate(self.steps):
            yield Place(self, index)
            if step.reveal:
                yield Place(self, index, revealed=True)


@dataclass(frozen=True)
class Place:
    lesson: Lesson
    index: int = 0
    revealed: bool = False

    @property
    def step(self) -> LessonStep:
        return self.lesson.steps[self.index]

    @property
    def address(self) -> str:
        return f"{self.lesson.name}:{self.index + 1}"

    @property
    def asks(self) -> bool:
        return bool(self.step.choices) and not self.revealed

    def scene(self, gpu: bool) -> Scene:
        return self.step.scenes(gpu)[self.revealed]

    def statements(self, gpu: bool) -> list[str]:
        """All that the workspace has run on arriving here, by whatever way."""
        scenes = self.step.scenes(gpu)[: self.revealed + 1]
        return self.earlier_statements(gpu) + [each.code for scene in scenes for each in scene.statements]

    def earlier_statements(self, gpu: bool) -> list[str]:
        steps = self.lesson.steps[: self.index + 1]
        start = max((index for index, step in enumerate(steps) if step.fresh), default=0)
        return [each.code for step in steps[start:-1] for scene in step.scenes(gpu) for each in scene.statements]

    def neighbour(self, by: int) -> "Place | None":
        places = list(self.lesson.places())
        at = [(place.index, place.revealed) for place in places].index((self.index, self.revealed)) + by
        return places[at] if 0 <= at < len(places) else None
