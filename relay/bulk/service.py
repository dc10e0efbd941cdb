"""Bulk transfer as a node offers it, and as its links feed it."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager

from relay.bulk.carrier import Carrier
from relay.bulk.exchange import Silent
from relay.bulk.parcels import Parcels
from relay.bulk.transfers import Transfers
from relay.bulk.wire import BULK
from relay.packets import BrokerMessage
from relay.runtime import Runtime


class Bulk:
    """Its calls block, so none may be made with the application's lock held."""

    def __init__(self, runtime: Runtime, lock: AbstractContextManager[object]) -> None:
        carrier = Carrier(runtime, lock)
        self.transfers, self.parcels = Transfers(carrier), Parcels(carrier)
        # Called as the node goes offline, until it says that all is parked that can be.
        self.parked: Callable[[], bool] = lambda: True

    def takes(self, message: BrokerMessage) -> bool:
        if not message.payload.startswith(BULK):
            return False
        with contextlib.suppress(Silent):
            if message.topic.endswith("/now"):
                self.transfers.receive(message.payload)
            else:
                self.parcels.receive(message.topic, message.payload)
        return True

    def hand_over(self) -> bool:
        return self.parked()

    def confirms(self, topic: str) -> bool:
        return self.parcels.confirmed(topic)
