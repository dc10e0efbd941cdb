"""Accepts clients and serves each on a thread of its own."""

import contextlib
import hmac
import logging
import os
import secrets
import selectors
import socket
import threading
import time
from pathlib import Path
from typing import Any

from hcom import cli, ipc, platform
from hcom.devices.surroundings import Surroundings
from hcom.errors import HcomError
from hcom.ipc.caller import WANTED_VARIABLES, Caller, Origin
from hcom.operations import dispatch
from hcom.operations.context import Context
from hcom.operations.hub import Hub
from hcom.platform.files import folder_identity, once_unread
from hcom.platform.waiting import Cancelled, Waiter

# How long requests in progress get to finish when the daemon stops.
DRAIN_S = 3.0
# A client sends the secret as soon as it has connected.
GREETING_S = 10.0
# This often, look for a deleted socket or HCOM_DIR.
ROUNDS_S = 2.0
STOPPED = "the daemon was stopped. The next command starts it."

log = logging.getLogger(__name__)


class Server:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._surroundings = Surroundings(hub.home)
        self._build = ipc.build()
        self._secret = secrets.token_hex(ipc.SECRET_LENGTH // 2).encode()
        self._busy: set[Waiter] = set()
        self._busy_changed = threading.Condition()
        self._selector = selectors.DefaultSelector()
        self._selector.register(hub.shutdown.bell, selectors.EVENT_READ)
        self._address_file = hub.home / ipc.ADDRESS_FILE
        self._listen()

    def _listen(self) -> None:
        self._socket, self._address = platform.listen(self._hub.home)
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._publish(ipc.VARIABLES_FILE, " ".join(WANTED_VARIABLES).encode())
        self._publish(ipc.ADDRESS_FILE, self._secret + os.fsencode(self._address))

    def _publish(self, name: str, content: bytes) -> None:
        draft = self._address_file.with_suffix(".new")
        draft.write_bytes(content)
        once_unread(lambda: draft.replace(self._hub.home / name))

    def _withdraw(self, address_file: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if address_file.read_bytes().startswith(self._secret):  # Or it is a successor's.
                once_unread(address_file.unlink)

    def _is_a_copy(self, home: str) -> bool:
        """One that was made of HCOM_DIR while this daemon ran has its address too."""
        if home in ("", str(self._hub.home)):
            return False
        return folder_identity(home) not in ("", folder_identity(str(self._hub.home)))

    def serve(self) -> None:
        """Until someone requests a shutdown."""
        shutdown = self._hub.shutdown
        due = time.monotonic() + ROUNDS_S
        while True:
            knocked = self._selector.select(due - time.monotonic())
            if shutdown.requested:
                return
            try:
                if knocked:
                    sock, _ = self._socket.accept()
                    threading.Thread(target=self._attend, args=(sock,), daemon=True).start()
                if time.monotonic() >= due:  # Also when requests keep the select busy.
                    due = time.monotonic() + ROUNDS_S
                    self._make_rounds()
            except (OSError, RuntimeError, HcomError) as error:  # Out of descriptors, or of disk.
                log.error("cannot serve: %s", error)
                time.sleep(0.1)

    def _make_rounds(self) -> None:
        """Stop if HCOM_DIR was deleted, and listen again if only the socket was."""
        if not self._hub.store.in_place():
            self._hub.shutdown.request(final=True)
            return
        # A runtime folder is emptied when its user logs out.
        published = self._address_file.exists() and (self._hub.home / ipc.VARIABLES_FILE).exists()
        if not (published and platform.is_listening(self._address)):
            self._selector.unregister(self._socket)
            self._socket.close()
            self._listen()

    def close(self) -> None:
        if self._hub.store.in_place():  # Otherwise the paths may be a successor's.
            self._withdraw(self._address_file)
            platform.stop_listening(self._socket, self._address)
        with self._busy_changed:
            for waiter in self._busy:
                waiter.cancel()
            self._busy_changed.wait_for(lambda: not self._busy, DRAIN_S)

    def _attend(self, sock: socket.socket) -> None:
        channel = ipc.Channel(sock)
        try:
            with sock, contextlib.ExitStack() as holdings:
                waiter = holdings.enter_context(contextlib.closing(Waiter(hangup=sock)))
                holdings.callback(self._hub.mail.release_held_by, waiter)
                sock.settimeout(GREETING_S)
                if not hmac.compare_digest(channel.read(ipc.SECRET_LENGTH), self._secret):
                    return
                sock.settimeout(None)
                while self._answer(channel, channel.receive(), waiter, holdings):
                    pass
        except (ConnectionError, TimeoutError):
            pass
        except Exception:
            log.exception("a connection failed")

    def _answer(
        self, channel: ipc.Channel, frame: Any, waiter: Waiter, holdings: contextlib.ExitStack
    ) -> bool:
        """Serve one request. Returns whether the connection may carry another."""
        kind, origin, *rest = frame
        shutdown = self._hub.shutdown
        if self._is_a_copy(home := origin.get("home", "")):
            self._withdraw(Path(home, ipc.ADDRESS_FILE))  # So the client starts the copy's own.
            channel.send(None)
            return False
        if origin["build"] > self._build:
            log.info("making way for a newer installation")
            shutdown.request(final=False)
        if not self._hub.store.in_place():
            shutdown.request(final=True)
        with self._busy_changed:
            self._busy.add(waiter)
        try:
            if shutdown.requested:
                self._withdraw(self._address_file)  # So the client starts another.
                channel.send(None)
                return False
            caller = Caller(Origin.of(origin), self._hub.config, waiter, holdings)
            self._hub.notice_config()
            self._surroundings.follow(caller)
            self._hub.notifier.note_caller(caller.env)
            if kind == "run":
                cli.run_for(Context(self._hub, caller), channel, *rest)
                return False
            if kind == "mcp":
                from hcom.mcp.session import McpSession  # The SDK is large, and few need it.

                McpSession(Context(self._hub, caller), channel, *rest).serve()
                return False
            if len(rest) == 2:  # A call as 0.1.0 made it, with no positional arguments.
                raise HcomError("hcom was upgraded after this program started. Restart it.")
            channel.send(dispatch.answer(Context(self._hub, caller), *rest))
            return True
        except HcomError as error:
            channel.send(_refusal(kind, str(error)))
            return False
        except Cancelled:
            # Unless it was told to stay down, the client starts the next daemon and carries on.
            if shutdown.final:
                channel.send(_refusal(kind, STOPPED))
                # Windows resets a socket that is open as its process ends, which loses that answer.
                channel.close()
            return False
        finally:
            with self._busy_changed:
                self._busy.discard(waiter)
                self._busy_changed.notify()


def _refusal(kind: str, reason: str) -> object:
    return [("err", f"hcom: {reason}\n"), ("exit", 1)] if kind == "run" else ("error", reason, "")
