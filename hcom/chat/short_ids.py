"""The id of a message that is the same on every device, such as m-3fa9c1d.

It is the start of the random part of the message's uid, in hexadecimal, so nothing is stored or
agreed. Where two messages share that start, each is shown with as many more digits as tell them
apart. Any such longer form works on every device.
"""

import re

from hcom.errors import BadInput, NotFound
from hcom.store import Store

PREFIX = "m-"
DIGITS = 7
# A uid begins with the time. The index `events_by_short_id` holds the rest.
_TIME_BYTES = 6
# Where both are given, as `cited` writes them, the number may be another device's.
_ID = re.compile(
    rf"#?(?:([0-9]{{1,18}})|(?:[0-9]{{1,18}} )?{PREFIX}([0-9a-f]{{{DIGITS},20}}))", re.IGNORECASE
)
_MAX_CHOICES = 10

# A short id, or this device's number for an event.
MessageId = int | str


def cited(number: int, short_id: str) -> str:
    """How a message is named in words for people and models."""
    return f"#{number} {short_id}".rstrip()


def is_an_id(word: str) -> bool:
    return bool(_ID.fullmatch(word))


class ShortIds:
    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, uid: bytes) -> str:
        digits = uid[_TIME_BYTES:].hex()
        rivals = [other for _, other in self._starting(digits[:DIGITS]) if other != digits]
        length = DIGITS
        while length < len(digits) and any(other[:length] == digits[:length] for other in rivals):
            length += 1
        return PREFIX + digits[:length]

    def cite(self, event_id: int) -> str:
        (uid,) = self._store.one("SELECT uid FROM events WHERE id = ?", event_id)
        return cited(event_id, self.of(uid))

    def number(self, given: MessageId) -> int:
        """This device's number for an id. A number is not checked to be any event's."""
        if isinstance(given, int):
            return given
        if not (parts := _ID.fullmatch(given)):
            raise BadInput(f"{given[:40]!r} is not a message's id, such as {PREFIX}3fa9c1d or 7.")
        if parts[1]:
            return int(parts[1])
        found = self._starting(digits := parts[2].lower())
        if not found:
            raise NotFound(
                f"there is no message {PREFIX}{digits} on this device. "
                "It may not have arrived yet: see `hcom relay status`."
            )
        if len(found) > 1:
            choices = " or ".join(self.cite(event_id) for event_id, _ in found)
            raise BadInput(f"{PREFIX}{digits} could be {choices}. Name one of them.")
        return found[0][0]

    def _starting(self, digits: str) -> list[tuple[int, str]]:
        rows = self._store.all(
            "SELECT id, uid FROM events INDEXED BY events_by_short_id"
            f" WHERE kind = 'message' AND substr(uid, 7) BETWEEN ? AND ? LIMIT {_MAX_CHOICES}",
            *(bytes.fromhex(digits.ljust(20, filler)) for filler in "0f"),
        )
        return [(event_id, uid[_TIME_BYTES:].hex()) for event_id, uid in rows]
