"""The joiner's process: it finds the inviter of a code, and tries the words once.

Whoever is tried gets one guess at the words, so it never tries a second inviter. If several have
the number open, it tries none, and spends nobody's code.
"""

import asyncio
import contextlib
import ipaddress
import socket
from typing import NamedTuple

import psutil

from relay.child import ParentProcess
from relay.lan.codes import ShortCode
from relay.lan.exchange import (
    EXCHANGE_TIMEOUT,
    HELLO,
    ID_SIZE,
    MAX_SEALED,
    MESSAGE_SIZE,
    SERVICE,
    Doorway,
    KeyExchange,
)
from relay.lan.mdns import Mdns
from relay.lan.orders import CodeState, RedeemOrders, RedeemReport

# Seconds of asking before choosing. A responder may hold its answer back for just over one.
GATHER = 1.5
# Seconds for an advertised address to answer.
CALL_TIMEOUT = 3.0
# Addresses being called at once. Past this the oldest call is dropped, to be made again if its
# name is heard again.
MAX_CALLS = 64


class Inviter(NamedTuple):
    state: CodeState
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class InviterSearch:
    def __init__(self, number: int, hosts: tuple[str, ...]) -> None:
        self._number, self._hosts = number, hosts
        self._networks = [
            ipaddress.IPv4Network(f"{entry.address}/{entry.netmask or 32}", strict=False)
            for entries in psutil.net_if_addrs().values()
            for entry in entries
            if entry.family == socket.AF_INET and entry.address in hosts
        ]
        self._calls: dict[Doorway, asyncio.Task[None]] = {}
        self._answered: set[Doorway] = set()
        self._inviters: dict[bytes, Inviter] = {}  # By the offer's id: one may have many addresses.
        self._found = asyncio.Event()

    async def run(self, timeout: float) -> dict[bytes, Inviter]:
        mdns = Mdns(SERVICE)
        mdns.run(self._hosts, heard=self._heard)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.gather(asyncio.sleep(GATHER), self._found.wait())
        mdns.run(())
        return dict(self._inviters)

    def _heard(self, name: str) -> None:
        doorway = Doorway.read(name)
        if not doorway or doorway.number != self._number:
            return
        # A stranger's record must not send us anywhere but to a neighbour.
        near = any(ipaddress.IPv4Address(doorway.host) in each for each in self._networks)
        if near and doorway not in self._calls and doorway not in self._answered:
            if len(self._calls) >= MAX_CALLS:
                self._calls.pop(next(iter(self._calls))).cancel()
            task = self._calls[doorway] = asyncio.create_task(self._call(doorway))
            task.add_done_callback(lambda done: self._forget_call(doorway, done))

    def _forget_call(self, doorway: Doorway, task: asyncio.Task[None]) -> None:
        if self._calls.get(doorway) is task:
            del self._calls[doorway]

    async def _call(self, doorway: Doorway) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError), contextlib.ExitStack() as cleanup:
            async with asyncio.timeout(CALL_TIMEOUT):
                reader, writer = await asyncio.open_connection(doorway.host, doorway.port)
                cleanup.callback(writer.close)
                writer.write(HELLO + self._number.to_bytes(2))
                answer = await reader.readexactly(1 + ID_SIZE)
            inviter = Inviter(CodeState(answer[0]), reader, writer)
            if len(self._answered) < MAX_CALLS:
                self._answered.add(doorway)
                if self._inviters.setdefault(answer[1:], inviter) is inviter:
                    cleanup.pop_all()
                self._found.set()


async def _redeem(orders: RedeemOrders) -> RedeemReport:
    code = ShortCode.parse(orders.code)
    inviters = await InviterSearch(code.number, orders.hosts).run(orders.timeout)
    # One that has closed counts too: the words may be its own, and would spend the other's code.
    states = tuple(inviter.state for inviter in inviters.values())
    if states != (CodeState.OPEN,):
        return RedeemReport(states=states)
    ((offer_id, (_, reader, writer)),) = inviters.items()
    keys = KeyExchange(code, offer_id, inviting=False)
    with contextlib.suppress(OSError, EOFError, ValueError), contextlib.closing(writer):
        async with asyncio.timeout(EXCHANGE_TIMEOUT):
            writer.write(keys.message)
            keys.finish(await reader.readexactly(MESSAGE_SIZE))
            writer.write(keys.proof)
            state = CodeState((await reader.readexactly(1))[0])
            if state is not CodeState.OPEN:
                return RedeemReport(states=(state,), tried=True)
            if (size := int.from_bytes(await reader.readexactly(4))) <= MAX_SEALED:
                return RedeemReport(keys.unseal(await reader.readexactly(size)))
    return RedeemReport(states=(CodeState.FAILED,), tried=True)


if __name__ == "__main__":
    parent = ParentProcess(RedeemOrders)
    parent.follow(lambda orders: None)  # Only to end with the parent.
    parent.reports.send(asyncio.run(_redeem(parent.first)))
    parent.reports.close()
