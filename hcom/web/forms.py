"""A posted form, and making it act once however often it is sent.

The script gives each filling of a form a random `once`. A repeat gets the first one's outcome. If
this process has restarted meanwhile, its calls carry the same request ids, which the daemon knows.
"""

import asyncio
import hashlib
import itertools
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from hcom.errors import BadInput
from hcom.ipc import Channel
from hcom.ipc.client import Client
from hcom.operations.daemon_link import in_thread

R = TypeVar("R")

# Room for the longest message, with every byte of it percent-encoded.
MAX_FORM_BYTES, MAX_FIELDS = 4 * 1024 * 1024, 1000
REMEMBERED = 2000
# Six bytes of time and ten random ones, as in `ipc.new_id`.
_ONCE = re.compile("[0-9a-f]{32}")


async def limited(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    """A request's body. One that says it is too large is refused unread."""
    too_large, size = HTTPException(413, f"{what} is at most {limit >> 20} MiB."), 0
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async for piece in request.stream():
            if (size := size + len(piece)) > limit:
                raise too_large
            yield piece
    except ClientDisconnect:
        raise BadInput(f"{what} was broken off.") from None


class FormOutcome(Struct, frozen=True, omit_defaults=True):
    # A line that says what was done.
    say: str = ""
    # The page to go to.
    go: str = ""
    # HTML that stays beneath the form.
    html: str = ""


class PostedForm:
    def __init__(self, body: bytes) -> None:
        try:
            self._fields = parse_qs(body.decode(), True, errors="strict", max_num_fields=MAX_FIELDS)
        except ValueError:
            raise BadInput(f"a form is UTF-8 text, in at most {MAX_FIELDS} fields.") from None
        if not _ONCE.fullmatch(self["once"]):
            raise BadInput("the form has no id. Load the page again.")

    def __getitem__(self, name: str) -> str:
        """'' if it was left out. Of several, the last: a button's follows the fields'."""
        return (self.every(name) or [""])[-1]

    def every(self, name: str) -> list[str]:
        return [each.replace("\r\n", "\n") for each in self._fields.get(name, [])]

    def changed(self, name: str) -> str | None:
        """None if it is as the page showed it, so that another's newer edit is not undone."""
        return None if self[name] == self[f"was_{name}"] else self[name]


class _RepeatableClient(Client):
    """Its nth request has the same id each time that one form is sent."""

    def __init__(self, home: Path, key: bytes) -> None:
        super().__init__(str(home))
        self._key, self._count = key, itertools.count()

    def request(self, converse: Callable[[Channel, dict[str, Any]], R | None]) -> R:
        digest = hashlib.shake_128(self._key + str(next(self._count)).encode()).digest(10)
        same = {"request_id": self._key[:6] + digest}
        return super().request(lambda channel, origin: converse(channel, origin | same))


class Submissions:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._outcomes: dict[bytes, asyncio.Future[FormOutcome]] = {}

    async def run(
        self, name: str, body: bytes, act: Callable[[Client, PostedForm], FormOutcome]
    ) -> FormOutcome:
        form = PostedForm(body)
        key = bytes.fromhex(form["once"]) + hashlib.sha256(f"{name}?".encode() + body).digest()

        def work() -> FormOutcome:
            with _RepeatableClient(self._home, key) as daemon:
                return act(daemon, form)

        if key not in self._outcomes:
            self._outcomes[key] = in_thread(work)
            if len(self._outcomes) > REMEMBERED:
                del self._outcomes[next(iter(self._outcomes))]
        try:
            return await asyncio.shield(self._outcomes[key])
        except Exception:  # It may be tried again.
            self._outcomes.pop(key, None)
            raise
