"""The joiner's process: it finds the inviter of a code, and tries the words once.

Whoever is tried gets one guess at the words, so it never tries a second inviter. If several have
the number open, it tries none, and spends nobody's code.

An offer's id is public, so it cannot show that two addresses are one inviter's. Their answers to
one SPAKE2 message do: whoever repeats the inviter's answer cannot have made it from a guess.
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
# Addresses being called at once. Past this, or this many answers, the code is not tried.
MAX_CALLS = 64
SEVERAL = RedeemReport(states=(CodeState.OPEN, CodeState.OPEN))


class Inviter(NamedTuple):
    state: CodeState
    offer_id: bytes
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
        self._inviters: dict[Doorway, Inviter] = {}
        self.crowded = False  # Some went unheard, and the real inviter may be among them.
        self._found = asyncio.Event()

    async def run(self, timeout: float) -> dict[Doorway, Inviter]:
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
        if near and doorway not in self._calls and doorway not in self._inviters:
            if len(self._calls) >= MAX_CALLS:
                self.crowded = True
                return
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
            if len(self._inviters) < MAX_CALLS:
                self._inviters[doorway] = Inviter(CodeState(answer[0]), answer[1:], reader, writer)
                cleanup.pop_all()
            else:
                self.crowded = True
            self._found.set()


async def _redeem(orders: RedeemOrders) -> RedeemReport:
    code = ShortCode.parse(orders.code)
    search = InviterSearch(code.number, orders.hosts)
    inviters = list((await search.run(orders.timeout)).values())
    return SEVERAL if search.crowded else await try_code(code, inviters)


async def try_code(code: ShortCode, inviters: list[Inviter]) -> RedeemReport:
    # One that has closed counts too: the words may be its own, and would spend the other's code.
    states = tuple(state for state, _ in {(each.state, each.offer_id) for each in inviters})
    if states != (CodeState.OPEN,):
        return RedeemReport(states=states)
    _, offer_id, reader, writer = inviters[0]
    keys = KeyExchange(code, offer_id, inviting=False)
    with contextlib.suppress(OSError, EOFError, ValueError), contextlib.closing(writer):
        async with asyncio.timeout(EXCHANGE_TIMEOUT):
            for each in inviters:
                each.writer.write(keys.message)
            answers = {await each.reader.readexactly(MESSAGE_SIZE) for each in inviters}
            if len(answers) > 1:
                return SEVERAL
            keys.finish(answers.pop())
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
