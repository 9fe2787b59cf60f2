"""The engine as a child process, which must never outlive the app."""

import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    _die_with(parent)
    with suppress(OSError):
        # When memory runs out, the kernel should pick this process, which can be restarted.
        Path("/proc/self/oom_score_adj").write_text("1000")

    try:
        _serve(descriptor)
    except BaseException:
        # The app quotes the last line. Python's own way out can take long enough to look like a hang.
        traceback.print_exc()
        os._exit(1)
    os.killpg(0, signal.SIGKILL)


def _serve(descriptor: int) -> None:
    # Importing torch makes a million long-lived objects; collecting among them only costs time.
    gc.disable()
    from tensorscope.engine.router import Context
    from tensorscope.engine.server import Server
    from tensorscope.engine.tensor.run.capture import spool_to_stderr
    from tensorscope.engine.user_code import search_first

    gc.freeze()
    gc.enable()
    sys.argv = [""]
    with suppress(FileNotFoundError):  # The working folder has been removed.
        search_first(str(Path.cwd()))
    spool_to_stderr()
    Server(socket.socket(fileno=descriptor), Context(disposable=True)).serve()


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=watch, daemon=True).start()
