"""The panes, in tab order. `panes/<name>/pane.py` holds the class `<Name>Pane`, and loads on first use."""

PANES = ("tensor", "dtypes", "bench", "budget", "train", "learn")
PANE_KEYS = {name: f"f{number}" for number, name in enumerate(PANES, start=2)}  # F8 and F9 are taken.
