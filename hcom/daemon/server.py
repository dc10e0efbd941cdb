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
from typing import Any

from hcom import calls, cli, ipc, system
from hcom.service.caller import Caller, Origin
from hcom.service.hub import Service
from hcom.waiting import Cancelled, Waiter

# How long requests in progress get to finish when the daemon stops.
DRAIN_S = 3.0
# A client sends the secret as soon as it has connected.
GREETING_S = 10.0
STOPPED = "the daemon was stopped. Run the command again to start it."

log = logging.getLogger(__name__)


class Server:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._build = ipc.build()
        self._secret = secrets.token_hex(ipc.SECRET_LENGTH // 2).encode()
        self._busy: set[Waiter] = set()
        self._busy_changed = threading.Condition()
        self._socket, self._address = system.listen(service.home)
        self._address_file = service.home / ipc.ADDRESS_FILE
        draft = self._address_file.with_suffix(".new")
        draft.write_bytes(self._secret + os.fsencode(self._address))
        draft.replace(self._address_file)

    def serve(self) -> None:
        """Until someone requests a shutdown."""
        shutdown = self._service.shutdown
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(shutdown.bell, selectors.EVENT_READ)
            while selector.select() and not shutdown.requested:
                try:
                    sock, _ = self._socket.accept()
                    threading.Thread(target=self._attend, args=(sock,), daemon=True).start()
                except (OSError, RuntimeError) as error:  # Out of descriptors or threads.
                    log.error("cannot take a client: %s", error)
                    time.sleep(0.1)

    def close(self) -> None:
        self._address_file.unlink(missing_ok=True)
        system.stop_listening(self._socket, self._address)
        with self._busy_changed:
            for waiter in self._busy:
                waiter.cancel()
            self._busy_changed.wait_for(lambda: not self._busy, DRAIN_S)

    def _attend(self, sock: socket.socket) -> None:
        channel = ipc.Channel(sock)
        try:
            with sock, contextlib.ExitStack() as holdings:
                waiter = holdings.enter_context(contextlib.closing(Waiter(hangup=sock)))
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
        shutdown = self._service.shutdown
        if origin["build"] > self._build:
            log.info("making way for a newer installation")
            shutdown.request(final=False)
        with self._busy_changed:
            self._busy.add(waiter)
        try:
            if shutdown.requested:
                self._address_file.unlink(missing_ok=True)  # So the client starts another.
                channel.send(None)
                return False
            caller = Caller(Origin.of(origin), self._service.config, waiter, holdings)
            self._service.refresh()
            if kind == "run":
                cli.run_for(self._service, caller, channel, *rest)
                return False
            channel.send(calls.answer(self._service, caller, *rest))
            return True
        except Cancelled:
            # Unless it was told to stay down, the client starts the next daemon and carries on.
            if shutdown.final:
                told = [("err", f"hcom: {STOPPED}\n"), ("exit", 1)]
                channel.send(told if kind == "run" else ("error", STOPPED))
            return False
        finally:
            with self._busy_changed:
                self._busy.discard(waiter)
                self._busy_changed.notify()
