"""The Devices tab: the link, and who is in the group."""

from collections import Counter

from rich.text import Text

from hcom import text
from hcom.devices.report import Peer, RelayReport
from hcom.operations import relay
from hcom.operations.dashboard_views import Snapshot
from hcom.tui import look
from hcom.tui.page import BLANK, Action, Reader, TabPage, advice, glossary
from hcom.tui.sheet import Block

# Heading, and the width below which the column is better left out.
_COLUMNS = (
    *(("DEVICE", 12), ("LINK", 12), ("BEHIND BY", 10), ("AGENTS", 6)),
    *(("PATH", 16), ("FINGERPRINT", 19)),
)


def link_state(relay: RelayReport) -> Text:
    """For the top of every tab. Nothing, on a device that is in no group."""
    if not relay.relay_id:
        return Text()
    if not relay.enabled:
        return look.plain("relay off", look.WARNING)
    if not relay.connected:
        return look.plain("relay down", f"bold {look.BAD}")
    online, total = 1 + sum(peer.online for peer in relay.devices), 1 + len(relay.devices)
    if online < total:
        return look.plain(f"{online}/{total} devices", look.WARNING)
    return look.plain(text.plural(total, "device"), look.GOOD)


def _presence(peer: Peer) -> Text:
    if peer.online:
        return look.plain("online", look.GOOD)
    ago = look.since(peer.last_seen) if peer.last_seen else "now"
    return look.plain("offline", look.WARNING) + " " + look.faint("" if ago == "now" else ago)


class DevicesPage(TabPage):
    tab, title = "devices", "Devices"
    search_hint = "a device's name"

    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        relay = snapshot.relay
        if not relay.relay_id:
            steps = [
                ("hcom relay new", "make a group, and print the command for your other computers"),
                ("hcom relay join TOKEN", "join a group made on another one"),
            ]
            return advice(width, "This computer is on its own.", steps)
        agents = Counter(card.device for card in snapshot.agents)
        peers = [peer for peer in relay.devices if self.matches(peer.name)]
        rows = [
            [look.faint(name) for name, _ in _COLUMNS],
            [
                look.plain(relay.device, "bold"),
                look.faint("this one"),
                Text(),
                look.plain(str(agents[relay.device])),
                Text(),
                look.faint(relay.fingerprint),
            ],
        ]
        rows += [
            [
                look.plain(peer.name, "bold"),
                _presence(peer),
                look.plain(text.plural(peer.backlog, "event"), look.WARNING)
                if peer.backlog
                else look.faint("nothing"),
                look.plain(str(agents[peer.name])),
                look.plain(str(peer.path or "")),
                look.faint(peer.fingerprint),
            ]
            for peer in peers
        ]
        head, own, *lines = look.table(rows, width, [size for _, size in _COLUMNS])
        blocks = [Block(glossary(_facts(relay), width, 0)), BLANK, Block([head, own])]
        for peer, line in zip(peers, lines, strict=True):
            notes = peer.warnings + peer.hold_ups
            warnings = [Text("  ") + look.plain(note, look.WARNING) for note in notes]
            blocks.append(Block([line, *warnings], peer.fingerprint, peer))
        if not (relay.devices or relay.joining or relay.store_lost):
            blocks += advice(width, "No other device yet.", [("i", "invite one")])
        return blocks

    def actions(self, subject: object) -> list[Action]:
        if not (self.snapshot and self.snapshot.relay.relay_id):
            return []
        invite = Action("i", "invite", lambda: self.app.perform_outside("relay", "invite"))
        if not isinstance(subject, Peer):
            return [invite]
        peer = subject
        question = f"Remove {peer.name} for good? It can never rejoin with the keys that it has."

        async def ban() -> str:
            chain = await self.app.link.call(relay.admitted_through, peer.fingerprint)
            return await self._remove(peer, chain, [], [])

        remove = Action("x", "remove", lambda: self.app.confirm(question, ban))
        facts = [
            ("link", "online" if peer.online else "offline"),
            *([("path", str(peer.path))] if peer.path else []),
            ("last heard", f"{look.local_time(peer.last_seen):%c}" if peer.last_seen else "never"),
            ("behind by", text.plural(peer.backlog, "event")),
            *(("waiting", note) for note in peer.hold_ups),
            ("fingerprint", peer.fingerprint),
        ]
        reader = Reader.of_facts(peer.name, facts, [remove])
        return [Action("enter", "details", lambda: self.app.read(reader)), remove, invite]

    async def _remove(
        self, peer: Peer, undecided: list[relay.Admitted], keep: list[str], drop: list[str]
    ) -> str:
        """Ask about each device that was admitted through it, and only then remove any."""
        if not undecided:
            return (await self.app.link.call(relay.remove, peer.fingerprint, keep, drop)).render()
        first, *rest = undecided
        self.app.confirm(
            first.question(peer.name),
            lambda: self._remove(peer, rest, keep, [*drop, first.fingerprint]),
            lambda: self._remove(peer, rest, [*keep, first.fingerprint], drop),
        )
        return ""


def _facts(relay: RelayReport) -> list[tuple[Text, str]]:
    facts = [("Link", relay.link)]
    for each in relay.brokers:
        where = f"{each.address}, on {each.host}" if each.host else each.address
        detail = ", ".join(each.devices) or ("" if each.reason in relay.reason else each.reason)
        facts.append(("Broker", f"{where}: {each.condition}{f' ({detail})' * bool(detail)}"))
    if relay.standby:
        facts.append(("Standby", f"{', '.join(relay.standby)} would host if needed"))
    problems = (relay.unfit, relay.hosting_problem)
    facts += [("Problem", each) for each in problems if each not in relay.reason]
    if relay.rate_limit:
        facts.append(("Pace", f"{relay.rate_limit} publishes a second, to suit the broker"))
    if relay.joining:
        facts.append(("Joining", relay.joining.refusal or "waiting for the inviter"))
    facts += [("Pairing", f"{each} asks to: see `hcom relay`") for each in relay.knocking]
    return [(look.faint(name), words) for name, words in facts]
