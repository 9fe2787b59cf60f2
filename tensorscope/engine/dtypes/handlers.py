"""Nothing here assumes a version of torch: what it cannot do is left out of the reply."""

from contextlib import suppress

import torch

from tensorscope.core.formats import FLOATS, FORMATS, INTEGERS, IntFormat
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.dtypes import ReadLimits, Reported, StoreNumber, Stores

_FIELDS = ("bits", "min", "max", "eps", "tiny", "smallest_normal", "resolution")
_UNSUPPORTED = (AttributeError, RuntimeError, TypeError)


def read_limits(request: ReadLimits, context: Context) -> Reported:
    reported: dict[str, dict[str, float]] = {}
    for fmt in FORMATS:
        info = torch.iinfo if isinstance(fmt, IntFormat) else torch.finfo
        for field in _FIELDS:
            with suppress(*_UNSUPPORTED):
                value = getattr(info(getattr(torch, fmt.name)), field)
                reported.setdefault(fmt.name, {})[field] = value
    return reported


def store_number(request: StoreNumber, context: Context) -> Stores:
    # The device is named because the user's code may have changed the default.
    real = whole = torch.tensor(request.number, dtype=torch.float64, device="cpu")
    if request.whole is not None:
        whole = torch.tensor(request.whole, dtype=torch.int64 if request.whole < 2**63 else torch.uint64, device="cpu")
    stores = {}
    for source, targets in ((real, FLOATS), (whole, INTEGERS)):
        for fmt in targets:
            with suppress(*_UNSUPPORTED):
                stores[fmt.name] = source.to(getattr(torch, fmt.name)).item()
    return stores


HANDLERS: Handlers = {ReadLimits: read_limits, StoreNumber: store_number}
