"""The terminal's bell and title, which are noticed while the dashboard is out of sight."""

from textual.app import App

from hcom.agents.records import Status
from hcom.operations.dashboard_views import Snapshot

# A terminal that keeps a stack of titles gets its own back afterwards.
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b]2;\x07\x1b[23;2t"


def title(snapshot: Snapshot) -> str:
    """Only numbers, so nobody's text reaches the terminal this way."""
    blocked = sum(card.status == Status.BLOCKED for card in snapshot.agents)
    counts = (blocked, "blocked"), (snapshot.waiting, "for you")
    needs = ", ".join(f"{count} {what}" for count, what in counts if count)
    return f"hcom: {needs}" if needs else "hcom"


class Attention:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self._title = ""
        # The daemon that was last heard, and its count of bells.
        self._heard: tuple[float, int] | None = None

    def hear(self, snapshot: Snapshot) -> None:
        epoch = snapshot.cursor.epoch
        if self._heard and snapshot.bells > (self._heard[1] if self._heard[0] == epoch else 0):
            self._app.bell()
        self._heard = epoch, snapshot.bells
        if (wanted := title(snapshot)) != self._title:
            self._write(f"{'' if self._title else _SAVE_TITLE}\x1b]2;{wanted}\x07")
            self._title = wanted

    def close(self) -> None:
        if self._title:
            self._write(_RESTORE_TITLE)

    def _write(self, codes: str) -> None:
        # Textual has no public way to set the title, and any other write could split one of its.
        if driver := self._app._driver:
            driver.write(codes)
