"""Speed, as ratios from one run: `python -m tests.benchmark`. The test suite does not run it."""
