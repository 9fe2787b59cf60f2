"""Find the annotations in Python code, and tell those that name axes as jaxtyping's do."""

import ast


def annotation_fields(tree: ast.AST) -> list[tuple[ast.AST, str]]:
    """Each annotated node, with the name of the field that holds its annotation."""
    return [
        (node, field) for node in ast.walk(tree) for field in ("annotation", "returns") if getattr(node, field, None)
    ]


def axes_spec(node: ast.AST) -> str | None:
    """The "b d" of `Float[Tensor, "b d"]`."""
    match node:
        case ast.Subscript(slice=ast.Tuple([ast.Name() | ast.Attribute(), ast.Constant(str(spec))])):
            return spec
    return None


def names_axes(annotation: ast.expr) -> bool:
    return any(axes_spec(node) is not None for node in ast.walk(annotation))
