"""The panes, in tab order. `panes/<name>/pane.py` holds the class `<Name>Pane`, and loads on first use."""

from pathlib import Path

_ALL = ("tensor", "dtypes", "bench", "budget", "train", "learn")
PANES = tuple(name for name in _ALL if (Path(__file__).parent / name / "pane.py").exists())
