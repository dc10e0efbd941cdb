"""The base of every failure that the relay reports."""


class RelayError(Exception):
    """Its text is for the user: the cause, then the next step, in one or two lines."""
