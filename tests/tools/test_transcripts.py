import json

import pytest

from hcom.model_text import DOORBELL
from tests.sessions.played import Played


@pytest.fixture
def desk(hcom):
    rows = [{"type": "user", "message": {"content": f"step {n}\n\x1b[2J"}} for n in range(1, 6)]
    rows[1:1] = [{"type": "queue-operation", "content": "step 1"}, {"type": "user"}, 7]
    rows.insert(0, {"type": "user", "message": {"content": DOORBELL}})
    path = hcom.home / "transcript.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)) + '\n{"type": "user", "mess')
    Played(hcom).join("nova").fire("Stop", transcript_path=str(path))
    return hcom


def test_ranges_count_only_what_was_said(desk):
    for span, numbers in {"2": [2], "2-3": [2, 3], "4-": [4, 5], "--last=1": [5]}.items():
        assert [each["number"] for each in desk.lines("transcript", "nova", span)] == numbers
    assert desk("transcript", "nova", "1") == "[nova 1] user: step 1\n  | \\u001b[2J\n"
    assert "not a range" in desk.fails("transcript", "nova", "3-2")
    assert "ends at 5" in desk.fails("transcript", "nova", "9")


def test_search_covers_agents_that_have_ended_and_skips_those_with_no_transcript(desk):
    Played(desk).join("luna")
    desk("stop", "nova")
    assert [each["number"] for each in desk.lines("transcript", "search", "STEP 4")] == [4]
    assert "no transcript has" in desk.fails("transcript", "search", "absent")
    assert "luna has no transcript" in desk.fails("transcript", "luna")
