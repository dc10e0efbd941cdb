"""A connection to a Codex app server: JSON-RPC over a WebSocket on a Unix socket."""

import contextlib
import itertools
import json
import os
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import unix_connect

from hcom import __version__
from hcom.ipc import jsonrpc

# Starting a thread waits for the user's MCP servers.
ANSWER_WAIT_S = 120.0
_NOBODY = "this agent is headless: nobody is here to answer"

Fields = dict[str, Any]
RequestId = int | str


class ServerError(OSError):
    """The server refused a request, or has gone."""


class AppServer:
    """Its methods are thread-safe."""

    def __init__(self, path: str) -> None:
        try:  # `path` is a link, to one that is short enough for a socket.
            self._link = unix_connect(os.path.realpath(path), compression=None, max_size=None)
        except WebSocketException as error:
            raise ServerError(f"Codex's app server did not answer: {error}") from None
        self._numbers = itertools.count(1)
        self._answers: dict[int, queue.SimpleQueue[Fields]] = {}
        self._news: queue.SimpleQueue[Fields | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        about = {"name": "hcom", "version": __version__}
        # Ending a running command is among the experimental methods.
        self.call("initialize", clientInfo=about, capabilities={"experimentalApi": True})
        self._send(jsonrpc.notification("initialized"))

    def call(self, method: str, **params: object) -> Fields:
        number = next(self._numbers)
        box = self._answers[number] = queue.SimpleQueue()
        try:
            self._send(jsonrpc.request(number, method, params))
            answer = box.get(timeout=ANSWER_WAIT_S)
        except queue.Empty:
            raise ServerError(f"Codex's app server did not answer {method}") from None
        finally:
            del self._answers[number]
        if "error" in answer:
            raise ServerError(f"{method}: {answer['error'].get('message')}")
        return dict(answer["result"])

    def respond(self, number: RequestId, result: Mapping[str, object]) -> None:
        self._send(jsonrpc.result(number, result))

    def refuse(self, number: RequestId) -> None:
        self._send(jsonrpc.error(number, jsonrpc.METHOD_NOT_FOUND, _NOBODY))

    def follow(
        self, hear: Callable[[str, Fields], None], take: Callable[[RequestId, str, Fields], None]
    ) -> None:
        """Give `hear` each notification and `take` each request, until the server goes.

        Both may `call`.
        """
        while message := self._news.get():
            method, params = message["method"], message.get("params") or {}
            with contextlib.suppress(ServerError):  # Such as about a thread that has closed since.
                if "id" in message:
                    take(message["id"], method, params)
                else:
                    hear(method, params)

    def _send(self, line: str) -> None:
        try:
            self._link.send(line)
        except WebSocketException:
            raise ServerError("Codex's app server has gone") from None

    def _read(self) -> None:
        with contextlib.suppress(WebSocketException, ServerError):
            for message in map(json.loads, self._link):
                if "method" not in message:
                    if box := self._answers.get(message.get("id")):
                        box.put(message)
                else:
                    self._news.put(message)
        self._news.put(None)
        for box in list(self._answers.values()):
            box.put({"error": {"message": "Codex's app server has gone"}})
