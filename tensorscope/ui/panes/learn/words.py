"""What the strip says at a place in a lesson."""

from string import ascii_lowercase

from rich.text import Text

from tensorscope.learn.model import Code, Place
from tensorscope.learn.reading import Reading
from tensorscope.learn.shortfall import Reason
from tensorscope.render.styles import ACCENT, BAD, CAUTION, CURSOR, GOOD, KEY, MUTED, STRONG
from tensorscope.render.text import plain, wrapped

LINES, WIDTH = 4, 76
"""The room for text at 80×24."""
_CODE, _VALUE = f"{STRONG} cyan", f"{STRONG} {CAUTION}"
# Rich breaks lines at any white space. This is none, and is one cell wide.
_GLUE = "\ue000"
_LONGEST_UNBROKEN = 40


def lines(
    reading: Reading,
    width: int,
    marked: int | None = None,
    guess: str | None = None,
    own: bool = False,
    reason: Reason = (),
) -> list[Text]:
    """`guess` is the learner's prediction. `own`: the workspace holds their go at the task, which `reason` faults."""
    text = _lead(reading, guess, own)
    for part in (*reason, *["\n"] * bool(reason), *reading.scene.text.parts):
        written = reading.written(part)
        if isinstance(part, str):
            text.append(plain(written))
        else:
            text.append(plain(_unbroken(written), _CODE if isinstance(part, Code) else _VALUE))
    rows = wrapped(text, width)
    if reading.place.asks:
        choices = wrapped(_choices(reading.place.step.choices, marked), width)
        rows += [Text()] * (len(rows) + len(choices) < LINES) + choices
    for row in rows:
        row.plain = row.plain.replace(_GLUE, " ")
    return rows


def title(place: Place) -> str:
    return f"{place.address} of {len(place.lesson.steps)} · {place.step.title}"


def keys(
    place: Place, onward: Place | None, strayed: bool, has_output: bool, listening: bool, marked: int | None
) -> Text:
    """`has_output`: the learner's last line printed or failed, and a short Tensor pane has no room to say how.

    `listening`: the strip has the focus, so that letters reach it.
    """
    hints = [("pgdn", _next(place, onward)), ("^g", "reset step") if strayed else ("pgup", "back")]
    if place.asks and not listening:
        hints[1] = ("^g", "back to the question")
    elif place.asks and marked is not None:
        hints[0] = ("enter", f"answer ({ascii_lowercase[marked]})")
    elif place.asks:
        hints.insert(0, (f"a–{ascii_lowercase[len(place.step.choices) - 1]}, enter", "answer"))
    if strayed and has_output:
        hints.insert(0, ("F7", "output"))
    parts = (Text.assemble((key, KEY), " ", meaning) for key, meaning in (*hints, ("^x", "leave")))
    return Text(" · ", MUTED).join(parts)


def _next(place: Place, onward: Place | None) -> str:
    if onward is None:
        return "finish"
    if onward.lesson is not place.lesson:
        return f"next lesson: {onward.lesson.name}"
    return "next" if not onward.revealed else "show a solution" if place.step.task else "reveal"


def _lead(reading: Reading, guess: str | None, own: bool) -> Text:
    place, answer = reading.place, reading.answer
    if place.asks:
        words, style = "Predict.", ACCENT
    elif answer is not None and guess is None:
        words, style = f"Answer: {answer}.", ACCENT
    elif answer is not None:
        words, style = (f"✓ Right: {answer}.", GOOD) if guess == answer else (f"✗ Answer: {answer}.", BAD)
    elif place.step.task and place.revealed:
        words, style = ("✓ Solved.", GOOD) if own else ("Solution.", ACCENT)
    elif place.step.task:
        words, style = ("Not yet.", CAUTION) if own else ("Your turn.", ACCENT)
    else:
        return Text()
    return Text.assemble(plain(words, f"{STRONG} {style}"), " ")


def _choices(choices: tuple[str, ...], marked: int | None) -> Text:
    return Text("    ").join(
        plain(f"[{key}]{_GLUE}{_unbroken(choice)}", CURSOR)
        if index == marked
        else Text.assemble((f"({key})", KEY), _GLUE, plain(_unbroken(choice)))
        for index, (key, choice) in enumerate(zip(ascii_lowercase, choices, strict=False))
    )


def _unbroken(text: str) -> str:
    return text.replace(" ", _GLUE) if len(text) <= _LONGEST_UNBROKEN else text
