"""Where frames go. A topic only routes, and is never trusted. It shows group and device tags."""

from relay.protocol.identity import DEVICE_SIZE

TAG_SIZE = DEVICE_SIZE // 2
# Payloads that are not sealed frames start with one of these instead of a version.
WILL = b"\x80"
KNOCK = b"\x81"
PLEA = b"\x82"
PAGE = 16  # Mailbox slots that are fetched together: about 750 KiB, or 2,500 short messages.
INDEX = -1  # Stands for the mailbox's index among the numbers of its slots.
SPENT = "spent"  # The slot in which a recipient names pages that their sender may erase.


def tag(device: bytes) -> str:
    return device[:TAG_SIZE].hex()


class Topics:
    def __init__(self, relay_id: str, me: bytes) -> None:
        self._root = f"hcom/{relay_id}"
        self._me = me
        self.everyone = f"{self._root}/all"
        self.inbox = self.direct(me)
        self._ours = f"{self._root}/to/{tag(me)}"
        indexes = f"{self._root}/to/+/{tag(me)}/index"  # Those that this device wrote.
        self.subscriptions = (f"{self._root}/hi/#", f"{self._ours}/#", self.everyone, indexes)
        self.will = (self.everyone, WILL + me[:TAG_SIZE])

    def direct(self, device: bytes) -> str:
        return f"{self._root}/to/{tag(device)}/now"

    def greeting(self, device: bytes) -> str:
        return f"{self._root}/hi/{tag(device)}"

    def outgoing(self, recipient: bytes, slot: int | str) -> str:
        """A retained topic that only this device writes and only `recipient` reads."""
        return self._slot(recipient, self._me, slot)

    def incoming(self, sender: bytes, slot: int | str) -> str:
        return self._slot(self._me, sender, slot)

    def page(self, sender: bytes, number: int) -> str:
        """The filter for a later page of our mailbox, which no standing subscription matches."""
        return f"{self._root}/box/{tag(self._me)}/{tag(sender)}/{number}/#"

    def outgoing_page(self, recipient: bytes, slot: int) -> str:
        """The filter for all of the page that has this slot."""
        return self.outgoing(recipient, slot).rpartition("/")[0] + "/#"

    def _slot(self, recipient: bytes, sender: bytes, slot: int | str) -> str:
        pair = f"{tag(recipient)}/{tag(sender)}"
        if isinstance(slot, int) and slot >= PAGE:
            return f"{self._root}/box/{pair}/{slot // PAGE}/{slot % PAGE}"
        return f"{self._root}/to/{pair}/{'index' if slot == INDEX else slot}"

    def is_greeting(self, topic: str) -> bool:
        return topic.startswith(f"{self._root}/hi/")

    def is_live(self, topic: str) -> bool:
        return topic in (self.everyone, self.inbox)
