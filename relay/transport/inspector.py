"""Probing a broker that keeps losing frames, in case it no longer has what the relay needs.

A limit on the size of packets looks like one on their rate: the broker hangs up, or drops them.
"""

import contextlib
import threading
from collections.abc import Callable

from relay.address import Broker
from relay.errors import BrokerError, UnfitBroker
from relay.transport.probing import probe

# Seconds between probes of an unfit broker, which double, and after one that it passed.
FIRST_GAP, MAX_GAP = 1.0, 60.0


class Inspector:
    def __init__(self, broker: Broker, changed: Callable[[], None]) -> None:
        """`changed` is called on another thread, when `lack` comes or goes."""
        self._broker, self._changed = broker, changed
        self.lack: UnfitBroker | None = None
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()

    def suspect(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="inspector", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        gap = FIRST_GAP
        while not self._stopped.is_set():
            with contextlib.suppress(BrokerError):  # One that is out of reach shows nothing new.
                before, self.lack = self.lack, self._inspect()
                if str(before) != str(self.lack):
                    self._changed()
                if not self.lack:
                    self._stopped.wait(MAX_GAP)
            if not self.lack:
                return
            self._stopped.wait(gap)
            gap = min(MAX_GAP, 2 * gap)

    def _inspect(self) -> UnfitBroker | None:
        try:
            probe(self._broker)
        except UnfitBroker as error:
            return error.with_traceback(None)
        return None
