"""Failures that are the user's to fix."""


class HcomError(Exception):
    """Its text is for the user: the cause, then the next step, in one or two lines."""
