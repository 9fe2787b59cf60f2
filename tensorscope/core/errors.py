"""The failures that reach a user as a sentence instead of a traceback, and the notices that are less than that."""


def log_notice(sentence: str) -> None:
    """For when there is no screen to show it on. Unless the program has set logging up, it goes to stderr."""
    import logging

    logging.getLogger("tensorscope").warning("%s", sentence if sentence.isprintable() else ascii(sentence))


class TensorscopeError(Exception):
    """The message is complete, and fit to show as it is."""


class InputError(TensorscopeError):
    """A bad argument or an unreadable file. Commands exit with 2."""


class UserCodeError(TensorscopeError):
    """The user's own code failed. Commands exit with 1."""


class Interrupted(TensorscopeError):
    """The user stopped the work."""


class EngineLost(TensorscopeError):
    """The engine process ended, and its variables with it."""


class EngineKilled(EngineLost, Interrupted):
    """The engine did not answer an interrupt in time."""
