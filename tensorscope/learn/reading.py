"""A place in a lesson together with its values: what the strip says, and what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorscope.learn.model import Code, LessonCode, Place, Scene, Sentence
from tensorscope.protocol.learn import Expression, Value
from tensorscope.protocol.tensor import Step


@dataclass(frozen=True)
class LessonFailure:
    line: int
    message: str


@dataclass
class LessonOutcome:
    claims: int = 0
    """Each @claim, answer and task."""
    failures: list[LessonFailure] = field(default_factory=list)
    notes: list[LessonFailure] = field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    place: Place
    scene: Scene
    values: Mapping[Expression, Value]

    @property
    def answer(self) -> str | None:
        sentence = self.place.step.answer if self.place.revealed else None
        return "".join(map(self.written, sentence.parts)) if sentence else None

    @property
    def solved(self) -> bool:
        task = self.place.step.task
        return bool(task and self.values[Expression(task.code)].truth)

    def written(self, part: str | Code | Expression) -> str:
        return part if isinstance(part, str) else part.text if isinstance(part, Code) else self.values[part].text

    def failures(self, steps: Sequence[Step]) -> Iterator[LessonFailure]:
        """`steps` are the workspace's, straight after the scene's statements."""
        scene, step = self.scene, self.place.step
        for statement, ran in zip(scene.statements, steps[len(steps) - len(scene.statements) :], strict=False):
            meant_to = scene.fails and statement is scene.statements[-1]
            if ran.error and not meant_to:
                yield LessonFailure(statement.line, f"{ran.error.type}: {ran.error.message}")
            elif meant_to and not ran.error:
                yield LessonFailure(statement.line, "this is marked @fails, and it did not fail")
        for sentence in _sentences(self.place, scene):
            for expression in sentence.expressions:
                if error := self.values[expression].error:
                    yield LessonFailure(sentence.line, f"{{{expression.code}}} has no value: {error}")
        for claim in scene.claims:
            yield from self._unless_true(claim, "the claim")
        if step.answer and self.answer is not None and self.answer not in step.choices:
            yield LessonFailure(step.answer.line, f"the answer is {self.answer!r}, which is none of the choices")
        if step.task and self.place.revealed:
            yield from self._unless_true(step.task, "after its solution, the task")
        elif step.task and self.solved:
            yield LessonFailure(step.task.line, "the task is already done before its solution")

    def unclaimed_hints(self, steps: Sequence[Step]) -> Iterator[LessonFailure]:
        """A hint is a mistake in the lesson's code, unless a claim shows that it is the point."""
        statements = self.scene.statements
        for statement, ran in zip(statements, steps[len(steps) - len(statements) :], strict=False):
            for hint in ran.hints:
                if not any(hint.kind in claim.code for claim in self.scene.claims):
                    yield LessonFailure(statement.line, f"no claim names its {hint.kind} hint: {hint.message}")

    def _unless_true(self, condition: LessonCode, what: str) -> Iterator[LessonFailure]:
        value = self.values[Expression(condition.code)]
        if not value.truth:
            why = "is false" if value.truth is False else f"gives {value.error or value.text + ', not True or False'}"
            yield LessonFailure(condition.line, f"{what} {condition.code} {why}")


def expressions(place: Place, scene: Scene) -> list[Expression]:
    """All that a reading needs values for."""
    conditions = [*scene.claims, *filter(None, [place.step.task])]
    in_text = [expression for sentence in _sentences(place, scene) for expression in sentence.expressions]
    return [*in_text, *(Expression(condition.code) for condition in conditions)]


def _sentences(place: Place, scene: Scene) -> list[Sentence]:
    return [scene.text, place.step.answer] if place.step.answer and place.revealed else [scene.text]
