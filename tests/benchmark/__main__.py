"""Run the parts that each module here lists in `PARTS`. A part yields (measure, figure, unit, target)."""

import pkgutil
import subprocess
import sys
from importlib import import_module

from tests import benchmark

MODULES = [module.name for module in pkgutil.iter_modules(benchmark.__path__) if module.name != "__main__"]
PARTS = {
    part.__name__: part for name in MODULES for part in getattr(import_module(f"tests.benchmark.{name}"), "PARTS", ())
}

names = sys.argv[1:] or list(PARTS)
if not set(names) <= set(PARTS):
    sys.exit(f"choose from {', '.join(PARTS)}")
if len(names) > 1:
    # A process for each, since the memory that one part leaves behind changes the next one's figures.
    sys.exit(max(subprocess.call([sys.executable, "-m", "tests.benchmark", name]) for name in names))
for what, figure, unit, target in PARTS[names[0]]():
    print(f"{what:<64}{f'{round(figure, 2):g}{unit}':>10}   target {target}", flush=True)
