"""Run a program in a pseudo-terminal, and read its screen."""

import os
import re
import time

import pexpect
import pyte

_KEYBOARD_PROTOCOL = re.compile(rb"\x1b\[[<>=][0-9;]*u")  # pyte would print these.


class Terminal:
    def __init__(self, argv, size=(100, 30), **env):
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self.output = b""
        self._drawn, self._text = 0, ""
        self.started = self.last_output = time.perf_counter()
        env = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor", **env}
        self.child = pexpect.spawn(argv[0], list(argv[1:]), dimensions=size[::-1], env=env)
        self.child.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.child.close(force=True)

    def send(self, keys):
        self.child.send(keys)

    def read(self, seconds):
        """False when nothing came in that time."""
        try:
            self.output += self.child.read_nonblocking(1 << 16, seconds)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.last_output = time.perf_counter()
        return True

    def drain(self, quiet=0.1):
        while self.read(quiet):
            pass

    @property
    def text(self):
        if self._drawn < len(self.output):
            self._stream.feed(_KEYBOARD_PROTOCOL.sub(b"", self.output[self._drawn :]))
            self._drawn, self._text = len(self.output), "\n".join(self._screen.display)
        return self._text

    @property
    def cells(self):
        """Each character with its colours. A space has no foreground to speak of."""
        assert self.text
        rows = ([self._screen.buffer[y][x] for x in range(self._screen.columns)] for y in range(self._screen.lines))
        return [[(cell.data, cell.bg, cell.data != " " and cell.fg) for cell in row] for row in rows]

    def expect(self, words, timeout=60):
        """Seconds from the start until the words arrived."""
        deadline = time.monotonic() + timeout
        while words not in self.text:
            assert time.monotonic() < deadline, f"{words!r} never came:\n{self.text}"
            self.read(0.05)
            self.drain(0)
        return self.last_output - self.started

    def wait(self, timeout=30):
        """The exit status."""
        deadline = time.monotonic() + timeout
        while self.child.isalive() and time.monotonic() < deadline:
            self.read(0.05)
        self.drain(0)
        return self.child.exitstatus
