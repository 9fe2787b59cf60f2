"""Run the parts that each module here lists in `PARTS`. A part yields (measure, figure, unit, target)."""

import pkgutil
import sys
from importlib import import_module

from tests import benchmark

MODULES = [module.name for module in pkgutil.iter_modules(benchmark.__path__) if module.name != "__main__"]
PARTS = {
    part.__name__: part for name in MODULES for part in getattr(import_module(f"tests.benchmark.{name}"), "PARTS", ())
}

for name in sys.argv[1:] or PARTS:
    if name not in PARTS:
        sys.exit(f"choose from {', '.join(PARTS)}")
    for what, figure, unit, target in PARTS[name]():
        print(f"{what:<60}{f'{round(figure, 2):g}{unit}':>10}   target {target}", flush=True)
