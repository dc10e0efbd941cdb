"""A call to another device, and the last entries of a long transcript."""

import json
import sys

from bench.lab import main, peak_mb, timed
from hcom.operations import stopped
from tests.sessions.played import Played


def call(lab):
    here, there = lab.group(2)
    client = lab.client(here)
    times = timed(lambda: client.call(stopped.cards, ":d1"), 200)
    return times | {"daemon_mb": peak_mb(there.daemon_pid())}


def transcript(lab):
    device = lab.device("d0")
    row = json.dumps({"type": "user", "message": {"content": "word " * 400}}) + "\n"
    (path := device.home / "said.jsonl").write_text(row * (200_000_000 // len(row)))
    Played(device).join("nova").fire("Stop", transcript_path=str(path))
    return {
        "last_20_of_200_mb": timed(lambda: device("transcript", "nova"), 5, 1),
        "a_range": timed(lambda: device("transcript", "nova", "1-20"), 3, 1),
    }


if __name__ == "__main__":
    main({"call": call, "transcript": transcript}, sys.argv[1:])
