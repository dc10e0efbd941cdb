"""Which brokers a node is connected to: dialling them, hanging up, and saying goodbye first.

A link is never started or stopped with the application's lock held, since its thread needs it.
"""

import math
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from relay.address import Broker
from relay.errors import BadBrokerList, RelayError
from relay.interface import Host, RelayStatus
from relay.linking import CONNECTING, LinkDriver, Tap
from relay.protocol import Sync
from relay.protocol.pace import RATES
from relay.runtime import Runtime

MAX_DIALLED = 96  # Every outside broker, and one for each member.
FAREWELL = 5.0  # Most seconds spent parking unasked, and again on the last frames.
JUST_NOW = 0.5  # Seconds for which a `park` that ran out of time is not tried again unasked.
PARK_RECHECK = 0.25  # Seconds between looks at whether members' answers have ended a wait to park.
# A broker that limits the rate hangs up until the pace has been learnt. So parking waits these
# seconds after a link breaks, so many times in one departure.
REDIALLING, MAX_BREAKS = 3.0, len(RATES) + 1
OFF = RelayError("The relay is off.")


class Connections:
    def __init__(self, runtime: Runtime, app: Host, tap: Tap) -> None:
        self._runtime, self._app, self._tap = runtime, app, tap
        self.changing = threading.RLock()  # Taken before the application's lock.
        self._stopping: list[threading.Thread] = []
        self._confirmation = threading.Event()
        self._gave_up_at = -math.inf  # When `park` last ran out of time.
        self._breaks: set[float] = set()  # Those that this departure has waited for.

    def dial(self, brokers: Mapping[str, Broker]) -> None:
        runtime = self._runtime
        if len(brokers) > MAX_DIALLED:
            raise BadBrokerList(f"A device may dial {MAX_DIALLED} brokers at once.")
        with self.changing:
            with self._app.lock:
                sync = runtime.replica.require()
                if not runtime.drivers:
                    sync.paused = False
                relay_id = sync.state.group.relay_id  # A join may be given up for another group.
                old = [
                    driver
                    for key, driver in runtime.drivers.items()
                    if (driver.broker, driver.relay_id) != (brokers.get(key), relay_id)
                ]
                for driver in old:
                    self._retire(driver)
                parts = self._app.lock, runtime.sync, runtime.attempt, self._confirmation
                new = [
                    LinkDriver(key, broker, *parts, self._tap)
                    for key, broker in brokers.items()
                    if key not in runtime.drivers
                ]
                runtime.drivers.update({driver.key: driver for driver in new})
                if old or new:
                    runtime.announce()
            for driver in new:
                driver.transport.start()
            self._stop_in_background(old)

    def park(self, timeout: float, *, patient: bool = True) -> bool:
        runtime = self._runtime
        deadline, done = time.monotonic() + timeout, True

        def step(sync: Sync) -> None:
            nonlocal done
            done = sync.hand_over(read_back=files_done)

        while True:
            self._confirmation.clear()
            # Files can take long, so mail is read back after them, as late as it can be.
            files_done = self._tap.hand_over()
            with self._app.lock:
                done = True
                if runtime.replica.sync and runtime.replica.sync.state.up:
                    runtime.attempt(step, durable=False)
                done &= files_done and not (patient and self._has_just_broken())
            if done or time.monotonic() >= deadline:
                self._gave_up_at = -math.inf if done else time.monotonic()
                if done:
                    self._breaks.clear()
                return done
            self._confirmation.wait(min(PARK_RECHECK, deadline - time.monotonic()))

    def _has_just_broken(self) -> bool:
        since = time.monotonic() - REDIALLING
        recent = {each.broke_at for each in self._runtime.drivers.values() if each.broke_at > since}
        self._breaks |= recent
        return bool(recent) and len(self._breaks) <= MAX_BREAKS

    def stop(self, *, leaving: bool = False) -> None:
        with self.changing:
            if drivers := list(self._runtime.drivers.values()):
                self._say_goodbye(drivers, leaving)
            self._stop_in_background(drivers)
            for thread in self._stopping:
                thread.join()

    def status(self) -> RelayStatus:
        runtime = self._runtime
        with self._app.lock:
            sync, drivers = runtime.replica.sync, runtime.drivers.values()
            brokers = tuple(driver.status(sync) for driver in drivers) if sync else ()
            troubles = [driver.trouble for driver in drivers] or [OFF]
            trouble = next((each for each in troubles if each is not CONNECTING), CONNECTING)
            return replace(runtime.replica.status(runtime.failure or trouble), brokers=brokers)

    def _retire(self, driver: LinkDriver) -> None:
        def step(sync: Sync) -> None:
            driver.keep_pace(sync)
            for message in sync.retire(sync.link(driver.key)):
                self._app.after_commit(partial(driver.send, message))

        driver.detach()
        del self._runtime.drivers[driver.key]
        self._runtime.attempt(step, durable=False)

    def _stop_in_background(self, drivers: list[LinkDriver]) -> None:
        """Hanging up waits for the broker, and a silent one must hold up nothing."""
        self._stopping = [thread for thread in self._stopping if thread.is_alive()]
        for driver in drivers:
            self._stopping.append(threading.Thread(target=driver.stop, name="hang-up", daemon=True))
            self._stopping[-1].start()

    def _say_goodbye(self, drivers: list[LinkDriver], leaving: bool) -> None:
        runtime = self._runtime
        if time.monotonic() > self._gave_up_at + JUST_NOW:
            self.park(FAREWELL, patient=False)
        with self._app.lock:
            for driver in drivers:
                driver.detach()
                runtime.attempt(driver.keep_pace, durable=False)
            runtime.attempt(lambda sync: sync.say_goodbye(leaving=leaving))
        patience = time.monotonic() + FAREWELL
        while time.monotonic() < patience:
            with self._app.lock:
                runtime.flush()
                links = runtime.replica.sync.state.links.values() if runtime.replica.sync else ()
                due = min(filter(None, (link.outbox.next() for link in links)), default=None)
            if due is None:
                break
            time.sleep(max(0, due - time.monotonic()))
        with self._app.lock:
            runtime.drivers, runtime.failure = {}, None
            if sync := runtime.replica.sync:
                for link in sync.state.links.values():
                    sync.link_down(link)
                runtime.flush()
