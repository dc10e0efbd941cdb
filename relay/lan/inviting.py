"""Passing a token across the local network under a short code: the two ends, for the parent."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterable

import msgspec

from relay.child import ChildProcess
from relay.errors import (
    AmbiguousCode,
    ClosedCode,
    CodeError,
    CodeNotFound,
    Remedy,
    WrongCode,
)
from relay.lan.codes import ShortCode, secret_words
from relay.lan.orders import (
    CodeOrder,
    CodeReport,
    CodeState,
    DeskOrders,
    DeskReport,
    RedeemOrders,
    RedeemReport,
    lan_hosts,
)

MAX_CODES = 16  # Open at once.
# Seconds that a child has to come up, on a busy machine, and then to finish an exchange.
CHILD_TIMEOUT = 30.0
NO_LAN = "This device is on no local network, so a code cannot work."

_CLOSED = {
    CodeState.USED: "has been used",
    CodeState.SPENT: "was spent by a wrong try",
    CodeState.EXPIRED: "has expired",
    CodeState.REVOKED: "was revoked",
    CodeState.FAILED: "is no longer offered",
}


class ClosedOffer(msgspec.Struct, frozen=True):
    code: ShortCode
    state: CodeState
    peer: str  # The address from which it was last tried, if it was.

    @property
    def news(self) -> str:
        """For the inviter's human."""
        tried = self.peer and self.state in (CodeState.USED, CodeState.SPENT)
        origin = f" from {self.peer}" if tried else ""
        return f"The code {self.code} {_CLOSED[self.state]}{origin}."


class CodeDesk:
    """Offers tokens. A child runs while any code is open, and for two minutes more."""

    def __init__(self, closed: Callable[[ClosedOffer], None] = lambda offer: None) -> None:
        """`closed` is called on another thread, once for each code."""
        self._closed = closed
        self._lock = threading.Condition()
        self._child: ChildProcess[DeskReport] | None = None
        self._hosts: tuple[str, ...] = ()
        self._moves = 0
        self._serials = itertools.count()
        self._orders: dict[int, CodeOrder] = {}
        self._reports: dict[int, CodeReport] = {}

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.process.pid if child else None

    def move(self, hosts: Iterable[str]) -> None:
        """Give this machine's LAN addresses: before `offer`, and on each change of network."""
        with self._lock:
            self._hosts, self._moves = lan_hosts(hosts), self._moves + 1
            self._send_orders()

    def offer(self, token: str, lasts: float, uses: int = 1) -> ShortCode:
        """This takes most of a second, to find a number that no neighbour is using."""
        from relay.protocol import World

        order = CodeOrder(secret_words(), token, World().uptime() + lasts, uses)
        with self._lock:
            if not self._hosts:
                raise CodeError(NO_LAN, Remedy.USE_TOKEN)
            if sum(map(self._is_open, self._orders)) >= MAX_CODES:
                raise CodeError(f"This device has {MAX_CODES} open codes.", Remedy.USE_TOKEN)
            try:
                self._child = self._child or ChildProcess(
                    "relay.lan.desk_process", DeskReport, self._take_report, self._take_end
                )
            except OSError as error:
                raise CodeError(f"Cannot offer a code: {error}.", Remedy.USE_TOKEN) from None
            serial = next(self._serials)
            self._orders[serial] = order
            self._send_orders()
            self._lock.wait_for(
                lambda: serial in self._reports or serial not in self._orders, CHILD_TIMEOUT
            )
            if report := self._reports.get(serial):
                return ShortCode(report.number, order.words)
            self._orders.pop(serial, None)
            self._send_orders()
        raise CodeError("Cannot offer a code, as the log explains.", Remedy.USE_TOKEN)

    def revoke(self, token: str | None = None) -> None:
        """Close the code of this token, or all of them."""
        with self._lock:
            for serial, order in self._orders.items():
                if token in (None, order.token):
                    self._orders[serial] = msgspec.structs.replace(order, revoked=True)
            self._send_orders()

    def close(self) -> None:
        """End every code, and the child, with no call of `closed`."""
        with self._lock:
            child = self._reset()
        if child:
            child.end()

    def _is_open(self, serial: int) -> bool:
        return serial not in self._reports or self._reports[serial].state is CodeState.OPEN

    def _reset(self) -> ChildProcess[DeskReport] | None:
        child, self._child, self._orders, self._reports = self._child, None, {}, {}
        self._lock.notify_all()
        return child

    def _send_orders(self) -> None:
        if self._child:
            self._child.order(DeskOrders(self._hosts, self._moves, self._orders))

    def _ending(self, serial: int, report: CodeReport) -> ClosedOffer:
        code = ShortCode(report.number, self._orders[serial].words)
        return ClosedOffer(code, report.state, report.peer)

    def _take_report(self, child: ChildProcess[DeskReport], report: DeskReport) -> None:
        with self._lock:
            if child is not self._child:
                return
            codes = {serial: r for serial, r in report.codes.items() if serial in self._orders}
            closed = [
                self._ending(serial, each)
                for serial, each in codes.items()
                if each.state is not CodeState.OPEN and self._is_open(serial)
            ]
            self._reports = codes
            if forgotten := [serial for serial, each in codes.items() if each.forgotten]:
                for serial in forgotten:
                    del self._orders[serial]
                self._send_orders()
            idle = None if self._orders else self._reset()
            self._lock.notify_all()
        if idle:
            idle.end()
        for offer in closed:
            self._closed(offer)

    def _take_end(self, child: ChildProcess[DeskReport]) -> None:
        """Its codes end with it. Another child would not know of a wrong try, and allow more."""
        with self._lock:
            if child is not self._child:
                return
            closed = [
                self._ending(serial, CodeReport(each.number, CodeState.FAILED))
                for serial, each in self._reports.items()
                if serial in self._orders and each.state is CodeState.OPEN
            ]
            self._reset()
        for offer in closed:
            self._closed(offer)


