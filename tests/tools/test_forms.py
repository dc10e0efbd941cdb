"""A form is asked and answered in the same way, whichever tool brings it."""

import json

import pytest

from hcom import tools
from hcom.errors import BadInput
from hcom.steering import judging
from hcom.steering.records import Choice, Decision, ShownRequest
from hcom.tools.codex import asking
from hcom.tools.events import Reply

WHERE = {"env": {"type": "string", "oneOf": [{"const": "s", "title": "Staging"}]}}


def asked(tool, fields):
    form = {"message": "Where?", "requestedSchema": {"properties": fields, "required": [*fields]}}
    name, payload = "Blocked", {"request": form}
    if tool == "codex":
        params = form | {"mode": "form", "serverName": "f"}
        name, payload = "Asked", {"method": asking.MCP, "params": params}
    return tools.get(tool).events.parse(name, json.dumps({"session_id": "s", **payload}).encode())


@pytest.mark.parametrize("tool", ["copilot", "codex"])
def test_a_choice_takes_only_an_option_and_a_number_is_left_to_the_terminal(tool):
    event = asked(tool, WHERE)
    shown = ShownRequest("req-0123456789", event.ask)

    def result(choice, *words):
        verdict = judging.verdict(event.ask, shown, Decision(shown.id, shown.digest, choice, words))
        return tools.get(tool).events.answer(event, Reply(verdict=verdict))["result"]

    with pytest.raises(BadInput, match="not a choice"):
        result(Choice.ANSWER, "production")
    assert result(Choice.ANSWER, "staging") == {"action": "accept", "content": {"env": "s"}}
    assert result(Choice.DENY) == {"action": "decline"}
    number = asked(tool, {"count": {"type": "integer"}}).ask
    assert number is None if tool == "copilot" else number.incomplete
