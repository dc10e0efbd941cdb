"""Finding each other on a local network, by mDNS: a group's brokers, and an inviter's short code.

The names here are for the parent. `zeroconf`, `spake2` and asyncio load only in child processes,
which run only while there is something to look for or to offer, and never for loopback.
"""

from relay.lan.codes import ShortCode, looks_like_code
from relay.lan.inviting import ClosedOffer, CodeDesk, redeem
from relay.lan.orders import CodeState, FoundBroker
from relay.lan.scout import Scout

__all__ = ["FoundBroker", "Scout"]
__all__ += ["ClosedOffer", "CodeDesk", "CodeState", "ShortCode", "looks_like_code", "redeem"]
