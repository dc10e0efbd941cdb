"""The inviter's process: it offers codes on the local network, and judges each try."""

import asyncio
import contextlib
import hmac
import os
import secrets
from dataclasses import dataclass, field

from relay.child import ParentProcess
from relay.lan.codes import MAX_NUMBER, ShortCode
from relay.lan.exchange import (
    EXCHANGE_TIMEOUT,
    HELLO,
    ID_SIZE,
    MESSAGE_SIZE,
    PROOF_SIZE,
    SERVICE,
    Doorway,
    KeyExchange,
)
from relay.lan.mdns import Mdns
from relay.lan.orders import CodeOrder, CodeReport, CodeState, DeskOrders, DeskReport
from relay.protocol import World

# One fixed port is one firewall rule. Any other serves if it is taken.
PREFERRED_PORT = 18882
# Seconds of listening for the numbers that other inviters use, before choosing one.
SURVEY = 0.4
# Seconds for which joiners are still told what became of a code.
LINGER = 120.0
# Connections at once. Past this, the busiest address loses its oldest.
MAX_CALLERS = 32
# Exchanges that are remembered for one code. Past this, the oldest can no longer finish.
MAX_EXCHANGES = 1024


@dataclass
class OfferedCode:
    order: CodeOrder
    code: ShortCode
    uses: int
    state: CodeState = CodeState.OPEN
    peer: str = ""
    forget_at: float | None = None
    id: bytes = field(default_factory=lambda: os.urandom(ID_SIZE))
    # By the joiner's message, until a proof is judged: each address must give it the same answer.
    exchanges: dict[bytes, KeyExchange] = field(default_factory=dict)


class DeskService:
    def __init__(self) -> None:
        self._parent, self._uptime = ParentProcess(DeskOrders), World().uptime
        self._orders = self._parent.first
        self._showing, self._surveying = Mdns(SERVICE), Mdns(SERVICE)
        self._shown: object = None
        self._offers: dict[int, OfferedCode] = {}
        self._servers: dict[str, asyncio.Server] = {}
        self._callers: dict[asyncio.StreamWriter, str] = {}
        self._reported: DeskReport | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[DeskOrders] = asyncio.Queue()
        self._parent.follow(lambda orders: loop.call_soon_threadsafe(inbox.put_nowait, orders))
        while True:
            await self._listen()
            await self._follow_codes()
            self._advertise()
            self._report()
            # The loop's own clock stops while the machine sleeps, so no timer can end a code.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    self._orders = await inbox.get()

    async def _listen(self) -> None:
        for host in [host for host in self._servers if host not in self._orders.hosts]:
            self._servers.pop(host).close()
        for host in self._orders.hosts:
            for port in (PREFERRED_PORT, 0):
                if host not in self._servers:
                    with contextlib.suppress(OSError):
                        self._servers[host] = await asyncio.start_server(self._answer, host, port)

    async def _follow_codes(self) -> None:
        codes = self._orders.codes
        self._offers = {serial: o for serial, o in self._offers.items() if serial in codes}
        if new := [serial for serial in codes if serial not in self._offers]:
            taken = await self._survey()
            for serial in new:
                order = codes[serial]
                code = ShortCode(self._free_number(taken), order.words)
                self._offers[serial] = OfferedCode(order, code, order.uses)
        for serial, offer in self._offers.items():
            if codes[serial].revoked:
                self._close(offer, CodeState.REVOKED)
            self._expire(offer)

    async def _survey(self) -> set[int]:
        taken: set[int] = set()

        def heard(name: str) -> None:
            if doorway := Doorway.read(name):
                taken.add(doorway.number)

        self._surveying.run(self._orders.hosts, heard=heard)
        await asyncio.sleep(SURVEY)
        self._surveying.run(())
        return taken

    def _free_number(self, taken: set[int]) -> int:
        """Two digits at most, if any is free. A stranger who claims them all is ignored."""
        ours = {offer.code.number for offer in self._offers.values()}
        short, every = set(range(1, 100)) - ours, set(range(1, MAX_NUMBER + 1)) - ours
        return secrets.choice(list(short - taken or every - taken or every))

    def _expire(self, offer: OfferedCode) -> None:
        if self._uptime() >= offer.order.ends:
            self._close(offer, CodeState.EXPIRED)

    def _close(self, offer: OfferedCode, state: CodeState) -> None:
        if offer.state is CodeState.OPEN:
            offer.state, offer.forget_at = state, self._uptime() + LINGER

    def _advertise(self) -> None:
        doorways = [
            Doorway(offer.code.number, host, server.sockets[0].getsockname()[1])
            for offer in self._offers.values()
            for host, server in self._servers.items()
        ]
        if (doorways, self._orders.moves) != self._shown:
            self._shown = doorways, self._orders.moves
            self._showing.run(list(self._servers), show=[each.name() for each in doorways])

    def _report(self) -> None:
        now, codes = self._uptime(), {}
        for serial, offer in self._offers.items():
            forgotten = offer.forget_at is not None and now >= offer.forget_at
            codes[serial] = CodeReport(offer.code.number, offer.state, offer.peer, forgotten)
        if (report := DeskReport(codes)) != self._reported:
            self._reported = report
            self._parent.reports.send(report)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._callers) >= MAX_CALLERS:
            peers = list(self._callers.values())
            oldest = list(self._callers)[peers.index(max(peers, key=peers.count))]
            del self._callers[oldest]
            oldest.transport.abort()
        peer = self._callers[writer] = (writer.get_extra_info("peername") or ("",))[0]
        try:
            with contextlib.suppress(OSError, EOFError, ValueError):
                async with asyncio.timeout(EXCHANGE_TIMEOUT):
                    await self._exchange(reader, writer, peer)
                    await writer.drain()
        finally:
            self._callers.pop(writer, None)
            writer.close()

    async def _exchange(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str
    ) -> None:
        if await reader.readexactly(len(HELLO)) != HELLO:
            return
        number = int.from_bytes(await reader.readexactly(2))
        offer = next((o for o in self._offers.values() if o.code.number == number), None)
        if offer is None:
            return
        self._expire(offer)
        writer.write(bytes([offer.state]) + offer.id)
        theirs = await reader.readexactly(MESSAGE_SIZE)
        if not (keys := offer.exchanges.get(theirs)):
            keys = KeyExchange(offer.code, offer.id, inviting=True)
            keys.finish(theirs)
            if len(offer.exchanges) >= MAX_EXCHANGES:
                del offer.exchanges[next(iter(offer.exchanges))]
            offer.exchanges[theirs] = keys
        writer.write(keys.message)
        proof = await reader.readexactly(PROOF_SIZE)
        # Nothing is awaited from here on, so tries that overlap are still judged one at a time.
        self._expire(offer)
        if offer.state is not CodeState.OPEN:
            writer.write(bytes([offer.state]))
            return
        if offer.exchanges.get(theirs) is not keys:  # A proof that is repeated uses nothing up.
            return
        del offer.exchanges[theirs]
        offer.peer = peer
        if hmac.compare_digest(proof, keys.proof):
            sealed = keys.seal(offer.order.token)
            writer.write(bytes([CodeState.OPEN]) + len(sealed).to_bytes(4) + sealed)
            offer.uses -= 1
            if not offer.uses:
                self._close(offer, CodeState.USED)
        else:
            self._close(offer, CodeState.SPENT)
            writer.write(bytes([offer.state]))
        self._report()


if __name__ == "__main__":
    asyncio.run(DeskService().run())
