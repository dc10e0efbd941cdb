"""Calls about the daemon itself."""

import os
import time

from hcom import __version__
from hcom.daemon.wiring import Service
from hcom.ipc.caller import Caller


def status(service: Service, caller: Caller) -> dict[str, object]:
    return {
        "pid": os.getpid(),
        "version": __version__,
        "uptime_seconds": int(time.time() - service.started),
    }


def stop(service: Service, caller: Caller) -> int:
    service.shutdown.request(final=True)
    return os.getpid()


def reload(service: Service, caller: Caller) -> bool:
    """Act on config.toml now. The answer shows that a daemon has."""
    service.uplink.apply()
    return True


def restart_afresh(service: Service, caller: Caller) -> int | None:
    """Archive the view and make way for a new daemon. Returns the archive's number."""
    made = service.archives.clear()
    service.shutdown.request(final=False)
    return made.number if made else None
