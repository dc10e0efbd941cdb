"""The daemon's life from lock to exit."""

import contextlib
import gc
import logging
import logging.handlers
import os
import signal
import sys
import time
from pathlib import Path

from hcom import __version__, ipc, platform
from hcom.daemon import background
from hcom.daemon.server import Server
from hcom.daemon.wiring import assemble
from hcom.devices import advice
from hcom.errors import HcomError
from hcom.ipc import LOG_FILE, READY, daemon_lock
from hcom.platform.home import make_home
from relay import RelayError

# How long a daemon that is being replaced may take to park its mail and go.
PREDECESSOR_WAIT_S = 15.0
LOG_BYTES = 1024 * 1024
# Python's 5 ms would let a thread that is catching up stall every command for that long.
SWITCH_INTERVAL_S = 0.001

log = logging.getLogger("hcom.daemon")


def _take_lock(stack: contextlib.ExitStack, home: Path, foreground: bool) -> None:
    deadline = time.monotonic() + PREDECESSOR_WAIT_S
    while time.monotonic() < deadline:
        try:
            return stack.enter_context(daemon_lock.held(home))
        except BlockingIOError:
            # One whose address was deleted soon publishes it again, and our starter can use that.
            if not foreground and (channel := ipc.connect(str(home))):
                channel.close()
                break
            time.sleep(daemon_lock.RETRY_S)
    raise HcomError(f"another daemon holds {home}. End that process, then try again.")


def _start_logging(home: Path) -> None:
    handler = logging.handlers.RotatingFileHandler(
        home / LOG_FILE, maxBytes=LOG_BYTES, backupCount=2, encoding="utf-8"
    )
    logging.basicConfig(
        level=logging.INFO,
        handlers=[handler],
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
    )
    logging.raiseExceptions = False  # A full disk must not add failures of its own.


def _report_ready() -> None:
    """Tell the starter, and let go of its pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"{READY}\n".encode())
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    os.close(null)


def main(home: Path, foreground: bool) -> int:
    os.umask(0o077)
    platform.raise_descriptor_limit()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    with contextlib.ExitStack() as stack:
        try:
            make_home(home)
            _take_lock(stack, home, foreground)
            _start_logging(home)
            hub = stack.enter_context(contextlib.closing(assemble(home)))
            server = stack.enter_context(contextlib.closing(Server(hub)))
        except (HcomError, RelayError, OSError) as error:
            print(" ".join(advice.explain(error).split()), flush=True)
            return 1
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: hub.shutdown.request(final=False))
        gc.freeze()  # What start-up made lives for good, so collections need not walk it.
        gc.enable()
        log.info("hcom %s started as process %d", __version__, os.getpid())
        background.start(hub, stack)
        _report_ready()
        server.serve()
        log.info("stopping")
    return 0