def redeem(code: ShortCode, hosts: Iterable[str], timeout: float = 8.0) -> str:
    """The token offered under a code, near these addresses of this machine.

    It takes about two seconds, or `timeout` to find that nobody offers it.
    """
    if not (hosts := lan_hosts(hosts)):
        raise CodeNotFound(NO_LAN, Remedy.USE_TOKEN)
    results: queue.SimpleQueue[RedeemReport | None] = queue.SimpleQueue()
    try:
        child = ChildProcess(
            "relay.lan.redeem_process",
            RedeemReport,
            lambda _, report: results.put(report),
            lambda _: results.put(None),
        )
    except OSError as error:
        raise CodeError(f"Cannot look for the code: {error}.", Remedy.USE_TOKEN) from None
    try:
        child.order(RedeemOrders(str(code), hosts, timeout))
        report = results.get(timeout=timeout + 2 * CHILD_TIMEOUT)
    except queue.Empty:
        report = None
    finally:
        child.end()
    if report is None:
        raise CodeError("Cannot look for the code, as the log explains.", Remedy.USE_TOKEN)
    if not report.token:
        raise _failure(code, report)
    return report.token


def _failure(code: ShortCode, report: RedeemReport) -> CodeError:
    if not report.states:
        return CodeNotFound(
            f"No device on this network offers a code that starts with {code.number}. It may have "
            "expired, or a firewall may keep the two apart.",
            Remedy.USE_TOKEN,
        )
    if len(report.states) > 1:
        return AmbiguousCode(
            f"More than one device on this network has a code that starts with {code.number}, so "
            "none was tried.",
            Remedy.GET_NEW_CODE,
        )
    (state,) = report.states
    if report.tried and state is CodeState.SPENT:
        return WrongCode("The code is wrong, and one wrong try spends it.", Remedy.GET_NEW_CODE)
    if report.tried and state is CodeState.FAILED:
        return CodeError(
            "The inviting device broke off, or did not prove that it knows the code. Do not try "
            "this code again.",
            Remedy.GET_NEW_CODE,
        )
    return ClosedCode(f"The code {_CLOSED[state]}.", Remedy.GET_NEW_CODE)
