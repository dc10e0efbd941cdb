"""The parts of the protocol, each given those that it needs."""

from relay.protocol.delivery import EventDelivery
from relay.protocol.direct import DirectMessages
from relay.protocol.directory import Directory
from relay.protocol.feed import Feed
from relay.protocol.liveness import Liveness
from relay.protocol.membership import Membership
from relay.protocol.parking import Parking
from relay.protocol.recovery import Recovery
from relay.protocol.repair import Repair
from relay.protocol.state import GroupState
from relay.protocol.versions import Versions


class Parts:
    def __init__(self, state: GroupState) -> None:
        self.state = state
        self.parking = Parking(state)
        self.directory = Directory(state)
        self.repair = Repair(state)
        self.delivery = EventDelivery(state)
        self.liveness = Liveness(state, self.parking, self.repair)
        self.routes = self.liveness.routes
        self.membership = Membership(
            state, self.liveness, self.parking, self.repair, self.directory
        )
        self.feed = Feed(state, self.liveness, self.parking)
        self.recovery = Recovery(state, self.repair)
        self.versions = Versions(state)
        self.direct = DirectMessages(state)
