"""Offering this device's tokens on the LAN under short codes, for as long as each is open."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relay import ClosedOffer, CodeDesk, ShortCode

# A code is for someone who is standing by, and keeps a port open meanwhile.
MAX_CODE_S = 3600.0


class ShortCodes:
    def __init__(self, tell_human: Callable[[str], None]) -> None:
        self._tell_human = tell_human
        self._lock = threading.Lock()
        self._desk: CodeDesk | None = None
        self._open: dict[ShortCode, tuple[bytes, str]] = {}  # Each one's invite and token.

    def offer(self, token: str, lasts: float, uses: int) -> str:
        """Takes about a second. Raises CodeError."""
        from relay import CodeDesk, Token, invite_id, lan_addresses

        with self._lock:
            desk = self._desk = self._desk or CodeDesk(self._closed)
            desk.move(lan_addresses())
            code = desk.offer(token, min(lasts, MAX_CODE_S), uses)
            self._open[code] = invite_id(Token.parse(token).secret), token
        return str(code)

    def follow(self, open_invites: Callable[[], frozenset[bytes]]) -> None:
        """Close the codes whose tokens have been used up, revoked or voided."""
        if not (self._desk and (offered := self._open.copy())):
            return
        still_open = open_invites()
        for code, (invite, token) in offered.items():
            if invite not in still_open:
                self._open.pop(code, None)
                self._desk.revoke(token)
        if not self._open and self._lock.acquire(blocking=False):  # Else one is being made.
            try:
                if not self._open:
                    self._desk.close()
            finally:
                self._lock.release()

    def moved(self) -> None:
        from relay import lan_addresses

        if self._desk and self._open:
            self._desk.move(lan_addresses())

    def close(self) -> None:
        self._open.clear()
        if self._desk:
            self._desk.close()

    def _closed(self, offer: "ClosedOffer") -> None:
        from relay import CodeState

        self._open.pop(offer.code, None)
        if offer.state is CodeState.SPENT:
            self._tell_human(f"{offer.news} `hcom relay invite` makes another.")
