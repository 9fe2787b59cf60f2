"""The panes, in tab order. `panes/<name>/pane.py` holds the class `<Name>Pane`, and loads on first use."""

PANES = ("tensor", "dtypes", "bench", "budget", "train", "learn")
