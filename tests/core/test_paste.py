import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorscope.core.steps.paste import tidy_paste


@pytest.mark.parametrize(
    ("pasted", "code"),
    [
        (">>> x = 1\n>>> x\n1\n>>> for a in b:\n...     f(a)\n...\n3", "x = 1\nx\nfor a in b:\n    f(a)"),
        (
            ">>> m = f([[1, 2],\n      [3, 4]])\n>>> m\ntensor([[1, 2],\n        [3, 4]])",
            "m = f([[1, 2],\n      [3, 4]])\nm",
        ),
        ("# try this\n>>> k = 11\n>>> k", "k = 11\nk"),
        ("Example:\n    >>> k = 11\n    >>> k\n    11", "k = 11\nk"),
        (
            "In [1]: j = 12\n\nIn [2]: j\nOut[2]: 12\n\nIn [3]: if j:\n   ...:     f()\n   ...: ",
            "j = 12\nj\nif j:\n    f()",
        ),
        ("i = 13\n        print(i)", "i = 13\nprint(i)"),
        ("for a in b:\n            f(a)\n        g()", "for a in b:\n    f(a)\ng()"),
        ("    a = 1\r\n    if a:\r\n        b = 2\r\n", "a = 1\nif a:\n    b = 2"),
        ("def f():\n    '''\n    >>> f()\n    '''", "def f():\n    '''\n    >>> f()\n    '''"),
        (" + 1", " + 1"),
    ],
)
def test_pasted_code_runs(pasted, code):
    assert tidy_paste(pasted) == code


@given(st.lists(st.sampled_from([">>> ", "... ", "In [1]: ", "   ...: ", "\n", "  ", "x", "(", "if x:", "#", "\0"])))
def test_any_paste_is_read_and_gains_no_word(pieces):
    assert len(tidy_paste("".join(pieces)).split()) <= len("".join(pieces).split())
