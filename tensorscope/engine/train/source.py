"""Run the user's Python file, and report its failures at their own line."""

import inspect
import linecache
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

from tensorscope.core.errors import InputError, TensorscopeError, UserCodeError
from tensorscope.core.text.files import read_source
from tensorscope.core.text.names import advice, clip
from tensorscope.core.train.job import OwnModel
from tensorscope.engine.devices import is_out_of_memory
from tensorscope.engine.observe.fake import needs_values

Factory = Callable[..., object]
_MODULE_NAME = "tensorscope_model"
_OURS = str(Path(__file__).parents[2])


@contextmanager
def loaded(model: OwnModel, seed: int) -> Iterator[Factory]:
    """Run the file afresh. Whatever fails inside the block is reported at the user's own line."""
    path = Path(model.path).resolve()
    source, known, argv, search_path = read_source(path), set(sys.modules), sys.argv, sys.path[:]
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    sys.modules[_MODULE_NAME] = module = ModuleType(_MODULE_NAME)
    module.__file__, sys.argv = str(path), [model.path]
    sys.path.insert(0, str(path.parent))
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        yield _function(module, model)
    except (Exception, SystemExit) as error:
        if isinstance(error, TensorscopeError) or is_out_of_memory(error):
            raise
        raise UserCodeError(_at_their_line(error, path, vars(module).get(model.function))) from error
    finally:
        sys.argv, sys.path[:] = argv, search_path
        # Forget the files beside it too, so that the next run sees edits to them.
        for name in set(sys.modules) - known:
            top = path.parent / name.partition(".")[0]
            if name == _MODULE_NAME or (str(top) != _OURS and _imported_from(sys.modules[name], top)):
                del sys.modules[name]


def _imported_from(module: ModuleType, top: Path) -> bool:
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file == f"{top}.py" or (file.endswith(".py") and Path(file).is_relative_to(top))


def _function(module: ModuleType, model: OwnModel) -> Factory:
    found: Factory | None = vars(module).get(model.function)
    if callable(found):
        return found
    defined = [name for name, value in vars(module).items() if inspect.isfunction(value)]
    hint = advice(model.function, defined) if defined else "it defines none"
    raise InputError(f"{model.path} has no function {clip(model.function)!r}; {hint}")


def _at_their_line(error: BaseException, path: Path, function: object) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}\n    {(error.text or '').strip()}"
    cause = clip(f"{type(error).__name__}: {error}".strip().split("\n")[0], 400)
    if needs_values(error):
        cause = f"{error}; run it without --fake"
    frames = list(traceback.walk_tb(error.__traceback__))
    places = [(frame.f_code.co_filename, line) for frame, line in frames if _is_theirs(frame.f_code.co_filename, path)]
    if not places and inspect.isfunction(function):
        # A model made of torch's layers alone runs none of the user's lines, and neither does backward.
        places = [(function.__code__.co_filename, function.__code__.co_firstlineno)]
        layers = [owner for frame, _ in frames if isinstance(owner := frame.f_locals.get("self"), nn.Module)]
        inside = f"{type(layers[-1]).__name__}({clip(layers[-1].extra_repr())}) of " if layers else ""
        cause = f"in {inside}the model built here: {cause}"
    if not places:
        return f"{path}: {cause}"
    file, line = places[-1]
    return f"{file}, line {line}: {cause}\n    {clip(linecache.getline(file, line).strip(), 200)}"


def _is_theirs(file: str, path: Path) -> bool:
    beside = Path(file).is_relative_to(path.parent) and not file.startswith((_OURS, sys.prefix + "/lib"))
    return file == str(path) or (beside and "-packages" not in file)
