import json

import pytest

from hcom.model_text import DOORBELL
from hcom.tools import transcripts
from hcom.tools.session import Session, SessionOrigin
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


def calls(path, **outputs):
    """Claude Code's record of commands that ran at once, and ended in the other order."""
    used = [{"type": "tool_use", "id": c, "name": "Bash", "input": {"command": c}} for c in outputs]
    ended = [{"type": "tool_result", "tool_use_id": c, "content": outputs[c]} for c in outputs]
    rows = [("assistant", each) for each in used] + [("user", each) for each in ended[::-1]]
    lines = (json.dumps({"type": role, "message": {"content": [block]}}) for role, block in rows)
    with open(path, "a") as file:
        file.writelines(f"{line}\n" for line in lines)


def test_output_joins_its_call_and_shows_no_mail_to_another_agent(desk):
    long, framed = "x" * 400, f"{'y' * 5000}[hcom mail #1]{'y' * 5000}private"
    (path := desk.home / "transcript.jsonl").write_text("")
    outputs = {"make": [{"text": "2 failed"}], f"{long}; hcom listen": "private", "./read": framed}
    calls(path, **outputs)
    assert "failed" not in desk("transcript", "nova")
    assert (
        desk("transcript", "nova", "1", "--output")
        == "[nova 1] tool: Bash: make\n  | => 2 failed\n"
    )
    assert len(desk.lines("transcript", "search", "private", "--output")) == 2
    shown = Played(desk).join("luna").run("transcript", "nova", "--output").stdout
    assert "2 failed" in shown and "private" not in shown


def test_the_last_entries_of_a_long_transcript_come_from_its_end(tmp_path, monkeypatch):
    session = Session(1, "claude", SessionOrigin.START, transcript=str(tmp_path / "said"))
    for number in range(200):
        calls(session.transcript, **{f"step {number}": f"done {number}"})
    monkeypatch.setattr(transcripts, "TAIL_BYTES", 100)
    last = [(e.number, e.text, e.output) for e in transcripts.read_last("nova", session, 2)]
    assert last == [(-2, "Bash: step 198", "done 198"), (-1, "Bash: step 199", "done 199")]
    assert [e.number for e in transcripts.read_last("nova", session, 500)] == [*range(1, 201)]
