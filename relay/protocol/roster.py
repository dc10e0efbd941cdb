"""Who is in the group, worked out from a growing set of signed statements.

- Each device starts from itself: a member is a device that it reaches through `Admit` statements
  and that no `Remove` in force names. A joiner admits its inviter back, so all reach all.
- A removal voids every statement of the removed device that it does not list.
- Removals that void each other are all in force: nobody can tell the owner from the thief. But a
  removed device cannot add one to the set itself: only a member that took it in time brings it.
- The result depends on the set alone, not on the order of arrival. What a non-member may add to
  the set is each device's own choice: members take everything from each other, so they converge.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from relay.errors import BadName, Remedy, RosterFull
from relay.protocol.frames import MARK_SIZE, Record, Seq, Signed, decode, encode
from relay.protocol.identity import (
    Device,
    Identity,
    Keys,
    device_of,
    digest,
    printable,
    scope,
    verify,
)
from relay.protocol.sealing import usable

MAX_MEMBERS = 64  # Each costs 82 bytes in every frame to the whole group.
MAX_STATEMENTS = 2048  # Over a group's life. A join takes three.
MAX_BY_SIGNER = 1024  # So that no one device fills the roster, and a removal's list fits a frame.
MAX_NAME = 40
_NAME = r"\w[\w.-]*"


class Admit(Record, tag=0):
    keys: Keys
    name: str = ""  # Used until the device names itself.
    back: bool = False  # A joiner vouching for its inviter.


class Remove(Record, tag=1):
    device: Device
    keep: Annotated[list[Device], msgspec.Meta(max_length=MAX_BY_SIGNER)]  # Ids of statements.


class Rename(Record, tag=2):
    name: str
    version: Seq


Statement = Admit | Remove | Rename
_STATEMENT: msgspec.msgpack.Decoder[Statement] = msgspec.msgpack.Decoder(Statement)


@dataclass(frozen=True, eq=False)
class Fact:
    """A statement whose signature has been checked."""

    id: bytes
    signer: bytes
    subject: bytes
    says: Statement
    signed: Signed

    def voids(self, other: "Fact") -> bool:
        return (
            isinstance(self.says, Remove)
            and other is not self
            and other.signer == self.subject
            and other.id not in self.says.keep
        )


def is_name(name: str) -> bool:
    return len(name) <= MAX_NAME and re.fullmatch(_NAME, name) is not None


def check_name(name: str) -> None:
    if not is_name(name):
        raise BadName(
            f"{name[: MAX_NAME + 1]!r} cannot name a device. Use up to {MAX_NAME} letters, "
            "digits, '.', '-' and '_', starting with a letter or digit."
        )


def _read(signed: Signed) -> Fact | None:
    says = decode(_STATEMENT, signed.statement)
    match says:
        case Admit() if not says.name or is_name(says.name):
            subject = device_of(says.keys)
        case Remove():
            subject = says.device
        case Rename() if is_name(says.name):
            subject = signed.signer
        case _:
            return None
    fact_id = digest("statement", signed.signer + signed.statement)[:16]
    return Fact(fact_id, signed.signer, subject, says, signed)


class Roster:
    def __init__(self, me: Identity, relay_id: str, stored: Iterable[Signed]) -> None:
        self._me = me
        self._scope = scope(relay_id)
        self.facts: list[Fact] = []  # In the order of arrival, so each follows its signer's Admit.
        self._ids: set[bytes] = set()
        self._counts: Counter[bytes] = Counter()
        self.keys = {me.device: me.keys}  # Of every device ever admitted.
        self.digest = b""
        # A peer whose digest is here holds exactly that many of our facts.
        self.prefixes: dict[bytes, int] = {}
        # The Admit that brought each device to us, unless it came with our own admission.
        self._introductions: dict[bytes, Fact] = {}
        self._awaiting_admission = False
        for fact in filter(None, map(_read, stored)):
            self._add(fact)
        self._evaluate()

    def sign(self, says: Statement) -> None:
        if not self._has_room(self._me.device, says):
            raise RosterFull("This group's membership history is full.", Remedy.START_NEW_GROUP)
        statement = encode(says)
        signature = self._me.sign("roster", self._scope + statement)
        fact = _read(Signed(self._me.device, statement, signature))
        if fact and fact.id not in self._ids:
            self._add(fact)
            self._evaluate()

    def removal(self, device: bytes) -> Remove:
        """A removal that keeps valid the device's statements that we hold now."""
        done = (f for f in self.facts if f.signer == device and not isinstance(f.says, Rename))
        return Remove(device, [fact.id for fact in done])

    def merge(self, offered: Sequence[Signed], carrier: bytes) -> None:
        """Take the statements that verify. A member's are taken whether or not they count."""
        waiting = [fact for fact in map(_read, offered) if fact and fact.id not in self._ids]
        while waiting:
            before, later = len(self.facts), []
            vouched = carrier in self.members
            for fact in waiting:
                if fact.signer not in self.keys or not (vouched or self._needs_no_member(fact)):
                    later.append(fact)
                elif not self._is_sound(fact):
                    later.clear()  # An honest device carries no forgery, so do no more work.
                    break
                elif fact.id not in self._ids and self._has_room(fact.signer, fact.says):
                    self._add(fact)
            if len(self.facts) == before:
                return
            self._evaluate()
            waiting = later

    def brings_removal(self, offered: Sequence[Signed], by: bytes) -> bool:
        """Whether these claim a removal of another by that device, which we lack."""
        news = (fact for fact in map(_read, offered) if fact and fact.id not in self._ids)
        return any(isinstance(f.says, Remove) and f.signer == by != f.subject for f in news)

    def contest_in(self, offered: Sequence[Signed]) -> Fact | None:
        """A removed device's removal of its remover, among statements that `merge` refused."""
        refused = (fact for fact in map(_read, offered) if fact and fact.id not in self._ids)
        fact = next(filter(self._contests, refused), None)
        return fact if fact and fact.signer in self.keys and self._is_sound(fact) else None

    def take_contest(self, fact: Fact) -> None:
        if fact.id not in self._ids and self._has_room(fact.signer, fact.says):
            self._add(fact)
            self._evaluate()

    def admitted_through(self, device: bytes) -> list[bytes]:
        """The members whose chain of admissions passes through it, even by way of ones now gone.

        This device vouches for itself and for those that it admitted.
        """
        chain = [device]
        for sponsor in chain:
            admitted = (each for each, by in self.sponsors.items() if by == sponsor)
            chain += [each for each in admitted if each not in chain and each != self._me.device]
        return [each for each in chain[1:] if each in self.members]

    def since(self, count: int) -> list[Signed]:
        return [fact.signed for fact in self.facts[count:]]

    def name(self, device: bytes) -> str:
        return self.names.get(device) or printable(device)[:8]

    def is_taken(self, name: str, by_other_than: bytes) -> bool:
        others = (device for device in self.members if device != by_other_than)
        return any(self.name(device).casefold() == name.casefold() for device in others)

    def free_name(self, wanted: str, device: bytes) -> str:
        name, number = wanted, 1
        while self.is_taken(name, device):
            number += 1
            name = f"{wanted[: MAX_NAME - 3]}-{number}"
        return name

    def renaming(self, name: str) -> Rename:
        return Rename(name, self._counts[self._me.device])

    def has_left(self, device: bytes) -> bool:
        """Whether it went of its own accord, and nobody removed it as well."""
        return {f.signer for f in self.removals if f.subject == device} == {device}

    def _has_room(self, signer: bytes, says: Statement) -> bool:
        # A full roster must never stop a removal.
        full = len(self.facts) >= MAX_STATEMENTS and not isinstance(says, Remove)
        return not full and self._counts[signer] < MAX_BY_SIGNER

    def _needs_no_member(self, fact: Fact) -> bool:
        """Whether to take this from a carrier that is not a member."""
        against = [removal for removal in self.removals if removal.subject == fact.signer]
        if not against:
            return fact.signer in self.members
        # A device that left wrote its own `keep`, and could list a statement that it held back.
        return not (self.has_left(fact.signer) or any(removal.voids(fact) for removal in against))

    def _contests(self, fact: Fact) -> bool:
        """Whether a removed device removes its remover with this, and that is not this device."""
        return (
            isinstance(fact.says, Remove)
            and fact.subject != self._me.device
            and fact.subject not in self.banned
            and any(r.signer == fact.subject and r.subject == fact.signer for r in self.removals)
        )

    def _is_sound(self, fact: Fact) -> bool:
        signed = fact.signed
        data = self._scope + signed.statement
        if isinstance(fact.says, Admit) and not usable(fact.says.keys):
            return False
        return verify(self.keys[fact.signer], "roster", data, signed.signature)

    def _add(self, fact: Fact) -> None:
        self.facts.append(fact)
        self._ids.add(fact.id)
        self._counts[fact.signer] += 1
        if isinstance(fact.says, Admit):
            if fact.says.back and fact.signer == self._me.device:
                self._awaiting_admission = True
            elif fact.subject == self._me.device:
                self._awaiting_admission = False
            elif fact.subject not in self.keys and not self._awaiting_admission:
                self._introductions[fact.subject] = fact
            self.keys[fact.subject] = fact.says.keys
        self.digest = digest("roster", b"".join(sorted(self._ids)))[:MARK_SIZE]
        self.prefixes[self.digest] = len(self.facts)

    def _evaluate(self) -> None:
        me = self._me.device
        self._by_signer: dict[bytes, list[Fact]] = defaultdict(list)
        for fact in self.facts:
            self._by_signer[fact.signer].append(fact)
        self.removals, self.contested = self._settle()
        self.banned = {removal.subject for removal in self.removals}
        admits = [f for f in self._counting(self.removals, me) if isinstance(f.says, Admit)]
        reached = {me} | {admit.subject for admit in admits}
        # In the order of admission, and capped so that a frame to all of them always fits.
        members = [device for device in self.keys if device in reached - self.banned]
        self.members = dict.fromkeys(members[: 2 * MAX_MEMBERS])
        self.sponsors = {
            admit.subject: admit.signer
            for admit in sorted(admits, key=lambda fact: fact.id)
            if isinstance(admit.says, Admit) and not admit.says.back
        }
        # The first Admit that we saw wins, so a later or false one cannot hide the sponsor.
        self.sponsors |= {
            a.subject: a.signer for a in admits if self._introductions.get(a.subject) is a
        }
        self.excluded = me in self.banned or any(map(self._cuts_us_off, self.removals))
        self.expelled = [d for d in self.keys if d not in self.members and not self.has_left(d)]
        self._choose_names()

    def _cuts_us_off(self, removal: Fact) -> bool:
        if removal.signer == self._me.device or removal.signer not in self.members:
            return False
        if not any(removal.voids(f) and isinstance(f.says, Admit) for f in self.facts):
            return False
        theirs = self._counting(self.removals, removal.signer)
        return all(fact.subject != self._me.device for fact in theirs)

    def _counting(self, removals: Sequence[Fact], start: bytes) -> list[Fact]:
        """The facts that count as seen from `start`, if these removals are in force."""
        against = defaultdict(list)
        for removal in removals:
            against[removal.subject].append(removal)
        counting, queue = [], [start]
        for signer in queue:
            for fact in self._by_signer[signer]:
                # Our own admissions always count for us, or we could not hear our removal undone.
                ours = signer == start == self._me.device and isinstance(fact.says, Admit)
                if ours or not any(removal.voids(fact) for removal in against[signer]):
                    counting.append(fact)
                    if isinstance(fact.says, Admit) and fact.subject not in queue:
                        queue.append(fact.subject)
        return counting

    def _surviving(self, removals: Sequence[Fact]) -> list[Fact]:
        return [f for f in self._counting(removals, self._me.device) if isinstance(f.says, Remove)]

    def _settle(self) -> tuple[list[Fact], list[Fact]]:
        """The removals in force, and those of them that void one another.

        A removal is certain if it survives all that possibly count, and possible if it survives
        all that are certain. What stays between the two depends on a cycle.
        """
        contested: list[Fact] = []
        certain: list[Fact] = []
        while True:
            possible = self._surviving(certain)
            more = [f for f in self._surviving([*possible, *certain]) if f not in certain]
            if not more:
                more = self._cycles([f for f in possible if f not in certain], certain)
                contested += more
            if not more:
                return certain, contested
            certain += more

    def _cycles(self, doubtful: list[Fact], certain: list[Fact]) -> list[Fact]:
        beats = {f: set(doubtful) - set(self._surviving([*certain, f])) for f in doubtful}
        for middle in doubtful:
            for fact in doubtful:
                if middle in beats[fact]:
                    beats[fact] |= beats[middle]
        return [fact for fact in doubtful if fact in beats[fact]]

    def _choose_names(self) -> None:
        claims = sorted(
            (f.says.version if isinstance(f.says, Rename) else -1, f.id, f.subject, f.says.name)
            for f in self.facts
            if not isinstance(f.says, Remove) and f.says.name
        )
        self.names = {device: name for _, _, device, name in claims}
        # Members with the same name all get a suffix, so nobody can take over another's name.
        named = [device for device in self.members if device in self.names]
        for length in (4, 26):
            uses = Counter(self.names[device].casefold() for device in named)
            for device in named:
                if uses[self.names[device].casefold()] > 1:
                    self.names[device] += f"-{printable(device)[:length]}"
