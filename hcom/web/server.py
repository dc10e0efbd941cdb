"""Serving the page until the process is told to end."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn

from hcom.operations.browsers import Browsers, WebOptions, WebServer
from hcom.web import site
from hcom.web.app import WebApp

# Past this many connections, a request is answered 503.
MAX_CONNECTIONS = 256
# An idle connection is kept this long, since a new one costs a phone two more round trips.
KEEP_ALIVE_S = 60
# How often a phone's server looks whether the machine has other addresses.
NETWORK_CHECK_S = 3.0
# When the server ends, a connection has this long to close by itself.
PARTING_S = 1


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """TLS waits for the browser's goodbye, which never comes from a phone that is gone."""

        def cut_off() -> None:
            for each in list(self.server_state.connections):
                each.transport.abort()

        asyncio.get_running_loop().call_later(PARTING_S, cut_off)
        await super().shutdown(sockets)


def serve(
    home: Path,
    options: WebOptions,
    listening: Callable[[WebServer], object],
    *,
    is_service: bool = False,
) -> None:
    """`listening` is called at the start, and whenever the machine has changed networks."""
    options, browsers = site.checked(options), Browsers(home)
    # In a project's folder, the human would be in that room and nothing on the page would say so.
    os.chdir(os.path.abspath(os.sep))
    moved = True
    with contextlib.suppress(KeyboardInterrupt):
        while moved:
            hosts = site.addresses(options)
            here = site.open_site(home, options, hosts)
            app = WebApp(home, here)
            with browsers.serving(here.url, options, here.fingerprint, is_service) as server:
                listening(server)
                moved = asyncio.run(_run(app, here, options, hosts))


async def _run(app: WebApp, here: site.Site, options: WebOptions, hosts: list[str]) -> bool:
    """Returns whether it ended because the addresses to listen on have changed."""
    config = uvicorn.Config(
        app.asgi,
        ssl_certfile=here.certificate,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=3 * PARTING_S,
        # The log of requests would hold sign-in links, and a proxy's headers are anyone's words.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_level="error",
        lifespan="off",
        ws="none",
    )
    server, moved = _Server(config), asyncio.Event()

    async def follow_network() -> None:
        while set(await asyncio.to_thread(site.addresses, options)) == set(hosts):
            await asyncio.sleep(NETWORK_CHECK_S)
        moved.set()
        server.should_exit = True

    # uvicorn waits for open responses when it is told to end, and a stream never ends by itself.
    app.is_ending = lambda: server.should_exit
    following = asyncio.create_task(follow_network()) if options.phone else None
    await server.serve(list(here.sockets))
    if following:
        following.cancel()
    return moved.is_set()
