"""What a workflow gives each real tool, and what it takes for the answer."""

import json
import re

import pytest

from tests.agents.drivers import ERRAND, Claude, Codex, Qwen
from tests.agents.model import Call, Say
from tests.agents.rig import until

TASK = "delegate: @cache def f() -> List<int>"
ASK = """
import json, sys, hcom
with hcom.Team("asking", minutes=4) as team:
    print(json.dumps(team.member("nova", sys.argv[1]).ask(sys.argv[2]).text))
"""
IN_THE_BACKGROUND = {"qwen": Call("agent", ERRAND | {"subagent_type": "general-purpose"})}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("tool", [Claude(), Codex(), Qwen()], ids=lambda each: each.name)
def test_a_task_arrives_whole_and_its_answer_follows_the_subagents_result(rig, model, tool):
    desk = rig.machine()
    tool.install(desk)
    tool.prepare(desk, True)
    desk("config", "subagent_timeout", "0")

    def is_awaited():
        return any("for a subagent" in each["status_detail"] for each in desk.agents().values())

    def step(heard):
        if "from a script" not in heard.everything:
            until(is_awaited, "the parent to end its turn")
            return Say("It is a race.")
        if TASK in heard.new:
            return IN_THE_BACKGROUND.get(tool.name, tool.delegation)
        if attached := re.search(r" at (\S+request\.md)", heard.new):
            return Call("read_file", {"file_path": attached[1]})
        if "It is a race." in heard.everything:
            return Say("Found: a race.")
        if "Your subagents have ended" in heard.new:
            return Call("collaboration.wait_agent", {})
        return Say("I have begun.")

    model.on("", step, times=10)
    (script := desk.dir / "workflows" / "asking.py").parent.mkdir(exist_ok=True)
    script.write_text(ASK)
    answer, progress = desk.spawn("run", "asking", tool.name, TASK).communicate()
    assert json.loads(answer or "null") == "Found: a race.", progress
    assert "once more" not in progress
