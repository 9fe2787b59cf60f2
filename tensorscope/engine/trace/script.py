"""Run a script or a module in this process as `python` would, with a tracer on from the moment torch loads.

This module must not import torch: scripts set variables such as OMP_NUM_THREADS before they do.
"""

import builtins
import linecache
import runpy
import sys
import textwrap
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any

from tensorscope.core.errors import InputError, log_notice
from tensorscope.core.filekinds import TextKind, kind_of, text_kind_of
from tensorscope.core.steps.notebook import read_notebook
from tensorscope.protocol.trace import Findings

if TYPE_CHECKING:
    from tensorscope.engine.trace.tracer import Tracer

_LAUNCHERS = dict.fromkeys(("python", "python3"), "write: tensorscope trace SCRIPT") | dict.fromkeys(
    ("torchrun", "torch.distributed.run", "torch.distributed.launch"), "write: torchrun … -m tensorscope trace SCRIPT"
)
_UNSEEN = "The script's main thread never imported torch. Other threads and child processes are not traced."


def _plain_tracer() -> "Tracer":
    from tensorscope.engine.trace.tracer import Tracer

    return Tracer()


def trace_script(
    target: str, arguments: Sequence[str], as_module: bool, make_tracer: Callable[[], "Tracer"] = _plain_tracer
) -> tuple[int, Findings]:
    """The exit code that `python` would give, and what the script did until it ended.

    `make_tracer` is called once torch has been imported.
    """
    if target in _LAUNCHERS and not Path(target).exists():
        raise InputError(f"{target} runs the script in another process; {_LAUNCHERS[target]}")
    own_path = list(sys.path)
    main = _prepare_module(target) if as_module else _prepare_script(target)
    sys.argv = [target, *arguments]
    tracers: list[Tracer] = []
    failure: BaseException | None = None
    with ExitStack() as stack:

        def record() -> None:
            if threading.current_thread() is threading.main_thread():
                with _own_import_path(own_path):
                    tracers.append(make_tracer())
                stack.enter_context(tracers[0].observer)

        _after_import("torch", record)
        try:
            main()
        except BaseException as error:
            failure = error
    if isinstance(failure, ImportError) and failure.__traceback__ and _raised_by_runpy(failure.__traceback__):
        raise InputError(f"cannot run {target}: {failure}")
    code = _exit_code(failure)
    with _own_import_path(own_path):
        return code, tracers[0].findings(failure) if tracers else Findings(notes=(_UNSEEN,))


@contextmanager
def _own_import_path(path: list[str]) -> Iterator[None]:
    """A profile.py beside the script must not stand in for a module that we import."""
    theirs, sys.path = sys.path, path
    try:
        yield
    finally:
        sys.path = theirs


def _search_first(folder: str | Path) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)


def _prepare_module(name: str) -> Callable[[], object]:
    _search_first(Path.cwd())
    return lambda: runpy.run_module(name, run_name="__main__", alter_sys=True)


def _raised_by_runpy(entry: TracebackType) -> bool:
    """Then the module itself is missing, and not one that it imports."""
    return _raised_by_runpy(entry.tb_next) if entry.tb_next else entry.tb_frame.f_globals is vars(runpy)


def _prepare_script(target: str) -> Callable[[], object]:
    path = Path(target).absolute()
    if (path / "__main__.py").is_file() or (path.is_file() and zipfile.is_zipfile(path)):
        _search_first(path)
        return lambda: runpy.run_path(target, run_name="__main__")
    source = _source_of(Path(target))
    _search_first(path.resolve().parent)
    # Unlike runpy's, this module stays in place for the threads and exit handlers that outlive the script.
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __cached__=None, __loader__=loader, __builtins__=builtins)
    return lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _source_of(path: Path) -> str | bytes:
    """A notebook is its code cells, one after another, and its line numbers count through those."""
    kind = text_kind_of(path)
    if kind is TextKind.NOTEBOOK:
        notebook = read_notebook(path)
        for notice in notebook.notices:
            log_notice(notice)
        source = "".join(textwrap.dedent(cell).strip("\n") + "\n" for cell in notebook.cells)
        name = str(path.absolute())
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        return source
    if kind is not TextKind.SCRIPT and path.suffix != ".py":
        raise InputError(f"{path} is {(kind or kind_of(path)).value}, not a script or a notebook")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _after_import(name: str, then: Callable[[], None]) -> None:
    if name in sys.modules:
        then()
        return

    class Finder:
        def find_spec(self, wanted: str, path: object, target: object = None) -> ModuleSpec | None:
            if wanted != name:
                return None
            others = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, others), None)
            if spec is None or spec.loader is None:
                return spec
            loader: Any = spec.loader

            def load(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                sys.meta_path.remove(self)
                then()

            loader.exec_module = load
            return spec

    sys.meta_path.insert(0, Finder())


def _exit_code(error: BaseException | None) -> int:
    """Also prints what Python prints when a script ends this way."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        print(error.code, file=sys.stderr)
        return 1
    if error is None:
        return 0
    _hide_our_frames(error, set())
    sys.excepthook(type(error), error, error.__traceback__)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def _hide_our_frames(error: BaseException | None, seen: set[int]) -> None:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept: TracebackType | None = None
    for entry in reversed(entries):
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith("tensorscope.engine."):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
    _hide_our_frames(error.__cause__, seen)
    _hide_our_frames(error.__context__, seen)
