"""Looking for the group's brokers on the local network, from a child process."""

import logging
import threading
from collections.abc import Callable, Iterable

from relay.child import ChildProcess
from relay.lan.orders import FoundBroker, ScoutOrders, ScoutReport, lan_hosts

log = logging.getLogger(__name__)

# Seconds before a child that has died, or could not be made, is replaced.
RESTART = 5.0


class Scout:
    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        """`changed` is called on another thread, when `found` has grown."""
        self._changed = changed
        self.found: tuple[FoundBroker, ...] = ()
        self._lock = threading.Lock()
        self._child: ChildProcess[ScoutReport] | None = None
        self._orders: ScoutOrders | None = None
        self._number = 0

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.process.pid if child else None

    def look(self, relay_id: str, pins: Iterable[str], hosts: Iterable[str]) -> None:
        """Start afresh, for the brokers with these pins, from these addresses of this machine.

        Call it on each change of network or of pins. With only loopback, it stops.
        """
        pins, hosts = frozenset(pins), lan_hosts(hosts)
        if not (pins and hosts):
            self.stop()
            return
        with self._lock:
            self._number += 1
            self._orders, self.found = ScoutOrders(relay_id, pins, hosts, self._number), ()
        self._send_orders()

    def stop(self) -> None:
        """End the child. What was found stays, since a link may be using one."""
        with self._lock:
            child, self._child, self._orders = self._child, None, None
        if child:
            child.end()

    def _send_orders(self) -> None:
        with self._lock:
            if not self._orders:
                return
            try:
                self._child = self._child or ChildProcess(
                    "relay.lan.scout_process", ScoutReport, self._take_report, self._take_end
                )
                self._child.order(self._orders)
            except OSError as error:
                log.warning("Cannot look for brokers on this network: %s", error)
                self._restart_later()

    def _take_report(self, child: ChildProcess[ScoutReport], report: ScoutReport) -> None:
        with self._lock:
            if child is not self._child or report.number != self._number:
                return
            self.found = report.found
        self._changed()

    def _take_end(self, child: ChildProcess[ScoutReport]) -> None:
        with self._lock:
            if child is self._child:
                self._child = None
                self._restart_later()

    def _restart_later(self) -> None:
        timer = threading.Timer(RESTART, self._send_orders)
        timer.daemon = True
        timer.start()
