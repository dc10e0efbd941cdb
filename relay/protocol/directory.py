"""The group's brokers: outside ones, which any member may list, and each member's own.

Each has one signed statement, and the one with the highest version wins, so all members converge
whatever the order. Only members' frames bring statements. They hold URLs, a login and certificates,
and nothing that could name a program or a file.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from msgspec import Meta

from relay.address import MAX_URLS, Broker, parse_url
from relay.errors import BadBrokerList, BadUrl, BrokerError, LastBroker, Remedy
from relay.interface import GroupBroker, outside_key
from relay.protocol.frames import MARK_SIZE, MAX_SEQ, Record, Seq, Signed, decode, encode
from relay.protocol.identity import digest, printable, scope, verify
from relay.protocol.state import GroupState

MAX_BROKERS = 8  # Outside ones.
MAX_REMEMBERED = 64  # Those and the removed ones.
MAX_LISTING = 32 * 1024  # Bytes, with the login and the certificates.
MAX_HOSTING = 4 * 1024
Urls = Annotated[tuple[str, ...], Meta(max_length=MAX_URLS)]


class Enlisting(Record, tag=0):
    version: Annotated[int, Meta(ge=0, lt=MAX_SEQ)]  # So that it can always be removed.
    urls: Urls
    username: str = ""
    password: str = ""
    ca: str = ""


class Delisting(Record, tag=1):
    version: Seq
    key: Annotated[str, Meta(pattern=r"\Abroker:[0-9a-f]{16}\Z")]
    last: bool = False  # Its signer knew that only members' own brokers would remain.


class Hosting(Record, tag=2):
    version: Seq
    urls: Urls  # Each with the pin. None withdraws the announcement.
    running: bool = False


Statement = Enlisting | Delisting | Hosting
_STATEMENT: msgspec.msgpack.Decoder[Statement] = msgspec.msgpack.Decoder(Statement)


@dataclass(frozen=True)
class _Entry:
    key: str
    says: Statement
    signed: Signed
    broker: GroupBroker | None

    @property
    def rank(self) -> tuple[int, bytes, bytes]:
        return self.says.version, self.signed.statement, self.signed.signer


class _Leads(msgspec.Struct):
    """A token's brokers. They are this device's alone, until it has the inviter's list."""

    inviter: bytes = b""
    brokers: list[tuple[tuple[str, ...], str, str, str, str | None]] = []


def _lead(urls: Urls, username: str, password: str, ca: str, host: str | None) -> GroupBroker:
    return GroupBroker(Broker(urls, username, password, ca), host, listed=False)


def _widened(lead: GroupBroker, listed: Broker) -> GroupBroker:
    """Nothing shows whether a token or the list is newer, so a host is sought at both places."""
    urls = tuple(dict.fromkeys((*lead.broker.urls, *listed.urls)))[:MAX_URLS]
    same_certificate = len({parse_url(url).pin for url in urls}) == 1
    return replace(lead, broker=replace(lead.broker, urls=urls)) if same_certificate else lead


def _entry(signed: Signed, says: Statement) -> _Entry:
    """Raises if the statement names a broker that could not be dialled safely."""
    if isinstance(says, Delisting):
        return _Entry(says.key, says, signed, None)
    limit = MAX_LISTING if isinstance(says, Enlisting) else MAX_HOSTING
    if len(signed.statement) > limit:
        raise BadUrl(f"A broker's addresses, login and CA may take {limit // 1024} KiB in all.")
    if isinstance(says, Enlisting):
        listed = GroupBroker(Broker(says.urls, says.username, says.password, says.ca))
        listed.broker.addresses()
        return _Entry(listed.key, says, signed, listed)
    hosted = GroupBroker(Broker(says.urls), printable(signed.signer), says.running)
    if says.urls and not all(address.pin for address in hosted.broker.addresses()):
        raise BadUrl("Each address of a device's own broker needs its certificate's pin.")
    return _Entry(hosted.key, says, signed, hosted if says.urls else None)


def _read(signed: Signed) -> _Entry | None:
    says = decode(_STATEMENT, signed.statement)
    try:
        return _entry(signed, says) if says else None
    except BrokerError:
        return None


