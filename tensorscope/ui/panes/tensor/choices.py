"""How the user changes what the picture shows, by key or by setting."""

import re
from collections.abc import Callable, Mapping

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip, pick_word
from tensorscope.protocol.tensor import Colouring
from tensorscope.render.tensor.page import Page
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene

SETTINGS = ("colour", "zoom", "dims", "inputs")
_ALL_THE_WAY_OUT = 1 << 16


def go_to(picture: Picture, place: str) -> None:
    if not re.fullmatch(r"\s*(slot|s|@)?[-\d\s,()\[\]]{1,400}", place, re.ASCII) or not place.strip():
        raise InputError(f"cannot go to {clip(place)!r}; give an index such as 2, 1 or a slot such as slot 6")
    numbers = [int(number) for number in re.findall(r"-?\d+", place)]
    is_slot = place.strip()[0] in "s@"
    sizes = (picture.facts.slots,) if is_slot else picture.layout.shape
    if len(numbers) != len(sizes) or not all(-n <= i < n for i, n in zip(numbers, sizes, strict=True)):
        within = f"a storage of {sizes[0]:,} slots" if is_slot else f"the shape {sizes}"
        raise InputError(f"{clip(place.strip())} is not within {within}")
    if is_slot:
        picture.go_to_slot(numbers[0] % sizes[0])
    else:
        picture.go_to_index(i % n for i, n in zip(numbers, sizes, strict=True))


def zoom(page: Page, by: int) -> None:
    """Out by so many levels. With 0, from the numbers all the way out, or else back to the numbers."""
    levels = {picture: page.zoom_level(picture) for picture in page.pictures}
    far = 0 if levels[page.scene.active] else _ALL_THE_WAY_OUT
    for picture, level in levels.items():
        picture.zoom = max(level + by, 0) if by else far


def _switch_colouring(scene: Scene) -> None:
    scene.set_colouring(next(each for each in Colouring if each is not scene.result.look.colouring))


def _switch_inputs(scene: Scene) -> None:
    scene.is_alone = not scene.is_alone
    scene.activate(scene.result)


def _switch_image(scene: Scene) -> None:
    """The tensor under the cursor goes first. The result of a convolution may have its image among the inputs."""
    images = [picture for picture in scene.pictures if picture.possible_channel is not None]
    if not images:
        raise InputError("An image needs a dim of 3, as in (height, width, 3) or (3, height, width).")
    wanted = images[0].channel is None
    for picture in images:
        picture.draw_as_image(wanted)


def _next_dim(scene: Scene, side: int) -> None:
    """`side` is 0 for the rows and 1 for the columns. Taking the other side's dim swaps the two."""
    picture = scene.active
    free = sorted(picture.order)
    if len(free) < 2:
        raise InputError("This tensor has no other dim to draw.")
    dims = list(picture.order[-2:])
    new = free[free.index(dims[side]) - 1]
    dims[1 - side] = dims[side] if new == dims[1 - side] else dims[1 - side]
    dims[side] = new
    picture.draw_along(*dims)


def _pick_dim(scene: Scene) -> None:
    picture = scene.active
    if others := [dim for dim in picture.order[:-2] if picture.layout.shape[dim] > 1]:
        picture.picked_dim = others[others.index(picture.picked_dim or 0) - 1]


def _next_non_finite(scene: Scene) -> None:
    picture, found = scene.active, scene.active.statistics
    places = (found.first_nans or found.first_infinities) if found else ()
    if not places:
        is_known = picture.is_summarized and not (found and found.is_sampled)
        raise InputError(f"{picture.name} has no NaN or infinity." if is_known else "None has been found so far.")
    picture.go_to_index(places[(places.index(picture.index) + 1) % len(places) if picture.index in places else 0])
    scene.cursor_moved()


BY_KEY: dict[str, Callable[[Scene], None]] = {
    "colour": _switch_colouring,
    "alone": _switch_inputs,
    "image": _switch_image,
    "rows": lambda scene: _next_dim(scene, 0),
    "columns": lambda scene: _next_dim(scene, 1),
    "pick": _pick_dim,
    "non-finite": _next_non_finite,
}


def configure(scene: Scene, settings: Mapping[str, str]) -> None:
    """A setting that is left out goes back to what suits the tensor."""
    result = scene.result
    colour = pick_word(settings.get("colour", result.details.colouring), (*Colouring, "image"), "colour")
    level = pick_word(settings.get("zoom", "auto"), ("auto", "in", "out"), "zoom")
    scene.is_alone = pick_word(settings.get("inputs", "yes"), ("yes", "no"), "value for inputs") == "no"
    scene.set_colouring(Colouring.VALUE if colour == "image" else Colouring(colour))
    for picture in scene.pictures:
        picture.draw_as_image(False)
    if colour == "image":
        _switch_image(scene)
    for picture in scene.pictures:
        picture.zoom = {"in": 0, "out": _ALL_THE_WAY_OUT}.get(level)
    if "dims" in settings:
        names = {
            name: dim for dim in result.order for name in (str(dim), str(dim - result.layout.rank), result.axis(dim))
        }
        dims = [names.get(word) for word in settings["dims"].replace(",", " ").split()]
        if len(dims) != 2 or dims[0] is None or dims[1] is None or dims[0] == dims[1]:
            raise InputError(f"dims takes two different dims of {result.layout.shape}; not {clip(settings['dims'])!r}")
        result.draw_along(dims[0], dims[1])
