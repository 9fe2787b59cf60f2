"""The one place that watches torch. Every feature that needs its operations subscribes to an `Observer`."""
