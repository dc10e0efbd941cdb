"""This machine's addresses, and news that they have changed or that it has slept.

- One thread watches for the whole process, and only while somebody listens.
- The system says when to look. Where it cannot, the addresses are read at every tick.
- Listeners are called on that thread, so a slow one delays the others.
"""

import contextlib
import logging
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from relay.address import ip_address, is_nearby
from relay.poller import Poller

log = logging.getLogger(__name__)

# Seconds between looks at the clock. Nothing portable announces that the machine has slept.
TICK = 1.0
# A wait that overruns by this many seconds on the wall clock means that the machine slept.
SLEEP_GAP = 3.0
# Seconds for the rest of a change to happen: the old address goes, then the new one and its route.
SETTLE = 0.1
# Seconds after which the addresses are read even though the system has announced nothing.
RECHECK = 15.0
# Interfaces that lead to this machine's containers and virtual machines, not to other computers.
_BRIDGES = (
    *("docker", "br-", "veth", "virbr", "lxc", "lxd", "incus", "podman", "cni", "flannel"),
    *("cali", "cilium", "kube", "vmnet", "vboxnet", "bridge", "vethernet"),
)
_TUNNELS = ("tun", "tap", "utun", "wg", "tailscale", "zt", "ppp", "nebula", "ipsec")
# Linux's RTMGRP_LINK, RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR.
_NETLINK_GROUPS = 0x1 | 0x10 | 0x100
# macOS's RTM_NEWADDR, RTM_DELADDR and RTM_IFINFO, which a message has as its fourth byte.
_ROUTE_MESSAGES = (b"\x0c", b"\x0d", b"\x0e")


@dataclass(frozen=True)
class NetworkChange:
    """With nothing set, only the way out has changed: a proxy, or the keys for SSH."""

    gained: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()
    woke: bool = False


def own_addresses(*, ipv6: bool = False) -> list[str]:
    """By which other computers may reach this one, public ones included. A VPN's come last."""
    found = [
        (":" in address, interface.lower().startswith(_TUNNELS), address)
        for interface, address in _assigned()
        # A bridge can also be the machine's own way out, as on a host of virtual machines.
        if not interface.lower().startswith(_BRIDGES) or _bridges_hardware(interface)
        if ipv6 or ":" not in address
    ]
    found.sort(key=lambda item: item[:2])
    return list(dict.fromkeys(address for *_, address in found))


def lan_addresses(*, ipv6: bool = False) -> list[str]:
    """This machine's LAN addresses, then its VPN addresses. Never a public one."""
    return [address for address in own_addresses(ipv6=ipv6) if is_nearby(address)]


def _assigned() -> list[tuple[str, str]]:
    """Each interface that is up with each of its addresses, but for loopback and link-local."""
    import psutil

    stats = psutil.net_if_stats()
    return [
        (interface, entry.address)
        for interface, entries in psutil.net_if_addrs().items()
        if interface not in stats or stats[interface].isup
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
        if (ip := ip_address(entry.address)) and not (ip.is_loopback or ip.is_link_local)
    ]


def _bridges_hardware(interface: str) -> bool:
    return any(Path("/sys/class/net", interface).glob("lower_*/device"))


class _NetworkWatcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[object, Callable[[NetworkChange], None]] = {}
        self._running = False
        self._known: frozenset[str] = frozenset()

    def listen(self, listener: Callable[[NetworkChange], None]) -> Callable[[], object]:
        key = object()
        with self._lock:
            self._listeners[key] = listener
            if not self._running:
                # Both before returning, so that the listener misses no change that follows.
                announcements = _Announcements()
                self._known = self._read()
                threading.Thread(
                    target=self._run, args=(announcements,), name="network", daemon=True
                ).start()
                self._running = True
        return lambda: self._listeners.pop(key, None)

    def tell(self, change: NetworkChange) -> None:
        for listener in self._listeners.copy().values():
            try:
                listener(change)
            except Exception:
                log.exception("A listener for changes of network failed")

    def _run(self, announcements: "_Announcements") -> None:
        read_at = time.monotonic()
        with contextlib.closing(announcements):
            while self._is_wanted():
                before = time.time()
                announced = announcements.wait(TICK)
                woke = time.time() - before > TICK + SLEEP_GAP
                if announced or woke or time.monotonic() - read_at > RECHECK:
                    read_at, old, self._known = time.monotonic(), self._known, self._read()
                    if woke or old != self._known:
                        self.tell(NetworkChange(self._known - old, old - self._known, woke))

    def _is_wanted(self) -> bool:
        with self._lock:
            self._running = bool(self._listeners)
            return self._running

    def _read(self) -> frozenset[str]:
        try:
            return frozenset(address for _, address in _assigned())
        except OSError:  # An interface went while it was read, or a sandbox hides them all.
            return self._known


class _Announcements:
    """The system's word that an address or an interface may have changed."""

    def __init__(self) -> None:
        self._poller = Poller()
        self._socket: socket.socket | None = None
        self._works = self._closed = False
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._works = True
                threading.Thread(target=self._ask_windows, name="network", daemon=True).start()
            elif sys.platform == "linux":
                self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
                self._socket.bind((0, _NETLINK_GROUPS))
            else:
                self._socket = socket.socket(socket.AF_ROUTE, socket.SOCK_RAW)
            if self._socket:
                self._socket.setblocking(False)
                self._poller.selector.register(self._socket, selectors.EVENT_READ)
                self._works = True

    def wait(self, timeout: float) -> bool:
        """Whether it is time to read the addresses."""
        ready = self._poller.wait(timeout)
        if self._poller.was_woken or (ready and self._drain()):
            time.sleep(SETTLE)
            self._drain()
            return True
        return not self._works

    def close(self) -> None:
        self._closed = True
        self._poller.close()
        if self._socket:
            self._socket.close()

    def _drain(self) -> bool:
        matters = False
        try:
            while self._socket and (message := self._socket.recv(4096)):
                matters |= sys.platform == "linux" or message[3:4] in _ROUTE_MESSAGES
        except BlockingIOError:
            pass
        except OSError:  # Too many came at once, and some were dropped.
            return True
        return matters

    def _ask_windows(self) -> None:
        if sys.platform == "win32":
            import ctypes

            # With no handle to signal, the call blocks until there is a change.
            while not self._closed and ctypes.windll.iphlpapi.NotifyAddrChange(None, None) == 0:
                self._poller.wake()
        self._works = False


_watcher = _NetworkWatcher()


def watch_network(listener: Callable[[NetworkChange], None]) -> Callable[[], object]:
    """Call `listener` after each change and each sleep, until the result is called."""
    return _watcher.listen(listener)


def announce(change: NetworkChange) -> None:
    """Tell the listeners, on this thread, of a change that the system does not report."""
    _watcher.tell(change)
