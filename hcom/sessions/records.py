"""What other processes are told of a session."""

import msgspec

from hcom.tools.session import Session

# In a status detail, this comes before the cause and its fix.
UNWAKEABLE = "cannot be woken: "


class SessionInfo(msgspec.Struct, frozen=True):
    name: str
    full_name: str
    tag: str
    directory: str
    live: bool
    # Holds what the tool wrote to standard error and, if it is headless, to standard output.
    log: str
    session: Session
    # Whether the caller may read the mail in its transcript.
    shows_mail: bool = False
