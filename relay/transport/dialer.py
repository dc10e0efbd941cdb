"""Racing a broker's addresses until one of them is logged in.

Each address has a thread of its own, started a moment after the one before it, so a dead address
or a slow name look-up holds up neither the others nor whoever cancels the race.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Sequence

from relay import errors
from relay.address import Address
from relay.errors import BadCertificate, BrokerError, Unreachable, WrongProtocol
from relay.transport.connection import Connection, Login
from relay.transport.stream import dial, silent

log = logging.getLogger(__name__)

# Seconds of head start that each address has over the next, unless it fails sooner.
STAGGER = 0.25
# Seconds for one attempt, from the name's look-up to the last SUBACK.
ATTEMPT_TIMEOUT = 10.0
# An outage is short for this many seconds. Meanwhile attempts are at most SHORT_RETRY apart, and
# an unanswered SYN is given up before TCP's own back-off grows.
SHORT_OUTAGE = 120.0
SHORT_RETRY = 1.2
SHORT_TCP_TIMEOUT = 2.0
FIRST_RETRY = 0.1
# Seconds between attempts in a long outage, or when the broker has said no.
LONG_RETRY = 8.0
REFUSALS = (errors.AccessDenied, errors.LoginRefused)
# The further an attempt got, the more its error says about the broker.
_MOST_TELLING = (*REFUSALS, BadCertificate, WrongProtocol, Unreachable, BrokerError)


class Dialer:
    """Starts at once. `notify` is called, on another thread, when there may be news."""

    def __init__(
        self,
        login: Login,
        addresses: Sequence[Address],
        notify: Callable[[], None],
        once_within: float | None = None,
    ) -> None:
        """With `once_within`, each address gets one attempt, and all end in that many seconds."""
        self._login, self._addresses, self._notify = login, addresses, notify
        self._once_within = once_within
        self._started = time.monotonic()
        self._changed = threading.Condition()
        self._over = False
        self._winner: Connection | None = None
        self._errors: dict[int, BrokerError] = {}
        for index in range(len(addresses)):
            threading.Thread(target=self._run, args=(index,), name="dial", daemon=True).start()

    def take(self) -> Connection | None:
        """The winning connection, which is then the caller's to close."""
        with self._changed:
            winner, self._winner = self._winner, None
        return winner

    @property
    def failed(self) -> bool:
        """Whether every address has failed at least once, or the broker itself has said no."""
        with self._changed:
            return len(self._errors) == len(self._addresses) or isinstance(self.error, REFUSALS)

    @property
    def error(self) -> BrokerError:
        """The most telling failure so far."""
        with self._changed:
            failures = [self._errors.get(i) or silent(a) for i, a in enumerate(self._addresses)]
        return next(e for kind in _MOST_TELLING for e in failures if isinstance(e, kind))

    def cancel(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
        if winner := self.take():
            winner.close()

    def _run(self, index: int) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._over or all(earlier in self._errors for earlier in range(index)),
                index * STAGGER,
            )
        pause = FIRST_RETRY
        while not self._over:
            began = time.monotonic()
            short = began - self._started < SHORT_OUTAGE
            error = self._attempt(self._addresses[index], short)
            if error is None:
                return
            with self._changed:
                self._errors[index] = error
                self._changed.notify_all()
            self._notify()
            if self._once_within is not None:
                return
            limit = SHORT_RETRY if short and not isinstance(error, REFUSALS) else LONG_RETRY
            pause = min(pause * 2, limit)
            # The jitter keeps a group from arriving at a restarted broker all at once.
            again = began + pause * random.uniform(0.6, 1.0)
            with self._changed:
                self._changed.wait_for(lambda: self._over, again - time.monotonic())

    def _attempt(self, address: Address, short: bool) -> BrokerError | None:
        if self._once_within is None:
            deadline = time.monotonic() + ATTEMPT_TIMEOUT
            tcp_timeout = SHORT_TCP_TIMEOUT if short else ATTEMPT_TIMEOUT
        else:
            deadline, tcp_timeout = self._started + self._once_within, self._once_within
        connection = None
        try:
            stream = dial(address, self._login.broker.ca, deadline, tcp_timeout)
            connection = Connection(address, stream)
            if not self._over:
                connection.log_in(self._login, deadline)
            with self._changed:
                if not self._over:
                    self._over, self._winner, connection = True, connection, None
                    self._changed.notify_all()
            self._notify()
        except BrokerError as error:
            return error
        except Exception as error:
            log.exception("Connecting to %s failed unexpectedly", address)
            return WrongProtocol(f"Cannot talk to {address}: {error!r}.")
        finally:
            if connection:
                connection.close()
        return None
