"""The page as a service: `python -m hcom.web HCOM_DIR LISTEN PHONE PUBLIC_URL`.

It prints no sign-in link, since its output goes to a system's log.
"""

import contextlib
import sys
import time
from pathlib import Path

from hcom.errors import HcomError, NotRunning
from hcom.ipc.client import Client
from hcom.operations import dashboard
from hcom.operations.browsers import WebOptions
from hcom.web.server import serve

# The service manager starts the daemon too, and can look after only one that it has started.
DAEMON_TRIES, DAEMON_RETRY_S = 100, 0.1


def _admit(home: str) -> None:
    for tries_left in reversed(range(DAEMON_TRIES)):
        with contextlib.suppress(NotRunning), Client(home, start=not tries_left) as client:
            return client.call(dashboard.admit)
        time.sleep(DAEMON_RETRY_S)
    return None


if __name__ == "__main__":
    folder, listen, phone, public_url = sys.argv[1:]
    try:
        _admit(folder)
        options = WebOptions(listen, bool(phone), public_url)
        serve(Path(folder), options, lambda server: None, is_service=True)
    except HcomError as error:
        sys.exit(f"hcom: {error}")
