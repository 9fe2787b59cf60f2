"""Notice a write that goes into a temporary copy, as in `x[mask][:, 1] = 0`."""

from collections import deque
from collections.abc import Callable

from tensorscope.engine.observe.bytecode import ASSIGNMENT, INDEXING
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.sites import Line, Site
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.engine.observe.subscriber import Subscriber

_COPIES_PER_STATEMENT = _WRITES_PER_STATEMENT = 8


def lost_write_message(maker: str) -> str:
    """`maker` is what made the copy."""
    fix = "Index once, as in x[mask, 1] = 0." if maker == INDEXING else "Write to the original, or to a view."
    return f"The write goes into a temporary copy made by {maker or 'this line'}, and changes nothing. {fix}"


class LostWrites(Subscriber):
    """A write counts as lost only when it is certain: one statement makes the copy, writes to it and frees it.

    A copy with a name may be read where torch cannot see it, as by `print`, `tolist` or a custom kernel.
    """

    def __init__(self, storages: StorageTable, report: Callable[[Line, str], None], prompt_file: str = "") -> None:
        """The value of an expression in `prompt_file` is only shown, so it counts as dropped."""
        self._storages = storages
        self._report = report
        self._prompt_file = prompt_file
        self._recent: deque[tuple[Storage, Site]] = deque(maxlen=_COPIES_PER_STATEMENT)
        self._writes_since_copy = 0
        self._suspect: tuple[Storage, Line, str] | None = None

    def watches(self, info: OpInfo) -> bool:
        return info.effect is not OpEffect.VIEW and info.name != "_local_scalar_dense"

    def after(self, event: OpEvent) -> None:
        if self._suspect:
            self.settle()
        if event.copy and event.allocated:
            self._recent.append((event.allocated[0], event.site))
            self._writes_since_copy = 0
        if self._recent and event.info.writes and event.written:
            targets = self._storages.within(event.written[0])
            for storage, made_at in self._recent:
                if storage in targets and self._is_thrown_away(event.site, made_at):
                    self._suspect = storage, event.site.line, made_at.call
            self._writes_since_copy += 1
            if self._writes_since_copy > _WRITES_PER_STATEMENT:
                self._recent.clear()

    def settle(self, only_shown: Storage | None = None) -> None:
        """Call once more when the code has ended. A copy that has outlived the write to it is in use."""
        if self._suspect:
            (storage, line, maker), self._suspect = self._suspect, None
            if storage.owner() is None or storage is only_shown:
                self._report(line, lost_write_message(maker))

    def _is_thrown_away(self, site: Site, made_at: Site) -> bool:
        """Whether the statement that made the copy ends with this write."""
        action, code = site.action, site.code
        if not (action and code and made_at.action) or (made_at.code, made_at.action.statement) != (
            code,
            action.statement,
        ):
            return False
        if action.name == ASSIGNMENT:
            return True
        is_shown = action.returned and (code.co_filename, code.co_name) == (self._prompt_file, "<module>")
        # `x.clone().zero_()` is how one tries an operation without touching x.
        is_meant = made_at.call == "clone"
        return (action.dropped or is_shown) and not is_meant and (site.direct or action.name.endswith("_"))
