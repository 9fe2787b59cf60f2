"""Frozen requests and replies, one module a topic. They carry builtins and core records only."""
