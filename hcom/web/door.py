"""Who may come in. The page acts as the human, so every request passes here first.

- The Host must be one of the site's, which defeats DNS rebinding.
- Another site may only send the browser here. It can neither embed, fetch nor post.
- All but the static files is under a secret path, which keeps the cookie from other ports.
- Reading takes a signed-in browser's cookie. A change also takes its key, and the site's Origin.
- A program that takes the port while the server is stopped can get both from a browser. So a
  session that this user began over plain loopback is good only on a connection of this user's.
"""

import asyncio
import hashlib
import hmac
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hcom.operations.browsers import SIGN_IN_PATH, Browser, BrowserRecord, Browsers, BrowserSecrets
from hcom.platform import connections
from hcom.platform.connections import Owner
from hcom.web import wording
from hcom.web.site import Site

KEY_HEADER = "Hcom-Key"
# The longest that browsers keep a cookie. Only revoking ends a session.
COOKIE_LIFE_S = 400 * 86400
# How often a browser's last visit is written down.
VISIT_S = 600
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'self'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
# In each, the first that a User-Agent holds. Most browsers also name those that they descend from.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "FxiOS": "Firefox", "CriOS": "Chrome"}
_BROWSERS |= {"Chrome": "Chrome", "Safari": "Safari"}
_SYSTEMS = {"iPhone": "iPhone", "iPad": "iPad", "Android": "Android", "Windows": "Windows"}
_SYSTEMS |= {"Mac OS": "macOS", "Linux": "Linux"}


class Door:
    def __init__(self, home: Path, site: Site, signed_out: Callable[[Request], Response]) -> None:
        self.browsers = Browsers(home)
        self._site, self._signed_out = site, signed_out
        self._is_secure = site.url.startswith("https:")
        self.base = self.browsers.base()
        # It names what the script stores, since one address may serve several HCOM_DIRs in turn.
        self.realm = f"hcom-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
        self._cookie = "__Secure-hcom" if self._is_secure else "hcom"
        self._noted: dict[str, float] = {}

    def guarding(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            async def with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    headers = MutableHeaders(scope=message)
                    for name, value in _HEADERS.items():
                        headers.setdefault(name, value)
                await send(message)

            refusal = await self._refusal(Request(scope))
            await (refusal or app)(scope, receive, with_headers)

        return guarded

    def proofs(self, challenge: str) -> list[str]:
        """What shows an open page that this is its server, before it sends its cookie again.

        Each holds an origin, so a program on the page's port cannot borrow one from another port.
        """
        pages = (f"{challenge} {origin}{self.base}/" for origin in self._site.origins)
        return [hashlib.sha256(each.encode(errors="replace")).hexdigest() for each in pages]

    def visitor(self, request: Request) -> Browser | None:
        record = self._record_of(request)
        return record.browser if record else None

    async def sign_in(self, request: Request, code: str) -> BrowserSecrets | None:
        """A browser that was signed in already gives up its old session."""
        name = _name_of(request.headers.get("user-agent", ""))
        address, owner = _address_of(request), partial(self._owner, request)
        made = await asyncio.to_thread(self.browsers.sign_in, code, name, address, owner)
        if made and (before := self.visitor(request)):
            await asyncio.to_thread(self.browsers.revoke, before.id)
        return made

    def give_cookie(self, response: Response, made: BrowserSecrets) -> None:
        # Lax, so that a link from elsewhere finds the browser signed in. No GET changes anything.
        response.set_cookie(
            self._cookie,
            made.cookie,
            COOKIE_LIFE_S,
            path=f"{self.base}/",
            secure=self._is_secure,
            httponly=True,
            samesite="lax",
        )

    def _owner(self, request: Request) -> Owner:
        """A phone is on another computer, and a proxy connects for everyone."""
        client, server = request.client, request.scope.get("server")
        if self._is_secure or not (client and server):
            return Owner.UNKNOWN
        return connections.owner(client, server)

    def _record_of(self, request: Request) -> BrowserRecord | None:
        """A server on another port can set a cookie of the same name, which must not hide ours.

        A browser sends the one with the longest path first, and no other server knows that path.
        """
        sent = "; ".join(request.headers.getlist("cookie")).split(";")
        named = (each.strip().partition("=") for each in sent)
        cookie = next((value for name, _, value in named if name == self._cookie), "")
        return self.browsers.find(cookie)

    async def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if not self._site.answers_to(headers.get("host", "")):
            return _refuse(400, "This is not the page's address. Behind a proxy, use --public-url.")
        reads, origin = request.method in ("GET", "HEAD"), headers.get("origin")
        is_visit = reads and headers.get("sec-fetch-dest") == "document"
        from_afar = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_visit
        if from_afar or not (origin in self._site.origins or (reads and origin is None)):
            return _refuse(403, "A request from another site is refused.")
        if reads and path.startswith("/static/"):
            return None
        inside = f"{self.base}/".encode()
        if not hmac.compare_digest(path.encode(errors="replace")[: len(inside)], inside):
            return self._signed_out(request)
        if reads and path.startswith(self.base + SIGN_IN_PATH):
            return None
        if not (record := self._record_of(request)):
            return self._signed_out(request)
        if record.is_own_user and await asyncio.to_thread(self._owner, request) != Owner.THIS_USER:
            return _refuse(403, "This session is another user's. Sign in with `hcom web`.")
        if not (reads or record.has_key(headers.get(KEY_HEADER, ""))):
            return _refuse(403, "This browser may only read. Sign in again with `hcom web`.")
        request.state.browser = browser = record.browser
        if time.monotonic() >= self._noted.get(browser.id, 0):
            self._noted[browser.id] = time.monotonic() + VISIT_S
            await asyncio.to_thread(self.browsers.note_visit, browser.id, _address_of(request))
        return None


def _refuse(status: int, words: str) -> Response:
    return HTMLResponse(wording.said(words), status)


def _address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def _name_of(user_agent: str) -> str:
    browser, system = (
        next((name for mark, name in known.items() if mark in user_agent), "")
        for known in (_BROWSERS, _SYSTEMS)
    )
    return (browser or "A browser") + (f" on {system}" if system else "")
