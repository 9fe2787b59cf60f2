"""The question that is asked before steps run again."""

from collections.abc import Sequence

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.protocol.tensor import Step


def consent_question(costly: Sequence[tuple[int, Step]]) -> str:
    lines = [
        f"{number:>3}  {clip(step.code.splitlines()[0], 40)}  "
        + ("(touched files)" if step.replay.touched_files else f"({units.duration(step.replay.seconds)})")
        for number, step in costly[:5]
    ]
    more = [f"     and {len(costly) - 5:,} more"] * (len(costly) > 5)
    return "\n".join(["The variables are rebuilt by running the steps again, these among them:", "", *lines, *more])
