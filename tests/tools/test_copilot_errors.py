"""A headless Copilot CLI's API error is told from an answer that looks like one."""

import json

import pytest

from hcom.tools.copilot.headless import error_ending

FAILED = {"type": "session.error", "data": {"message": "400 no"}}
SAID = {"type": "assistant.message", "data": {"content": "Error: 400 no"}}
EARLIER = {"type": "assistant.message", "data": {"content": "Hello"}}


@pytest.mark.parametrize(
    ("rows", "found"), [([SAID, FAILED], "400 no"), ([FAILED, SAID], ""), ([EARLIER], None)]
)
def test_the_transcript_says_whose_words_they_are(tmp_path, rows, found):
    (path := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert error_ending("Error: 400 no", str(path)) == found
