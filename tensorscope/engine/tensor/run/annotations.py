"""Let jaxtyping's annotations name axes where that package is missing, or has not been imported."""

import ast
import builtins
import importlib.util
from collections.abc import Mapping
from typing import Any

from tensorscope.core.steps.annotations import annotation_fields, names_axes


class _AnyAnnotation:
    """Stands for whatever is imported from jaxtyping when that is not installed."""

    def __getattr__(self, name: str) -> "_AnyAnnotation":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> "_AnyAnnotation":
        return self

    __or__ = __ror__ = __getitem__

    def __call__(self, function: object = None, **options: object) -> object:
        return function or self


def stand_ins_for_import(node: ast.stmt) -> dict[str, object]:
    """The names to bind in place of an import of jaxtyping that would fail. Empty for any other statement."""
    match node:
        case ast.ImportFrom(module="jaxtyping") | ast.Import([ast.alias("jaxtyping")]):
            if importlib.util.find_spec("jaxtyping") is None:
                return {alias.asname or alias.name: _AnyAnnotation() for alias in node.names}
    return {}


def quote_undefined_axes(tree: ast.Module, names: Mapping[str, Any]) -> None:
    """Turn an annotation such as `Float[Tensor, "b d"]` into a string if it uses a name that is not defined."""
    for node, field in annotation_fields(tree):
        annotation = getattr(node, field)
        used = {part.id for part in ast.walk(annotation) if isinstance(part, ast.Name)}
        if names_axes(annotation) and not all(name in names or hasattr(builtins, name) for name in used):
            setattr(node, field, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))
