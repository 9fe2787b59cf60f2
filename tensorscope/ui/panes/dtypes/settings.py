"""Read the pane's settings, so that all of them are checked before anything changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tensorscope.core.errors import InputError
from tensorscope.core.formats import Format
from tensorscope.core.formats.blocks import BlockFormat, find_any_format
from tensorscope.core.formats.parse import parse_element
from tensorscope.core.formats.stored import element_bits
from tensorscope.core.formats.targets import Group, parse_group
from tensorscope.core.text.names import YES_OR_NO, pick, pick_word
from tensorscope.core.text.quantities import parse_count
from tensorscope.protocol.cast import ReadBlock
from tensorscope.ui.panes.dtypes.block_selection import parse_values
from tensorscope.ui.panes.dtypes.sum_view import SUM_DEFAULTS

KEYS = (
    *("dtype", "value", "source", "bit", "view", "block", "values", "tensor", "index", "scale", "matrices", "run"),
    *SUM_DEFAULTS,
)


@dataclass(frozen=True)
class Settings:
    """None leaves a thing as it is."""

    fmt: Format
    value: str | None
    bit: int | None
    block_format: BlockFormat | None
    block_values: tuple[float, ...] | None
    block_value: str | None
    """For the place of the block's cursor."""
    block_cursor: int
    element: ReadBlock | None
    """The element of a tensor whose block is to be shown."""
    scale: Group | None
    only_matrices: bool
    view: str
    run: bool


def read_settings(settings: Mapping[str, str], fmt: Format, views: Collection[str], view: str) -> Settings:
    """`fmt` and `view` are the present ones. Raises InputError."""
    chosen = find_any_format(settings["dtype"]) if "dtype" in settings else fmt
    value, block_value, block_format = settings.get("value"), None, _block_format(settings.get("block", ""))
    if isinstance(chosen, BlockFormat):
        # Lessons always give a value, and clear the block's values beside it.
        block_format, block_value, value = chosen, None if "values" in settings else value, None
        parse_values(block_value or "")
    else:
        fmt = chosen
    if value is not None:
        parse_element(fmt, value)
    elif settings.get("source"):
        raise InputError("source names where a value came from, so it needs a value")
    bit = parse_count(settings.get("bit", "0"), "bit", least=0)
    if bit >= element_bits(fmt):
        raise InputError(f"bit: {fmt.name} has bits 0 to {element_bits(fmt) - 1}, not {bit}")
    index = tuple(parse_count(at, "index", least=0) for at in settings.get("index", "").replace(",", " ").split())
    element = ReadBlock(settings["tensor"], index) if settings.keys() >= {"tensor", "index"} else None
    if len(index) > 1 and not element:
        raise InputError("index names an element of a variable, so it needs a tensor")
    return Settings(
        fmt=fmt,
        value=value,
        bit=bit if value is not None or "bit" in settings else None,
        block_format=block_format,
        block_values=parse_values(settings["values"]) if "values" in settings else None,
        block_value=block_value,
        block_cursor=index[0] if index and not element else 0,
        element=element,
        scale=parse_group(settings["scale"]) if settings.get("scale") else None,
        only_matrices=pick(settings.get("matrices", "no"), YES_OR_NO, "value for matrices"),
        view=pick_word(settings.get("view", _view_for(settings, bool(block_format), view)), views, "view"),
        run=pick(settings.get("run", "no"), YES_OR_NO, "value for run"),
    )


def _block_format(name: str) -> BlockFormat | None:
    fmt = find_any_format(name) if name else None
    if fmt is None or isinstance(fmt, BlockFormat):
        return fmt
    raise InputError(f"block: {fmt.name} has no blocks; choose a format such as mxfp4 or nvfp4")


def _view_for(settings: Mapping[str, str], names_block_format: bool, current: str) -> str:
    """The view in which these settings can be seen."""
    given = {key for key, value in settings.items() if value}
    if given & SUM_DEFAULTS.keys():
        return "sum"
    if "tensor" in settings and "index" not in settings:
        return "tensor"
    if "scale" in given or (names_block_format and current in ("tensor", "cast") and "values" not in settings):
        return current if current in ("tensor", "cast") else "cast"
    if (
        names_block_format
        or "values" in given
        or ("index" in settings and (current == "block" or "value" not in given))
    ):
        return "block"
    return "bits" if given & {"value", "bit"} or (current == "block" and "dtype" in given) else current
