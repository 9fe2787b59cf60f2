"""Say what a device is and which dtypes it can multiply, without running anything on it."""

import torch

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.core.bench.plan import AMD_FP8, FP8, RATINGS, Machine
from tensorscope.engine.bench.sensors import driver_version
from tensorscope.engine.devices import Device


def describe(device: Device) -> Machine:
    supported = _supported(device)
    return Machine(
        device=str(device.torch),
        kind=device.kind,
        name=device.name,
        rated_as=device.gpu.name if device.gpu else None,
        threads=torch.get_num_threads(),
        torch=str(torch.__version__),
        dtypes=tuple(dtype for dtype in RATINGS if dtype in supported),
        tuned=device.kind is DeviceKind.CPU and torch.backends.mkldnn.is_available(),  # type: ignore[no-untyped-call]
        toolkit=(torch.version.hip or torch.version.cuda) if device.kind.has_events else None,
        driver=driver_version(device.kind),
        note=device.note,
    )


def _supported(device: Device) -> set[str]:
    if device.kind is DeviceKind.MPS:
        return {"float32", "float16", "bfloat16"}
    usual = {"float64", "float32", "float16"}
    if device.kind is DeviceKind.CPU:
        return usual | {"bfloat16", FP8}
    properties = torch.cuda.get_device_properties(device.torch)
    # ROCm reports a capability too, such as (9, 4), but it means something else there.
    if device.kind is DeviceKind.ROCM:
        extras = {"gfx94": {"tf32", AMD_FP8}, "gfx95": {"tf32", FP8}, "gfx120": {FP8}}
        return usual.union({"bfloat16"}, *(more for arch, more in extras.items() if arch in properties.gcnArchName))
    since = {"bfloat16": (8, 0), "tf32": (8, 0), FP8: (8, 9)}
    return usual | {dtype for dtype, first in since.items() if (properties.major, properties.minor) >= first}
