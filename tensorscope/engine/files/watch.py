"""Tell a running step which files it has opened, and notice when another program changes one of them."""

import os
import weakref
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from tensorscope.core.errors import log_notice
from tensorscope.core.filestamps import FileChange, FileStamp
from tensorscope.core.text.units import listing
from tensorscope.engine.files.mapping import FileMap, live_maps
from tensorscope.engine.files.memory import Opening

_WeakMap = Callable[[], FileMap | None]


@dataclass
class Openings:
    """What was opened during one step."""

    files: dict[FileStamp, _WeakMap | None] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


current_openings: ContextVar[Openings | None] = ContextVar("current_openings", default=None)


def tell(sentence: str) -> None:
    """As a notice on the running step, if there is one."""
    if step := current_openings.get():
        step.notices.append(sentence)
    else:
        log_notice(sentence)


def report(name: str, opening: Opening) -> None:
    for why, names in opening.left_out.items():
        tell(f"{name}: left out {listing(names)}: {why}.")
    if step := current_openings.get():
        step.files |= {stamp: None if each is None else weakref.ref(each) for stamp, each in opening.files.items()}
        if opening.other_values:
            tell(f"{name}: only its tensors were opened, not {listing(opening.other_values)}.")


class OpenFiles:
    """The files that a workspace's tensors came from."""

    def __init__(self, with_earlier_maps: bool) -> None:
        """The earlier maps are those that the caller of `explore()` made with `load()`."""
        earlier = live_maps if with_earlier_maps else ()
        self._watched: dict[FileStamp, _WeakMap | None] = {each.stamp: weakref.ref(each) for each in earlier}
        self._damaged: weakref.WeakKeyDictionary[FileMap, str] = weakref.WeakKeyDictionary()

    def add(self, openings: Openings) -> None:
        self._watched |= openings.files

    def news(self, own_writes: Collection[str] = ()) -> list[str]:
        """A sentence for each file that has changed since the last call. `own_writes` are paths that a step wrote."""
        sentences = []
        for stamp, weak_map in list(self._watched.items()):
            if (change := stamp.change()) is None:
                continue
            del self._watched[stamp]
            told = f"{stamp.name} was {change.value} by another program while it was open."
            mapped = weak_map() if weak_map else None
            if mapped is not None and change in (FileChange.TRUNCATED, FileChange.REWRITTEN):
                self._damaged[mapped] = f"{told} Its tensors have lost their values; open it again."
                sentences.append(self._damaged[mapped])
            elif not any(_is_same_file(stamp.path, path) for path in own_writes):
                sentences.append(f"{told} Its tensors keep the values that were opened.")
        for mapped in self._damaged:
            mapped.cover_lost_pages()
        return sentences

    def damage_at(self, addresses: Iterable[int]) -> list[str]:
        """The sentence for each changed file whose map holds one of these addresses."""
        places = list(addresses) if self._damaged else []
        spans = {told: mapped.addresses for mapped, told in self._damaged.items()}
        return [told for told, span in spans.items() if any(address in span for address in places)]


def _is_same_file(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
