"""Waking Claude Code: through its inbox socket or, where it has none, with an asyncRewake hook."""

import json
import os
import sys

from hcom.ipc.hook import note
from hcom.platform import pipes
from hcom.tools.claude import ATTENDED
from hcom.tools.courier import Batch, batches

SOCKET, AUTH = "CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN"
# The most that has been seen to arrive whole, less a margin.
SOCKET_LIMIT, REWAKE_LIMIT = 150_000, 50_000
# The inbox silently drops what comes after a burst of 30, beyond one in two seconds.
BURST, INTERVAL_S = 24, 2.1
POST_WAIT_S = 5.0
WAKE = 2


def courier() -> int:
    """For as long as the agent lives."""
    if os.environ.get(SOCKET):
        for batch in batches("claude", limit=SOCKET_LIMIT, burst=BURST, interval=INTERVAL_S):
            try:
                _post(batch)
            except OSError as error:
                note(f"waking claude: cannot write to the inbox: {error}")
    return 0


def resident() -> int:
    from hcom.tools.claude.resident import Resident

    Resident().run()
    return 0


def _post(batch: Batch) -> None:
    sender = batch.senders[0] if len(batch.senders) == 1 else "hcom"
    words = f'<cross-session-message from-name="{sender}">\n{batch.text}\n</cross-session-message>'
    lines = [
        {"type": "auth", "token": os.environ.get(AUTH, "")},
        {"type": "user", "message": {"role": "user", "content": words}},
    ]
    data = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    pipes.post(os.environ[SOCKET], data, POST_WAIT_S)


def rewake() -> int:
    """One batch, on standard error. In a headless session this would hold up the exit."""
    if os.environ.get(SOCKET) or os.environ.get(ATTENDED) == "0":
        return 0
    for batch in batches("claude", limit=REWAKE_LIMIT):
        sys.stderr.buffer.write(f"from hcom:\n{batch.text}\n".encode())
        sys.stderr.buffer.flush()
        return WAKE
    return 0
