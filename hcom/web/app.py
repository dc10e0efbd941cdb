"""The routes. A page's address gives its HTML or, to an EventSource, its stream."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route, Router

from hcom.errors import BadInput, HcomError, NotAllowed, NotFound, unexpected
from hcom.ipc.client import Client
from hcom.operations import dashboard
from hcom.operations.browsers import SIGN_IN_PATH, Browser
from hcom.operations.daemon_link import DaemonLink
from hcom.operations.dashboard_views import Cursor
from hcom.web import attachments, rendering, wording
from hcom.web.actions import ACTIONS
from hcom.web.door import Door
from hcom.web.forms import MAX_FORM_BYTES, Submissions, limited
from hcom.web.live import PageStream, gzipped
from hcom.web.pages import FOR_YOU, PAGES, UNSEEN, PageVisit, Query, WebPage
from hcom.web.site import Site

_STATUSES = ((NotFound, 404), (NotAllowed, 403), (BadInput, 400), (HcomError, 409))
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

log = logging.getLogger(__name__)


class WebApp:
    def __init__(self, home: Path, site: Site) -> None:
        self.is_ending: Callable[[], bool] = lambda: False
        self._link, self._submissions = DaemonLink(home), Submissions(home)
        self._door = Door(home, site, partial(self._signed_out, is_spent=False))
        self._static = {path.name: path.read_bytes() for path in rendering.STATIC.iterdir()}
        rendering.compile_all()
        routes = [
            *(Route(page.path, partial(self._page, page)) for page in PAGES),
            Route("/do/{action}", self._act, methods=["POST"]),
            Route("/files", partial(attachments.upload, self._link), methods=["POST"]),
            Route("/files/{message}/{sha256}", partial(attachments.download, self._link)),
            Route("/session", lambda request: Response(status_code=204)),
            Route(SIGN_IN_PATH + "{code}", self._sign_in),
        ]
        # Redirecting to or from a last slash would have to guess a proxy's scheme.
        inside = Mount(self._door.base, Router(routes, redirect_slashes=False))
        app = Starlette(
            routes=[
                inside,
                Route("/static/proof/{challenge}", self._prove),
                Route("/static/{build}/{name}", self._asset),
            ],
            middleware=[Middleware(GZipMiddleware, compresslevel=4)],
            exception_handlers=dict.fromkeys((HcomError, HTTPException, Exception), self._failed),
        )
        app.router.redirect_slashes = False
        self.asgi = self._door.guarding(app)

    async def _page(self, page: WebPage, request: Request) -> Response:
        query, browser = {**request.query_params, **request.path_params}, request.state.browser
        if request.headers.get("accept") != "text/event-stream":
            return HTMLResponse(await self._render(page, query, browser))
        stream = PageStream(self._link, UNSEEN if "hidden" in query else page, query, browser)
        events = stream.events(lambda: bool(self._door.visitor(request)), self.is_ending)
        headers = {"X-Accel-Buffering": "no"}  # For nginx.
        if "gzip" in request.headers.get("accept-encoding", ""):
            events, headers["Content-Encoding"] = gzipped(events), "gzip"
        return StreamingResponse(events, headers=headers, media_type="text/event-stream")

    async def _render(self, page: WebPage, query: Query, browser: Browser, key: str = "") -> str:
        def render(daemon: Client) -> str:
            snapshot = daemon.call(dashboard.watch, page.view(query), Cursor(), [])
            values = page.show(PageVisit(daemon, query, browser, snapshot))
            own = {"realm": self._door.realm, "base": self._door.base, "key": key}
            return rendering.page(page.template, values | own)

        return await self._link.use(render)

    async def _sign_in(self, request: Request) -> Response:
        """It answers with the first page, which alone is ever given the browser's key."""
        if request.method == "HEAD" or "prefetch" in request.headers.get("sec-purpose", ""):
            return Response(status_code=204)  # Nobody has opened the link yet.
        if not (made := await self._door.sign_in(request, request.path_params["code"])):
            if self._door.visitor(request):
                return RedirectResponse(self._door.base + FOR_YOU.path, 303)
            return self._signed_out(request, is_spent=True)
        record = self._door.browsers.find(made.cookie)
        assert record
        response = HTMLResponse(await self._render(FOR_YOU, {}, record.browser, made.key))
        self._door.give_cookie(response, made)
        return response

    async def _act(self, request: Request) -> Response:
        if (name := request.path_params["action"]) not in ACTIONS:
            raise HTTPException(404)
        body = b"".join([each async for each in limited(request, MAX_FORM_BYTES, "a form")])
        outcome = await self._submissions.run(name, body, ACTIONS[name])
        return Response(msgspec.json.encode(outcome, enc_hook=str), media_type="application/json")

    async def _prove(self, request: Request) -> Response:
        return JSONResponse(self._door.proofs(request.path_params["challenge"]))

    async def _asset(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in self._static:
            raise HTTPException(404)
        for_good = {"Cache-Control": "max-age=31536000, immutable"}  # Its address holds the build.
        return Response(self._static[name], 200, for_good, _MEDIA_TYPES[Path(name).suffix])

    def _signed_out(self, request: Request, is_spent: bool) -> Response:
        if request.method != "GET":
            return HTMLResponse(wording.said("this browser is signed out. Run `hcom web`."), 401)
        values = {"is_spent": is_spent, "realm": self._door.realm}
        return HTMLResponse(rendering.page("signed_out.html", values), 401)

    async def _failed(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status = error.status_code
            words = "there is no such page." if status == 404 else error.detail
        elif isinstance(error, HcomError):
            status = next(code for kind, code in _STATUSES if isinstance(error, kind))
            words = str(error)
        else:
            status, words = 500, unexpected(log, error)
        if request.method != "GET":
            return HTMLResponse(wording.said(words), status)
        return HTMLResponse(rendering.page("failed.html", {"words": words}), status)