class Directory:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._scope = scope(state.group.relay_id)
        stored = map(_read, state.journal.records("broker", Signed).values())
        self._entries = {entry.key: entry for entry in stored if entry}
        self._leads = state.journal.records("leads", _Leads).get(b"") or _Leads()
        self._summarise()

    @property
    def forgets(self) -> bool:
        """Whether old removals may have been dropped, so that a replay could undo them."""
        return len(self._remembered()) >= MAX_REMEMBERED

    def _remembered(self) -> list[_Entry]:
        return [each for each in self._entries.values() if not isinstance(each.says, Hosting)]

    def _gather(self) -> list[GroupBroker]:
        found = {each.key: each for each in self._listed()}
        for lead in (_lead(*fields) for fields in self._leads.brokers):
            listed = found.get(lead.key)
            if replace(lead, listed=True) != listed:
                found[lead.key] = _widened(lead, listed.broker) if listed and lead.host else lead
        return list(found.values())

    def add(self, broker: Broker) -> None:
        """It replaces any listed broker that has one of its addresses."""
        broker.addresses()
        key, replaced = outside_key(broker), self._having(broker.urls)
        if len(self._outside()) - len(replaced) >= MAX_BROKERS:
            raise BadBrokerList(f"A group may list {MAX_BROKERS} brokers. Remove one first.")
        says = Enlisting(self._next(key), broker.urls, broker.username, broker.password, broker.ca)
        if self._says_already(key, says):
            return
        if says.version >= MAX_SEQ:
            raise BadBrokerList("That broker cannot be listed again.", Remedy.START_NEW_GROUP)
        self._sign(says)
        for old in replaced:
            if old != key:
                self._sign(Delisting(self._next(old), old))
        self._publish()

    def remove(self, url: str) -> None:
        if not (keys := self._having([url])):
            raise BadBrokerList(f"{parse_url(url)} is not one of the group's outside brokers.")
        last = len(keys) == len(self._outside())
        if last and not self._is_hosted():
            raise LastBroker("That is the group's last broker. Add another first.")
        for key in keys:
            self._sign(Delisting(self._next(key), key, last))
        self._publish()

    def was_removed(self, key: str) -> bool:
        return key in self._entries and isinstance(self._entries[key].says, Delisting)

    def announce(self, urls: Sequence[str], running: bool) -> None:
        key = GroupBroker(Broker(()), printable(self._state.me.device)).key
        says = Hosting(self._next(key), tuple(urls), running and bool(urls))
        if (urls or key in self._entries) and not self._says_already(key, says):
            self._sign(says)
            self._publish()

    def follow(self, inviter: bytes, brokers: Iterable[GroupBroker]) -> None:
        access = ((each.broker, each.host) for each in brokers)
        leads = [(b.urls, b.username, b.password, b.ca, host) for b, host in access]
        self._keep_leads(_Leads(inviter, leads))

    def agreed(self, device: bytes) -> None:
        """This member is online, and has the same list."""
        if device == self._leads.inviter and self._listed():
            self._keep_leads(_Leads())

    def merge(self, offered: Sequence[Signed]) -> bool:
        """Take what a member carried. Returns whether this device signed anything in reply."""
        state, before = self._state, {key: self._entries[key] for key in self._outside()}
        held = {(entry.signed.signer, entry.signed.statement) for entry in self._entries.values()}
        news = (signed for signed in offered if (signed.signer, signed.statement) not in held)
        taken, replied = [], False
        # The list that a device finds on arriving is no news to it.
        settled = bool(self._entries) or any(peer.known.stamp for peer in state.peers.values())
        for entry in filter(None, map(_read, news)):
            old = self._entries.get(entry.key)
            if (old and old.rank >= entry.rank) or not self._is_sound(entry):
                continue
            ours = isinstance(entry.says, Hosting) and entry.signed.signer == state.me.device
            if ours and old and entry.says.version < MAX_SEQ:
                # This device was restored. What it has said since is what holds.
                self._sign(msgspec.structs.replace(old.says, version=entry.says.version + 1))
                replied = True
            else:
                self._store(entry)
                taken.append(entry)
        meant = any(isinstance(entry.says, Delisting) and entry.says.last for entry in taken)
        if not (self._outside() or self._is_hosted() or (meant and self._listed())):
            # Members removed different brokers at once, each counting on the other's.
            for key, old in before.items():
                if self._next(key) < MAX_SEQ:
                    self._sign(msgspec.structs.replace(old.says, version=self._next(key)))
                    replied = True
        if taken or replied:
            self._publish()
        for entry in taken if settled else ():
            self._tell(entry, before.get(entry.key))
        return replied

    def members_changed(self) -> None:
        roster = self._state.roster
        for entry in list(self._entries.values()):
            if isinstance(entry.says, Hosting) and entry.signed.signer not in roster.members:
                self._drop(entry.key)
        gone = {printable(device) for device in roster.banned}
        if self._leads.inviter in roster.banned:
            self._keep_leads(_Leads())
        elif any(lead[-1] in gone for lead in self._leads.brokers):
            leads = [lead for lead in self._leads.brokers if lead[-1] not in gone]
            self._keep_leads(_Leads(self._leads.inviter, leads))
        self._publish()

    def _listed(self) -> list[GroupBroker]:
        entries = (self._entries[key] for key in sorted(self._entries))
        brokers = [entry.broker for entry in entries if entry.broker]
        # Members that each added some at the same time may have passed the limit together.
        outside = [each for each in brokers if not each.host][: 2 * MAX_BROKERS]
        return outside + [each for each in brokers if each.host]

    def _outside(self) -> list[str]:
        return [key for key, entry in self._entries.items() if isinstance(entry.says, Enlisting)]

    def _is_hosted(self) -> bool:
        return any(each.host and each.running for each in self._listed())

    def _having(self, urls: Sequence[str]) -> list[str]:
        def places(urls: Sequence[str]) -> set[str]:
            return {str(parse_url(url)) for url in urls}

        wanted = places(urls)
        listings = ((key, entry.says) for key, entry in self._entries.items())
        return [
            k for k, says in listings if isinstance(says, Enlisting) and wanted & places(says.urls)
        ]

    def _next(self, key: str) -> int:
        return self._entries[key].says.version + 1 if key in self._entries else 1

    def _says_already(self, key: str, says: Statement) -> bool:
        old = self._entries.get(key)
        return bool(old and old.says == msgspec.structs.replace(says, version=old.says.version))

    def _is_sound(self, entry: _Entry) -> bool:
        """An outside broker stays listed when whoever listed it has gone. Its own does not."""
        roster, signed = self._state.roster, entry.signed
        signers = roster.members if isinstance(entry.says, Hosting) else roster.keys
        data = self._scope + signed.statement
        return signed.signer in signers and verify(
            roster.keys[signed.signer], "broker", data, signed.signature
        )

    def _sign(self, says: Statement) -> None:
        me, statement = self._state.me, encode(says)
        signed = Signed(me.device, statement, me.sign("broker", self._scope + statement))
        self._store(_entry(signed, says))

    def _store(self, entry: _Entry) -> None:
        replaces, self._entries[entry.key] = entry.key in self._entries, entry
        self._state.journal.put("broker", entry.key.encode(), entry.signed)
        leads = [lead for lead in self._leads.brokers if _lead(*lead).key != entry.key]
        if leads != self._leads.brokers and replaces:  # This is later news.
            self._keep_leads(_Leads(self._leads.inviter, leads))
        if len(outside := self._remembered()) > MAX_REMEMBERED:
            self._drop(min(outside, key=lambda each: (bool(each.broker), each.rank)).key)

    def _drop(self, key: str) -> None:
        del self._entries[key]
        self._state.journal.drop("broker", key.encode())

    def _keep_leads(self, leads: _Leads) -> None:
        self._leads = leads
        self._state.journal.put("leads", b"", leads)
        self._publish()

    def _publish(self) -> None:
        self._summarise()
        self._state.changed = True

    def _summarise(self) -> None:
        """Removals come last, so that a list that is split between frames is never empty."""
        state = self._state
        entries = sorted(self._entries.values(), key=lambda entry: (not entry.broker, entry.key))
        state.brokers = [entry.signed for entry in entries]
        joined = encode([(signed.signer, signed.statement) for signed in state.brokers])
        state.brokers_digest = digest("brokers", joined)[:MARK_SIZE] if entries else b""
        self.brokers = self._gather()

    def _tell(self, entry: _Entry, old: _Entry | None) -> None:
        state, signer = self._state, entry.signed.signer
        about = entry.broker or (old and old.broker)
        if about and not about.host and not (old and old.broker == entry.broker):
            did = "removed" if not entry.broker else "changed" if old else "added"
            news = (
                f"The device {state.roster.name(signer)} {did} the broker {about.broker.display}."
            )
            state.notify("brokers", signer, news)
