"""The questions that are asked before steps run again."""

from collections.abc import Sequence
from pathlib import PurePath

from tensorscope.core.steps.script import opened_path
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.protocol.replay import ReplayFacts, Risk
from tensorscope.protocol.tensor import Step

_MOST_LISTED = 5
_LONGEST_LINE = 60


def consent_question(risky: Sequence[tuple[int, Step]]) -> str:
    """With many steps, those that lose or write something are listed before those that are only slow."""
    worst = sorted(risky, key=lambda pair: pair[1].replay.risk() is Risk.SLOW)[:_MOST_LISTED]
    lines = ["Your variables are rebuilt by running the steps again.", ""]
    for number, step in sorted(worst, key=lambda pair: pair[0]):
        lines += [_numbered(number, _first_line(step.code)), f"     {clip(_consequence(step.replay), _LONGEST_LINE)}"]
    if more := len(risky) - len(worst):
        lines.append(f"     and {units.plural(more, 'more step')}")
    return "\n".join(lines)


def recovery_question(codes: Sequence[str]) -> str:
    first = max(len(codes) - 2 * _MOST_LISTED, 0)
    lines = [_numbered(number, _first_line(code)) for number, code in enumerate(codes[first:], first + 1)]
    warning = "They run after your present steps, and do again whatever they did,\nsuch as writing a file."
    return "\n".join([*(["     …"] if first else []), *lines, "", warning])


def _first_line(code: str) -> str:
    return f"open {PurePath(path).name}" if (path := opened_path(code)) else code.partition("\n")[0]


def _numbered(number: int, line: str) -> str:
    return f"{number:>3}  {clip(line, _LONGEST_LINE)}"


def _consequence(facts: ReplayFacts) -> str:
    match facts.risk():
        case Risk.LOSES_WORK if facts.touched_caller:
            return "changed your program, so it cannot rerun: its results go"
        case Risk.LOSES_WORK:
            return "was cut short, so it cannot rerun: its work would be lost"
        case Risk.WRITES_AGAIN if facts.written_files:
            return f"would write {units.listing([PurePath(path).name for path in facts.written_files], 2)} again"
        case Risk.WRITES_AGAIN:
            return "would start a program or make a connection again"
        case Risk.READS_CHANGED_FILE:
            return f"would read {units.listing(facts.changed_files(), 2)}, which has changed since"
    return f"took {units.duration(facts.seconds)}"
