"""How soon a hosted broker is up, how soon members find it by mDNS, and what a short code takes.

    python -m bench.hosting

It needs Linux and network namespaces, inside which all traffic stays.
"""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable

import psutil

from tests.devices import until
from tests.relay.lan import Lan
from tests.relay.test_lan import GROUP, HOSTING, INVITING, join, offer

ROUNDS = 5


def timed(what: str, action: Callable[[int], object]) -> None:
    seconds = []
    for number in range(ROUNDS):
        began = time.monotonic()
        action(number)
        seconds.append(time.monotonic() - began)
    print(f"{what}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def memory(what: str, pid: int) -> None:
    print(f"{what}: {psutil.Process(pid).memory_info().rss / 1e6:.0f} MB")


def main() -> None:
    with contextlib.closing(Lan()) as lan, tempfile.TemporaryDirectory() as folder:
        host, member = lan.machine(), lan.machine()
        pin = host(HOSTING, folder=f"{folder}/broker", group=GROUP, hosts=[host.address])
        timed("Starting the broker", lambda _: host("server.start()"))
        member("scout = Scout()", group=GROUP, pin=pin)

        def meet(number: int) -> None:
            member("scout.stop()")
            host.move(f"10.2.{number}.1")
            member.move(f"10.2.{number}.2")
            host("server.listen_on(here)")
            member("scout.look(group, [pin], here)")
            until(lambda: host.address in member("[each.host for each in scout.found]"))

        timed("Finding it after both have moved", meet)
        host(INVITING)
        codes: list[str] = []
        timed("Offering a code", lambda _: codes.append(offer(host)))
        timed("Redeeming one", lambda number: join(member, codes[number]))
        memory("The broker's process", host("server.pid"))
        memory("The scout's", member("scout.pid"))
        memory("The codes'", host("desk.pid"))
        host("server.stop()")


if __name__ == "__main__":
    main()
