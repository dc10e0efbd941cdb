"""Waking OpenCode: each batch is one JSON line, which the plugin turns into a prompt."""

import contextlib
import json

from hcom import platform
from hcom.tools.courier import batches


def courier() -> int:
    for batch in batches("opencode"):
        print(json.dumps(batch.text), flush=True)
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
