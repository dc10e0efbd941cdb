"""What this device alone knows of brokers: the one in its settings, and its ways through SSH.

The settings follow the group. When the broker that they name is given a new login, they take it;
when it is removed, or its host goes, they name another. `links.json` remembers which it was.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hcom.config import ConfigFile, Key, Settings, keys
from hcom.devices.dialling import SshWay, is_local, matching
from hcom.platform.files import write_atomic
from hcom.platform.home import LINKS_FILE
from relay import Broker, GroupBroker, Node, read_ca
from relay.interface import HOST_KEY

CA_FILE = "relay-ca.pem"


def configured_broker(settings: Settings, home: Path) -> Broker:
    password, ca = settings[keys.RELAY_TOKEN], settings[keys.RELAY_CA]
    named = password or settings.source(keys.RELAY_USERNAME) != "default"
    return Broker(
        settings[keys.RELAY],
        settings[keys.RELAY_USERNAME] if named else "",
        password,
        read_ca(home / Path(ca).expanduser()) if ca else "",
        *client_certificate(settings, home),
    )


def client_certificate(settings: Settings, home: Path) -> tuple[str, str]:
    """The paths of this device's certificate and key. Each may be empty."""
    paths = settings[keys.RELAY_CERT], settings[keys.RELAY_KEY]
    cert, key = (path and str(home / Path(path).expanduser()) for path in paths)
    return cert, key


class HomeBroker(msgspec.Struct, frozen=True):
    """The group's broker for which the settings stand, as it was when they last named it."""

    key: str = ""
    marks: frozenset[str] = frozenset()
    digest: str = ""  # Of its entry in the group's list, if it is an outside one that has one.

    @classmethod
    def of(cls, named: GroupBroker) -> "HomeBroker":
        broker = named.broker
        entry = msgspec.json.encode((broker.urls, broker.username, broker.password, broker.ca))
        digest = hashlib.sha256(entry).hexdigest() if named.listed and not named.host else ""
        return cls(named.key, broker.marks, digest)


class _Links(msgspec.Struct, frozen=True):
    home: HomeBroker = HomeBroker()
    ssh: tuple[SshWay, ...] = ()
    cert: str = ""  # The path of this device's certificate,
    certified: frozenset[str] = frozenset()  # and the marks of the brokers that it was set for.


class BrokerSettings:
    def __init__(self, home: Path, config: ConfigFile, node: Node) -> None:
        self._home, self._config, self._node = home, config, node
        self._links = _Links()
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._links = msgspec.json.decode((home / LINKS_FILE).read_bytes(), type=_Links)

    @property
    def home_key(self) -> str:
        return self._links.home.key

    @property
    def ssh(self) -> tuple[SshWay, ...]:
        return self._links.ssh

    def set_ssh(self, ways: Sequence[SshWay]) -> None:
        self._keep(replace(self._links, ssh=tuple(ways)))

    @property
    def certified(self) -> frozenset[str]:
        return self._links.certified

    def certify(self, broker: Broker) -> None:
        """The user has named this broker on this device, so it may be shown the certificate."""
        if self.certified and not broker.public:
            self._keep(replace(self._links, certified=self.certified | broker.marks))

    def follow_certificate(self, configured: Broker, listed: Sequence[GroupBroker]) -> None:
        """One that is newly set is for the group's outside brokers, or else for its first."""
        links = self._links
        hosted = [each for each in listed if each.host]
        by_hand = not links.home.marks & configured.marks
        is_outside = not matching(hosted, configured) and (
            by_hand or not links.home.key.startswith(HOST_KEY)
        )
        if configured.cert != links.cert or not links.certified:
            brokers = [each.broker for each in listed if not each.host] + [configured] * is_outside
            marks = (
                m for each in brokers if configured.cert and not each.public for m in each.marks
            )
            self._keep(replace(links, cert=configured.cert, certified=frozenset(marks)))
        elif by_hand and is_outside:
            self.certify(configured)

    def drop_departed(self) -> None:
        if self.ssh:
            gone = {each.fingerprint for each in self._node.device_keys() if not each.member}
            self.set_ssh([way for way in self.ssh if way.device not in gone])

    def forget(self) -> None:
        self._links = _Links()
        (self._home / LINKS_FILE).unlink(missing_ok=True)

    def save(self, broker: Broker, home: GroupBroker, more: dict[Key[Any], object]) -> None:
        """Make the settings name `broker`, as this device's way to `home`."""
        if broker.ca:
            write_atomic(self._home / CA_FILE, broker.ca.encode())
        changes: dict[Key[Any], object] = {
            keys.RELAY: broker.urls,
            keys.RELAY_USERNAME: broker.username or None,
            keys.RELAY_TOKEN: broker.password or None,
            keys.RELAY_CA: str(self._home / CA_FILE) if broker.ca else None,
        }
        self._config.update(changes | more)
        self._keep(replace(self._links, home=HomeBroker.of(home)))

    def follow(self, configured: Broker, listed: Sequence[GroupBroker]) -> bool:
        """Returns whether the settings were changed."""
        node, home = self._node, self._links.home
        if node.lost or node.recovering:  # Its list may be out of date.
            return False
        unchanged = bool(home.marks & configured.marks)
        if match := matching(listed, configured):
            now = HomeBroker.of(match)
            if unchanged and home.digest and now.digest and home.digest != now.digest:
                return self._move_to(match)
            if now.digest or now.key != home.key:
                self._keep(replace(self._links, home=now))
        elif all(each.key != home.key for each in listed):
            if not unchanged:
                now = HomeBroker.of(GroupBroker(configured, listed=False))
                self._keep(replace(self._links, home=now))
            if unchanged or not home.key:
                key = self.home_key
                if listed and (key.startswith(HOST_KEY) or node.was_removed(key)):
                    return self._move_to(min(listed, key=_unlikely_to_last))
        return False

    def _move_to(self, successor: GroupBroker) -> bool:
        login = Broker(successor.broker.urls) if successor.host else successor.broker
        self.save(login, successor, {})
        return True

    def _keep(self, links: _Links) -> None:
        if links != self._links:
            write_atomic(self._home / LINKS_FILE, msgspec.json.encode(links))
            self._links = links


def _unlikely_to_last(each: GroupBroker) -> tuple[bool, ...]:
    return bool(each.host), is_local(each.broker), not each.running
