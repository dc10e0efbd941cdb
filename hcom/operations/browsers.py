"""The web page's servers that run on this device, and the browsers that are signed in to them.

This is a file and not the store, so that a page can check its visitor while the daemon is down.
It holds only hashes of cookies, keys and links. A link belongs to one server, and ends with it.
"""

import contextlib
import hashlib
import hmac
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hcom import platform, text
from hcom.errors import NotFound
from hcom.platform import processes
from hcom.platform.connections import Owner
from hcom.platform.files import write_atomic
from hcom.platform.home import BROWSERS_FILE, BROWSERS_LOCK, make_home

LINK_LIFE_S = 15 * 60
SIGN_IN_PATH = "/sign-in/"
# It starts the code of a link that no other user of this computer may spend.
OWN_USER_ONLY = "own."
# Past these, the oldest link or the browser that was used longest ago makes way.
MAX_LINKS, MAX_BROWSERS = 20, 100


class WebOptions(Struct, frozen=True):
    """The options of `hcom web`."""

    listen: str = ""
    phone: bool = False
    public_url: str = ""


class WebServer(Struct):
    pid: int
    born: float
    url: str
    options: WebOptions
    # Of its own certificate, if it serves TLS.
    fingerprint: str = ""
    is_service: bool = False
    # By a link's hash, when it ends on the monotonic clock, which stops while the computer sleeps,
    # and on the wall clock, which can be set back.
    links: dict[str, tuple[float, float]] = {}


class Browser(Struct, frozen=True):
    """One entry of `hcom web sessions --json`."""

    id: str
    name: str
    address: str
    signed_in: str
    last_seen: str


class BrowserRecord(Struct):
    browser: Browser
    cookie_hash: str
    key_hash: str
    # It signed in over plain loopback as the server's own user, and is let in only so.
    is_own_user: bool = False

    def has_key(self, key: str) -> bool:
        return hmac.compare_digest(self.key_hash, _hash(key))


class BrowserSecrets(NamedTuple):
    cookie: str
    # This stays in the page's own storage, and no change is made without it.
    key: str


class _BrowsersFile(Struct):
    servers: list[WebServer] = []
    records: list[BrowserRecord] = []
    base: str = ""


def _is_ahead(monotonic: float, wall: float) -> bool:
    return monotonic > time.monotonic() and wall > time.time()


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Browsers:
    def __init__(self, home: Path) -> None:
        self._home = home

    def servers(self) -> list[WebServer]:
        """Those that run, the one that reaches furthest first."""
        live = (each for each in self._read().servers if processes.find(each.pid, each.born))
        return sorted(live, key=lambda each: (not each.options.public_url, not each.options.phone))

    def base(self) -> str:
        """The secret path under which the page is served, and to which its cookie is confined.

        A browser sends a host's cookies to all of its ports, and so to any server under development
        there. Only the cookie's path keeps it back. A name under .localhost would not: Safari may
        not resolve it, and another server can send the browser to that name and its own port.
        """
        with self._changing() as state:
            state.base = state.base or f"/~{secrets.token_hex(10)}"
        return state.base

    @contextlib.contextmanager
    def serving(
        self, url: str, options: WebOptions, fingerprint: str, is_service: bool
    ) -> Iterator[WebServer]:
        pid = os.getpid()
        server = WebServer(pid, processes.birth(pid), url, options, fingerprint, is_service)
        with self._changing() as state:
            state.servers = [*self.servers(), server]
        try:
            yield server
        finally:
            if (self._home / BROWSERS_FILE).exists():  # A purge must not be undone.
                with self._changing() as state:
                    state.servers = [each for each in state.servers if each.pid != pid]

    def new_link(self, server: WebServer, *, own_user_only: bool = False) -> str:
        code = OWN_USER_ONLY * own_user_only + secrets.token_urlsafe(24)
        with self._changing() as state:
            for each in state.servers:
                if each.pid == server.pid:
                    each.links[_hash(code)] = (
                        time.monotonic() + LINK_LIFE_S,
                        time.time() + LINK_LIFE_S,
                    )
                    each.links = dict(list(each.links.items())[-MAX_LINKS:])
        return f"{server.url}{self.base()}{SIGN_IN_PATH}{code}"

    def sign_in(
        self, code: str, name: str, address: str, owner: Callable[[], Owner]
    ) -> BrowserSecrets | None:
        """Spend a link of this process's server. None if it is used, over or was never made.

        `owner` is that of the browser's connection, and is asked only for a link that is good.
        """

        def links_with_it(state: _BrowsersFile) -> dict[str, tuple[float, float]] | None:
            own = (each.links for each in state.servers if each.pid == os.getpid())
            return next((each for each in own if _is_ahead(*each.get(_hash(code), (0, 0)))), None)

        if not links_with_it(self._read()):  # A stranger's guess takes no lock and writes nothing.
            return None
        if (whose := owner()) is Owner.ANOTHER_USER and code.startswith(OWN_USER_ONLY):
            return None
        with self._changing() as state:
            if not (links := links_with_it(state)):
                return None
            del links[_hash(code)]
            made = BrowserSecrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
            now = text.timestamp(time.time())
            browser = Browser(secrets.token_hex(4), name, address, now, now)
            record = BrowserRecord(
                browser, _hash(made.cookie), _hash(made.key), whose is Owner.THIS_USER
            )
            state.records = [*state.records, record][-MAX_BROWSERS:]
        return made

    def find(self, cookie: str) -> BrowserRecord | None:
        wanted = _hash(cookie)
        return next((each for each in self._read().records if each.cookie_hash == wanted), None)

    def note_visit(self, browser_id: str, address: str) -> None:
        with self._changing() as state:
            now = text.timestamp(time.time())
            for each in state.records:
                if each.browser.id == browser_id:
                    each.browser = msgspec.structs.replace(
                        each.browser, last_seen=now, address=address
                    )
            state.records.sort(key=lambda each: each.browser.id == browser_id)

    def listed(self) -> list[Browser]:
        """The one that was used last comes first."""
        return [each.browser for each in reversed(self._read().records)]

    def revoke(self, which: str) -> list[Browser]:
        """Sign out the browser with this id; or `all`, which also voids the unused links."""
        with self._changing() as state:
            gone = [each.browser for each in state.records if which in ("all", each.browser.id)]
            if which == "all":
                for server in state.servers:
                    server.links.clear()
            elif not gone:
                raise NotFound(f"no browser has the id {which[:40]!r}. See `hcom web sessions`.")
            state.records = [each for each in state.records if each.browser not in gone]
        return gone

    def _read(self) -> _BrowsersFile:
        try:
            content = (self._home / BROWSERS_FILE).read_bytes()
            return msgspec.json.decode(content, type=_BrowsersFile)
        except (FileNotFoundError, msgspec.DecodeError):  # Then nobody is signed in.
            return _BrowsersFile()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[_BrowsersFile]:
        make_home(self._home)
        platform.make_private_dir((self._home / BROWSERS_LOCK).parent)
        with platform.locked(self._home / BROWSERS_LOCK):
            state = self._read()
            yield state
            write_atomic(self._home / BROWSERS_FILE, msgspec.json.encode(state))
