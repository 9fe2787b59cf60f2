import sys

from tests.benchmark.app import moving, previewing, scaling, starting
from tests.benchmark.matmul import multiplying
from tests.benchmark.tracing import tracing

PARTS = {part.__name__: part for part in (starting, moving, previewing, scaling, tracing, multiplying)}

for name in sys.argv[1:] or PARTS:
    if name not in PARTS:
        sys.exit(f"choose from {', '.join(PARTS)}")
    for what, figure, unit, target in PARTS[name]():
        print(f"{what:<50}{f'{round(figure, 2):g}{unit}':>10}   target {target}", flush=True)
