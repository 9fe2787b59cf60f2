"""Run one statement under the observer, and describe what it did."""
