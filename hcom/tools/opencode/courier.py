"""Waking OpenCode: each batch is one JSON line, which the plugin turns into a prompt."""

import json

from hcom.tools.courier import batches


def courier() -> int:
    for batch in batches("opencode"):
        print(json.dumps(batch.text), flush=True)
    return 0
