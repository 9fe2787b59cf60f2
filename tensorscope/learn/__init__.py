"""Lessons: text files that say what to run, what to show and what must then be true."""
