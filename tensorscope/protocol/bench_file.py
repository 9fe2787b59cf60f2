"""A run as JSON. What `bench --json` prints is also the file that is saved and loaded."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from tensorscope.core.bench.kinds import DeviceKind, Kernel, TransferKind
from tensorscope.core.bench.plan import LAYOUTS, MATMUL, RATINGS, TUNED, Case, Machine
from tensorscope.core.bench.results import Baseline, BenchRun, Reading, Result, Row, Skipped, Sustained, Transfer
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.bench.shapes import LONGEST_SIDE, Shape
from tensorscope.core.errors import InputError
from tensorscope.core.formats import FORMATS
from tensorscope.core.gpus import Gpu
from tensorscope.core.text.files import read_json, write_text
from tensorscope.protocol.json_output import to_json

_READABLE_SCHEMAS = (1,)
T = TypeVar("T")
MOST_ROWS = 4096
_LONGEST_TEXT = 400
_SHORTEST_TIME, _LARGEST = 1e-12, 1e30


def run_fields(run: BenchRun, against: Gpu) -> dict[str, object]:
    """Kernels have lists of their own, so that `results`, `skipped` and `planned` count products alone."""
    skipped = [row for row in run.rows if isinstance(row, Skipped)]
    sustained = run.sustained
    return {
        "device": run.machine.device,
        "against": against.name,
        "machine": {key: value for key, value in asdict(run.machine).items() if key not in ("device", "note")},
        "date": run.date,
        "recorded": run.recorded,
        "notes": run.notes,
        "planned": run.planned - run.planned_kernels,
        "elapsed": run.elapsed,
        "results": [_result_fields(result, run, against) for result in run.results],
        "skipped": [_case_fields(row.case) | {"reason": row.reason} for row in skipped if not row.case.kernel],
        "planned_kernels": run.planned_kernels,
        "kernels": [_result_fields(result, run, against) for result in run.kernels],
        "skipped_kernels": [_case_fields(row.case) | {"reason": row.reason} for row in skipped if row.case.kernel],
        "sustained": sustained
        and _case_fields(sustained.case) | {"seconds": sustained.seconds, "points": sustained.points},
        "baselines": run.baselines,
        "transfers": [asdict(transfer) | {"bytes_per_s": transfer.bytes_per_s} for transfer in run.transfers],
    }


def _case_fields(case: Case) -> dict[str, object]:
    shape = case.shape
    if case.kernel:
        return {"kernel": case.kernel, "dtype": case.dtype, "batch": shape.batch, "m": shape.m, "n": shape.n}
    return {"dtype": case.dtype, **asdict(shape), "path": case.path, "layout": case.layout}


def _result_fields(result: Result, run: BenchRun, against: Gpu) -> dict[str, object]:
    case, roof = result.case, own_roof(run, result.case)
    return _case_fields(case) | {
        "flops": case.flops,
        "bytes": case.nbytes,
        "seconds": result.seconds,
        "spread": result.spread,
        "samples": result.samples,
        "first_seconds": result.first_seconds,
        "error": result.error,
        "disturbed": result.disturbed,
        "flop_per_s": result.flop_per_s,
        "bytes_per_s": result.bytes_per_s,
        "peak": run.gpu.peak(case.rating) if run.gpu else None,
        "mfu": result.mfu(run.gpu),
        "peak_against": against.peak(case.rating),
        "mfu_against": result.mfu(against),
        "bound": roof.bound(case) if roof else None,
    }


def save_run(path: Path, run: BenchRun, against: Gpu) -> None:
    write_text(path, to_json(run_fields(run, against)) + "\n")


class _Object:
    """One JSON object, whose errors say where it is. Fields that it is not asked for are ignored."""

    def __init__(self, fields: object, file: Path, place: str = "") -> None:
        self._fields = fields if isinstance(fields, dict) else {}
        self._file, self._place = file, place

    def __contains__(self, key: str) -> bool:
        return self._fields.get(key) is not None

    def _refusal(self, key: str, wanted: str) -> InputError:
        fault = f"must be {wanted}" if key in self._fields else "is missing"
        return InputError(f"{self._file} is not a file of bench results: {self._place}{key} {fault}")

    def get(self, key: str, kind: type[T], wanted: str) -> T:
        value = self._fields.get(key)
        if type(value) is not kind:
            raise self._refusal(key, wanted)
        return value

    def text(self, key: str) -> str:
        return _tidy(self.get(key, str, "text"))

    def optional_text(self, key: str) -> str | None:
        return self.text(key) if key in self else None

    def texts(self, key: str) -> list[str]:
        items = self.get(key, list, "a list")[:MOST_ROWS]
        return [_tidy(item) for item in items if isinstance(item, str)]

    def word(self, key: str, *words: str) -> str:
        if self._fields.get(key) not in words:
            raise self._refusal(key, f"one of {', '.join(words)}")
        return self.text(key)

    def number(self, key: str, least: float = _SHORTEST_TIME) -> float:
        value = self._fields.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= _LARGEST:
            raise self._refusal(key, f"a number from {least:g} to {_LARGEST:g}")
        return float(value)

    def optional_number(self, key: str) -> float | None:
        return self.number(key, least=0) if key in self else None

    def count(self, key: str, most: int = LONGEST_SIDE) -> int:
        wanted = f"a whole number from 1 to {most:,}"
        if not 1 <= (value := self.get(key, int, wanted)) <= most:
            raise self._refusal(key, wanted)
        return value

    def child(self, key: str) -> "_Object":
        return _Object(self.get(key, dict, "an object"), self._file, f"{self._place}{key}.")

    def children(self, key: str) -> Iterator["_Object"]:
        wanted = f"a list of at most {MOST_ROWS:,}"
        if len(items := self.get(key, list, wanted)) > MOST_ROWS:
            raise self._refusal(key, wanted)
        return (_Object(item, self._file, f"{key}[{index}].") for index, item in enumerate(items))


def _tidy(text: str) -> str:
    return " ".join(text[:_LONGEST_TEXT].split())


def load_run(path: Path) -> BenchRun:
    """Only times are read. Rates and MFU are worked out again, against whichever GPU is chosen now."""
    top = _Object(read_json(path), path)
    if (schema := top.count("schema")) not in _READABLE_SCHEMAS:
        raise InputError(f"{path} has schema {schema}, and this tensorscope reads {max(_READABLE_SCHEMAS)}; upgrade it")
    products = _rows(top, "results", "skipped")
    kernels = _rows(top, "kernels", "skipped_kernels") if "kernels" in top else []
    planned_kernels = max(int(top.optional_number("planned_kernels") or 0), len(kernels))
    return BenchRun(
        machine=_machine(top.child("machine"), top.text("device")),
        date=top.text("date"),
        planned=max(top.count("planned"), len(products)) + planned_kernels,
        rows=tuple(sorted(products + kernels, key=lambda row: row.case.order)),
        baselines=tuple(
            Baseline(one.text("dtype"), one.text("path"), one.number("overhead_seconds"), one.number("flop_per_s"))
            for one in top.children("baselines")
        ),
        transfers=tuple(
            Transfer(TransferKind(one.word("kind", *TransferKind)), one.count("bytes", 2**48), one.number("seconds"))
            for one in top.children("transfers")
        ),
        elapsed=top.number("elapsed", least=0),
        recorded=True,
        planned_kernels=planned_kernels,
        sustained=_sustained(top.child("sustained")) if "sustained" in top else None,
        notes=tuple(top.texts("notes")) if "notes" in top else (),
    )


def _rows(top: _Object, timed: str, skipped: str) -> list[Row]:
    every_dtype = [format.name for format in FORMATS]
    rows: list[Row] = [_result(one) for one in top.children(timed)]
    return rows + [Skipped(_case(one, *every_dtype), one.text("reason")) for one in top.children(skipped)]


def _machine(one: _Object, device: str) -> Machine:
    return Machine(
        device,
        DeviceKind(one.word("kind", *DeviceKind)),
        one.text("name"),
        one.optional_text("rated_as"),
        one.count("threads"),
        one.text("torch"),
        tuple(dtype for dtype in one.texts("dtypes") if dtype in RATINGS),
        one.get("tuned", bool, "true or false"),
        one.optional_text("toolkit"),
        one.optional_text("driver"),
    )


def _case(one: _Object, *dtypes: str) -> Case:
    batch, dtype = one.count("batch") if "batch" in one else 1, one.word("dtype", *dtypes)
    if "kernel" in one:
        kernel = Kernel(one.word("kernel", *Kernel))
        return Case(Shape(one.count("m"), 1, one.count("n"), batch=batch), dtype, kernel=kernel)
    shape = Shape(one.count("m"), one.count("k"), one.count("n"), one.text("label"), batch)
    return Case(shape, dtype, one.word("path", MATMUL, TUNED), one.word("layout", *LAYOUTS))


def _sustained(one: _Object) -> Sustained | None:
    sensors = ("clock", "power", "temperature")
    points = tuple(
        Reading(point.number("at"), point.number("flop_per_s"), *map(point.optional_number, sensors))
        for point in one.children("points")
    )
    return Sustained(_case(one, *RATINGS), one.number("seconds"), points) if points else None


def _result(one: _Object) -> Result:
    return Result(
        _case(one, *RATINGS),
        one.number("seconds"),
        one.number("spread", least=0),
        one.count("samples"),
        one.number("first_seconds"),
        one.number("error", least=0),
        one.get("disturbed", bool, "true or false"),
    )
