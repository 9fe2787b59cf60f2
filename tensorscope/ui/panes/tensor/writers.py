"""What the grid's keys write: real code, or the settings for another pane."""

from dataclasses import dataclass

from tensorscope.core.errors import InputError
from tensorscope.core.layout.axes import pattern_side
from tensorscope.protocol.tensor import Step
from tensorscope.render.tensor.picture import Picture, subscript


@dataclass(frozen=True)
class Written:
    """With `after`, it goes to the prompt with the cursor before that part; without, it runs at once."""

    before: str
    after: str | None = None


def write(operation: str, picture: Picture) -> Written:
    name, facts, rank = picture.details.code, picture.facts, picture.layout.rank
    if name is None:
        raise InputError("No variable holds this tensor now. Select the last step, or a variable.")
    if facts.layout is None:
        raise InputError("This tensor has no strides to work on.")
    if rank < {"transpose": 2, "permute": 2, "slice": 1}.get(operation, 0):
        raise InputError(f"A {rank}-D tensor has too few dims to {operation}.")
    new = f"{picture.details.free_name} = "
    match operation:
        case "transpose":
            return Written(f"{new}{name}.{'swapaxes' if facts.numpy else 'transpose'}({rank - 2}, {rank - 1})")
        case "contiguous":
            return Written(f"{new}np.ascontiguousarray({name})" if facts.numpy else f"{new}{name}.contiguous()")
        case "view":
            return Written(f"{new}{name}.{'reshape' if facts.numpy else 'view'}(", ")")
        case "permute":
            order = ", ".join(map(str, reversed(range(rank))))
            return Written(f"{new}{name}.{'transpose' if facts.numpy else 'permute'}({order}", ")")
        case "slice":
            return Written(f"{new}{name}[{':, ' * (rank - 1)}{picture.index[-1]}:", "]")
        case _:
            return Written(f"{new}rearrange({name}, '{pattern_side(facts.axes, rank)} -> ", "')")


def bits_under_cursor(picture: Picture) -> dict[str, str]:
    """The settings that open the cursor's slot in the Dtypes pane."""
    cell = picture.cells.get(picture.slot)
    if cell is None or cell.bits is None:
        raise InputError("There are no bits to read here.")
    element = picture.name + subscript(picture.index)
    source = element if picture.on_element else f"slot {picture.slot} of {picture.facts.storage}"
    stored_as = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}.get(picture.facts.dtype, picture.facts.dtype)
    settings = {"dtype": stored_as, "value": hex(cell.bits), "source": source}
    if picture.on_element and picture.details.code:
        settings |= {"tensor": picture.details.name, "index": ",".join(map(str, picture.index))}
    return settings


def products_to_time(step: Step) -> dict[str, str]:
    """The settings that put a step's matrix products in Bench's form."""
    shapes = dict.fromkeys("x".join(map(str, each[each.batch == 1 : 4])) for each in step.products)
    dtypes = dict.fromkeys(each.rating for each in step.products if each.rating)
    return {"shape": " ".join(shapes), "dtype": " ".join(dtypes) or "auto"}
