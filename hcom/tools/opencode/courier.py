"""Waking OpenCode: each JSON line is a prompt for the plugin to give, or null to interrupt."""

import contextlib
import json
import threading

from hcom import platform
from hcom.tools.courier import batches, interruptions


def courier() -> int:
    printing = threading.Lock()

    def say(order: str | None) -> None:
        with printing:
            print(json.dumps(order), flush=True)

    def interrupt() -> None:
        for _ in interruptions("opencode"):
            say(None)

    threading.Thread(target=interrupt, daemon=True).start()
    for batch in batches("opencode"):
        say(batch.text)
    return 0


def options() -> int:
    """Tells the plugin how its OpenCode was started, so that a first wake keeps `--agent plan`."""
    import msgspec
    import psutil

    from hcom.tools.opencode.options import SYNTAX, wanted

    words = []
    with contextlib.suppress(psutil.Error):
        words = psutil.Process(platform.parent_pid()).cmdline()[1:]
    print(msgspec.json.encode(wanted(SYNTAX.parse(words))).decode(), flush=True)
    return 0
