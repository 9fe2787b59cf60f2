"""Code as it is copied from an editor, a console or a web page, made into code that runs."""

import re
import textwrap

from tensorscope.core.steps.statements import is_unfinished, parse

_PROMPT = re.compile(r"(\s*)(?:>>>|In ?\[\d*\]:)(?: |$)")
_CONTINUATION = re.compile(r"\s*\.\.\.:?(?: |$)")
_MOST_MARGINS_TRIED = 4


def tidy_paste(text: str) -> str:
    """Without its margin, its prompts, or the output between them. Part of one line stays as it is."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    lines = text.strip("\n").split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    if _PROMPT.match(first):
        return _from_transcript(lines)
    if "\n" not in text:
        return text
    if code := next(filter(parse, _without_margin(lines)), None):
        return code
    return _from_transcript(lines) if any(map(_PROMPT.match, lines)) else textwrap.dedent("\n".join(lines))


def _without_margin(lines: list[str]) -> list[str]:
    """The likely readings. A selection often misses the first line's indent, which some other line also has."""
    margins = sorted({line[: len(line) - len(line.lstrip())] for line in lines[1:] if line.strip()}, key=len)
    firsts = [lines[0], *(margin + lines[0].lstrip() for margin in margins[:_MOST_MARGINS_TRIED])]
    return [textwrap.dedent("\n".join([first, *lines[1:]])) for first in firsts]


def _from_transcript(lines: list[str]) -> str:
    inputs: list[str] = []
    margin, in_output = "", True
    for line in lines:
        if prompt := _PROMPT.match(line):
            inputs.append(line[prompt.end() :])
            margin, in_output = prompt[1], False
        elif in_output:
            continue
        elif dots := _CONTINUATION.match(line):
            inputs[-1] += "\n" + line[dots.end() :]
        elif _goes_on(inputs[-1], line.removeprefix(margin)):
            inputs[-1] += "\n" + line.removeprefix(margin)
        else:
            in_output = True
    return "\n".join(code.rstrip() for code in inputs if code.strip())


def _goes_on(code: str, line: str) -> bool:
    """Whether a line without dots belongs to the statement above it, and is not its output."""
    if not is_unfinished(code):
        return False
    return not parse(code) or bool(re.match(r"[ \t]+\S|(else|elif|except|finally)\b", line))
