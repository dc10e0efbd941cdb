"""Failures that are the user's to fix."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import logging

# The exit code, in place of 1, of a command that fails once its message is stored.
EXIT_SENT = 3
FOLDER_IS_GONE = "this folder no longer exists. Change to the project's folder."


class HcomError(Exception):
    """Its text is for the user: the cause, then the next step, in one or two lines."""


class BadInput(HcomError):
    """A value is malformed, empty or past a limit."""


class BadUsage(BadInput):
    """The arguments do not go together. A command exits 2."""


class NotFound(HcomError):
    """A name or an id means nothing here."""


class NotAllowed(HcomError):
    """This caller may not do that."""


class SentButUnconfirmed(HcomError):
    """The message is stored, so sending it again would double it. A command exits 3."""


class NotRunning(HcomError):
    """There is no daemon, and the client was asked not to start one."""


class NotAnswering(HcomError):
    """The daemon is there, but stayed silent for as long as the client would wait."""


# These keep their class on the way from the daemon to a client.
BY_NAME = {
    each.__name__: each for each in (BadInput, BadUsage, NotFound, NotAllowed, SentButUnconfirmed)
}


def sent_already(message_id: str) -> str:
    """Goes with any failure that follows a send, which would else read as "try again"."""
    return f"The message was sent, so do not repeat it. See `hcom receipts {message_id}`."


def unexpected(log: "logging.Logger", error: Exception) -> str:
    """Log a bug, and word it for the user.

    The log gets the stack and not the exception's text, which could quote a message or a secret.
    """
    import traceback

    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s\n%s", type(error).__name__, stack)
    return f"hcom failed unexpectedly ({type(error).__name__}: {error}). Please report it."
