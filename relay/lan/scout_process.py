"""The scout's process: it asks for brokers by mDNS, and reports those that it can read."""

import asyncio

from relay.child import ParentProcess
from relay.lan.beacons import SERVICE, BeaconReader
from relay.lan.mdns import Mdns
from relay.lan.orders import FoundBroker, ScoutOrders, ScoutReport

# Addresses kept for one broker. The one that was heard longest ago goes.
MAX_ADDRESSES = 8


def _look(parent: ParentProcess[ScoutOrders], mdns: Mdns, orders: ScoutOrders) -> None:
    reader = BeaconReader(orders.relay_id, orders.pins)
    seen: dict[str, list[FoundBroker]] = {}

    def heard(name: str) -> None:
        if broker := reader.read(name):
            before = seen.get(broker.pin, [])
            seen[broker.pin] = list(dict.fromkeys([broker, *before]))[:MAX_ADDRESSES]
            if broker not in before:
                found = tuple(each for newest_first in seen.values() for each in newest_first)
                parent.reports.send(ScoutReport(orders.number, found))

    mdns.run(orders.hosts, heard=heard)


async def _main() -> None:
    parent, mdns, loop = ParentProcess(ScoutOrders), Mdns(SERVICE), asyncio.get_running_loop()
    _look(parent, mdns, parent.first)
    parent.follow(lambda orders: loop.call_soon_threadsafe(_look, parent, mdns, orders))
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(_main())
