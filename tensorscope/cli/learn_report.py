"""What `learn --list` and `learn --check` print."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.text.units import plural
from tensorscope.learn.model import Lesson
from tensorscope.learn.reading import LessonOutcome
from tensorscope.render.styles import ACCENT, BAD, GOOD, MUTED, STRONG
from tensorscope.render.text import plain


def contents(lessons: Sequence[Lesson]) -> Text:
    if len(lessons) > 1:
        lines = [Text.assemble(_name(each), plain(each.title.ljust(30)), (_steps(each), MUTED)) for each in lessons]
        return Text("\n").join([*lines, Text(), Text("Start with: tensorscope learn napkin", MUTED)])
    (lesson,) = lessons
    lines = [plain(lesson.title, STRONG), plain(lesson.summary), Text()]
    for number, step in enumerate(lesson.steps, 1):
        lines.append(Text.assemble((f"{number:>3}  ", ACCENT), plain(step.title), (f"  {step.kind}", MUTED)))
    return Text("\n").join(lines)


def verdicts(outcomes: Sequence[tuple[Lesson, LessonOutcome]]) -> Text:
    lines = []
    for lesson, outcome in outcomes:
        failures = f", {plural(len(outcome.failures), 'failure')}" * bool(outcome.failures)
        mark = ("✗ ", BAD) if failures else ("✓ ", GOOD)
        lines.append(
            Text.assemble(mark, _name(lesson), f"{_steps(lesson)}, {plural(outcome.claims, 'claim')}{failures}")
        )
        for remarks, style in ((outcome.failures, BAD), (outcome.notes, MUTED)):
            lines += [plain(f"    {lesson.path.name}, line {each.line}: {each.message}", style) for each in remarks]
    return Text("\n").join(lines)


def _name(lesson: Lesson) -> Text:
    return plain(f"{lesson.name:<11} ", ACCENT)


def _steps(lesson: Lesson) -> str:
    return plural(len(lesson.steps), "step")
