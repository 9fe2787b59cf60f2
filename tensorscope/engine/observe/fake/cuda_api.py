"""Stand in for `torch.cuda` and `torch.accelerator`, so that a script finds a GPU and no real one is touched."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from tensorscope.core.gpus import Gpu
from tensorscope.engine.observe.fake.run import FakeRun

_DO_NOTHING = """
    empty_cache init ipc_collect manual_seed manual_seed_all reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_peak_memory_stats set_device set_device_index set_per_process_memory_fraction
    seed seed_all set_rng_state set_rng_state_all set_stream synchronize
""".split()  # noqa: SIM905
_MEMORY_COUNTERS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")


def pretend_to_have(gpu: Gpu, run: FakeRun) -> None:
    capability = (9, 0) if gpu.peak("fp8") else (8, 0) if gpu.peak("bf16") else (7, 0)
    properties = SimpleNamespace(
        name=gpu.name, total_memory=gpu.usable, multi_processor_count=gpu.sm_count, major=capability[0], minor=0
    )

    class Event(_Idle):
        def elapsed_time(self, other: object) -> float:
            run.note_made_up("the time between two CUDA events was taken to be 1 ms")
            return 1.0

    answers = {
        **dict.fromkeys(_DO_NOTHING),
        **dict.fromkeys(("current_device", "current_device_index", "initial_seed"), 0),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Idle()),
        "get_device_name": gpu.name,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [torch.zeros(16, dtype=torch.uint8)],
        "is_bf16_supported": bool(gpu.peak("bf16")),
        "is_current_stream_capturing": False,
    }
    guesses = {
        **dict.fromkeys(_MEMORY_COUNTERS, 0),
        "get_device_capability": capability,
        "get_device_properties": properties,
        "mem_get_info": (gpu.usable, gpu.usable),
        "memory_stats": defaultdict(int),
        "memory_summary": "",
    }
    # torch's own code must go on seeing no GPU, or it would call into the driver.
    by_caller = {
        "is_available": (True, False),
        "device_count": (1, 0),
        "current_accelerator": (torch.device("cuda"), None),
    }
    stand_ins: dict[str, object] = {
        **{name: partial(_answer, value) for name, value in answers.items()},
        **{name: partial(_guess, run, name, value) for name, value in guesses.items()},
        **{name: _by_caller(*values) for name, values in by_caller.items()},
        **dict.fromkeys(("Stream", "device", "device_index"), _Idle),
        "Event": Event,
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.accelerator):
        for name in stand_ins.keys() & vars(module).keys():
            run.replace(module, name, stand_ins[name])
    for name in ("range", "range_push", "range_pop", "mark"):
        run.replace(torch.cuda.nvtx, name, _Idle)
    run.replace(torch, "Generator", _generator_on_cpu(torch.Generator))
    run.wrap(torch.distributed, "init_process_group", _process_group_on_cpu)


def _answer(value: object, *args: object, **kwargs: object) -> object:
    return value


def _guess(run: FakeRun, name: str, value: object, *args: object, **kwargs: object) -> object:
    run.note_made_up(f"the answer to {name}() was made up")
    return value


def _by_caller(outside: object, inside: object) -> Callable[..., object]:
    def answer(*args: object, **kwargs: object) -> object:
        return inside if str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0] == "torch" else outside

    return answer


class _Idle(nullcontext[None]):
    """A stream, an event or a device guard, none of which has anything to wait for."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def query(self, *args: object) -> bool:
        return True

    record = synchronize = wait = wait_event = wait_stream = query


def _generator_on_cpu(real: type) -> type:
    class LikeReal(type):
        def __call__(cls, device: object = "cpu") -> Any:
            return real()

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    return LikeReal("Generator", (), {})


def _process_group_on_cpu(original: Callable[..., None], backend: object = None, *args: Any, **kwargs: Any) -> None:
    original("gloo", *args, **kwargs | {"device_id": None})
