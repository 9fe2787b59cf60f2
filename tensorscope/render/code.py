"""Syntax colours for Python. One pattern serves half-typed code too, and costs nothing to import."""

import keyword
import re

from rich.text import Text

from tensorscope.render.styles import MUTED
from tensorscope.render.text import printable

_TOKENS = re.compile(
    r"""(?P<comment>\#.*)
    |(?P<string>(?:\b[rbfRBF]{1,2})?(?:"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?))
    |(?P<number>(?<![\w.])(?:0[xob][\da-fA-F_]+|(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?j?))
    |(?P<word>[^\W\d]\w*)(?P<call>(?=\())?""",
    re.VERBOSE,
)
_STYLES = {"comment": MUTED, "string": "green", "number": "cyan", "call": "blue"}
_LONGEST_COLOURED = 2000


def colour(text: Text) -> Text:
    for token in _TOKENS.finditer(text.plain[:_LONGEST_COLOURED]):
        if style := "magenta" if keyword.iskeyword(token[0]) else _STYLES.get(token.lastgroup or ""):
            text.stylize(style, *token.span())
    return text


def code_line(line: str) -> Text:
    return colour(Text(printable(line[:_LONGEST_COLOURED])))
