"""Showing names by mDNS, and hearing those of others.

- All that a service has to say is in its name. There is no host name, address record or text for a
  stranger to read or to overwrite, and one packet is a whole answer.
- Nothing from one network is said on the next. So each change starts a new responder, which sends
  no goodbye for the old names, and no question lists the answers that it knows.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence

from zeroconf import (
    DNSOutgoing,
    DNSPointer,
    DNSQuestion,
    RecordUpdate,
    RecordUpdateListener,
    ServiceInfo,
    Zeroconf,
)
from zeroconf.asyncio import AsyncZeroconf

log = logging.getLogger(__name__)
# A stranger's packets must not fill the log.
logging.getLogger("zeroconf").setLevel(logging.CRITICAL)

_QUERY, _PTR, _INTERNET = 0, 12, 1  # From RFC 1035.
# Seconds between questions. The last is repeated. A host that arrives announces itself unasked.
ASKING = (1.0, 1.0, 1.0, 2.0, 4.0, 8.0, 15.0)
# Seconds before another try at sockets that could not be opened.
RETRY = 2.0


class _Pointers(RecordUpdateListener):
    def __init__(self, service: str, heard: Callable[[str], None]) -> None:
        self._service, self._heard = service, heard

    def async_update_records(self, zc: Zeroconf, now: float, records: list[RecordUpdate]) -> None:
        for update in records:
            record = update.new
            if isinstance(record, DNSPointer) and record.key == self._service and record.ttl:
                self._heard(record.alias.lower().removesuffix(f".{self._service}"))


class Mdns:
    """One type of service. It must be made and used on a running event loop."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._tasks: set[asyncio.Task[None]] = set()

    def run(
        self,
        hosts: Sequence[str],
        *,
        show: Sequence[str] = (),
        heard: Callable[[str], None] | None = None,
    ) -> None:
        """Replace what it does: on the interfaces with these addresses, show names or ask for them.

        With no address, or nothing to do, it falls silent.
        """
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if hosts and (show or heard):
            task = asyncio.create_task(self._keep_up(list(hosts), show, heard))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _keep_up(
        self, hosts: list[str], show: Sequence[str], heard: Callable[[str], None] | None
    ) -> None:
        complained = False
        while True:
            try:
                responder = AsyncZeroconf(interfaces=hosts)
                break
            except (OSError, RuntimeError) as error:
                if not complained:
                    log.warning("Cannot use mDNS on %s: %s", ", ".join(hosts), error)
                complained = True
                await asyncio.sleep(RETRY)
        zeroconf, announcements = responder.zeroconf, []
        try:
            await zeroconf.async_wait_for_start()
            for name in show:
                info = ServiceInfo(
                    self._service, f"{name}.{self._service}", port=0, server=f"{name}.local."
                )
                # Names are random, so the seconds of probing for a clash are skipped.
                begun = await zeroconf.async_register_service(info, cooperating_responders=True)
                announcements.append(asyncio.ensure_future(begun))
            await (self._ask(zeroconf, heard) if heard else asyncio.Future())
        finally:
            for announcement in announcements:
                announcement.cancel()
            zeroconf.registry.async_remove(zeroconf.registry.async_get_service_infos())
            with contextlib.suppress(OSError):
                await responder.async_close()

    async def _ask(self, zeroconf: Zeroconf, heard: Callable[[str], None]) -> None:
        zeroconf.async_add_listener(_Pointers(self._service, heard), None)
        gaps = iter(ASKING)
        while True:
            question = DNSOutgoing(_QUERY)
            question.add_question(DNSQuestion(self._service, _PTR, _INTERNET))
            zeroconf.async_send(question)
            await asyncio.sleep(next(gaps, ASKING[-1]))
