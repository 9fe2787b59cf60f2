"""Open a lesson, list the lessons, or run them and check what they claim.

example:
  tensorscope learn views:4
  tensorscope learn my-lesson.txt --check
"""

import argparse
import asyncio
from collections.abc import Sequence

from tensorscope.cli import app
from tensorscope.cli.output import emit
from tensorscope.core.errors import InputError
from tensorscope.core.text.names import pick_word
from tensorscope.learn import library
from tensorscope.learn.model import Lesson
from tensorscope.protocol.startup import Startup


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lesson", nargs="?", metavar="LESSON[:STEP]", help="a lesson's name, or a lesson file")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="print the lessons, or the steps of one")
    instead.add_argument("--check", action="store_true", help="run every step, and exit with 1 if a claim fails")
    parser.add_argument("--json", action="store_true", help="with --list or --check, print one JSON object")
    app.add_look_options(parser)


def run(args: argparse.Namespace) -> int:
    place = None if args.lesson is None else library.find(args.lesson)
    if args.list or args.check:
        lessons = [place.lesson] if place else [library.built_in(name) for name in library.NAMES]
        return _list(args, lessons) if args.list else _check(args, lessons)
    if args.json:
        raise InputError("--json needs --list or --check")
    theme = pick_word(args.theme, ("dark", "light"), "theme")
    settings = {"lesson": args.lesson} if place else {}
    return app.open_app(Startup(pane="learn", settings=settings, theme=theme, ascii_only=args.ascii))


def _fields(lesson: Lesson) -> dict[str, object]:
    steps = [step.title for step in lesson.steps]
    return {"name": lesson.name, "title": lesson.title, "summary": lesson.summary, "steps": steps}


def _list(args: argparse.Namespace, lessons: Sequence[Lesson]) -> int:
    from tensorscope.cli.learn_report import contents

    emit(args, {"lessons": list(map(_fields, lessons))}, lambda width: contents(lessons))
    return 0


def _check(args: argparse.Namespace, lessons: Sequence[Lesson]) -> int:
    from tensorscope.launch.client import EngineClient
    from tensorscope.launch.process import EngineProcess

    engine = EngineClient(EngineProcess())
    from tensorscope.cli.learn_report import verdicts
    from tensorscope.ui.panes.learn import rehearsal

    outcomes = list(zip(lessons, asyncio.run(rehearsal.rehearse(lessons, engine)), strict=True))
    fields = [_fields(lesson) | vars(outcome) for lesson, outcome in outcomes]
    emit(args, {"lessons": fields}, lambda width: verdicts(outcomes))
    return int(any(outcome.failures for _, outcome in outcomes))
