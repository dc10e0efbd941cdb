"""Waking OpenCode: each batch is one JSON line, which the plugin turns into a prompt."""

import json
import os

from hcom.tools.courier import batches


def courier() -> int:
    for batch in batches("opencode"):
        print(json.dumps(batch.text), flush=True)
    return 0


def options() -> int:
    """Tells the plugin how its OpenCode was started, so that a first wake keeps `--agent plan`."""
    import msgspec

    from hcom.tools.opencode.options import wanted_by

    print(msgspec.json.encode(wanted_by(os.getppid())).decode(), flush=True)
    return 0
