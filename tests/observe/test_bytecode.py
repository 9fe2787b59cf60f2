"""Bytecode changes with each Python release, so what is read from it is checked on its own."""

import sys

import pytest

from tensorscope.engine.observe.bytecode import ASSIGNMENT, INDEXING, action_at


class Spy:
    """Notes what its caller's line is doing, as a torch operation would."""

    def __init__(self):
        self.seen = []

    def note(self, *args, **kwargs):
        frame = sys._getframe(1)
        self.seen.append(action_at(frame.f_code, frame.f_lasti))
        return self

    reshape = t = __call__ = __matmul__ = __getitem__ = __setitem__ = note


def actions(code):
    spy = Spy()
    exec(code, {"x": spy, "einsum": spy})
    return spy.seen


@pytest.mark.parametrize("wrap", ["{}", "def f(x):\n {}\nf(x)", "for _ in range(100):\n {}"])
@pytest.mark.parametrize(
    ("code", "want"),
    [
        ("x.reshape(1)", [("reshape", True)]),
        ("y = x.t().reshape(x.t(), k=2)", [("t", False), ("t", False), ("reshape", False)]),
        ("(x\n  .t()\n  .reshape(*[1]))", [("t", False), ("reshape", True)]),
        ("(x.t()\n  .reshape(*x.seen[:0], 1 if x.seen else 2))", [("t", False), ("reshape", True)]),
        ("y = x.reshape(x.seen or x.seen, x.seen and 1)", [("reshape", False)]),
        ("y = einsum('ij', x) @ x", [("einsum", False), ("@", False)]),
        ("x[0][1:] = 0", [(INDEXING, False), (ASSIGNMENT, True)]),
        ("x[1:][0] = 0", [(INDEXING, False), (ASSIGNMENT, True)]),
    ],
)
def test_actions(wrap, code, want):
    seen = actions(wrap.format(code))[-len(want) :]
    assert [(action.name, action.dropped) for action in seen] == want
    assert len({action.statement for action in seen}) == 1


def test_setting_a_variable_starts_another_statement():
    first, second = actions("y = x[0]; y[1] = 0")
    assert first.statement != second.statement
