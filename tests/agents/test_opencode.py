"""The real OpenCode. These need launches that the conformance suite does not make."""

from tests.agents.model import Run, Say
from tests.agents.particulars import PLAN_MODE
from tests.agents.rig import START_S, until, with_opencode
from tests.agents.trial import request

RULES = {"bash": {"*": "ask", "hcom events*": "deny"}}


def test_a_first_wake_keeps_the_launchs_mode_and_its_users_rules(rig, model):
    desk = with_opencode(rig.machine(), permission=RULES)
    desk("config", "auto_approve", "true")
    desk("config", "opencode_args", "--", "--agent plan --model mock/m1")
    desk("config", "opencode_system_prompt", "You keep the docs true")
    assert desk("opencode", "--as", "nova", "-m", "mock/m2") == "nova: ready\n"
    desk.sees("nova", "Ask anything")
    desk.type("nova", "half a thought")

    model.on("ping", Run("hcom send @bigboss -- 'pong'"), Run("hcom events"))
    desk("send", "@nova ping", "--wait")
    assert desk.letters() == [("nova", "pong")]
    woken = model.hears("ping")
    assert PLAN_MODE in woken.new and "You are nova" in woken.everything
    assert woken.body["model"] == "m2"
    assert "You keep the docs true" in woken.body["messages"][0]["content"]
    model.hears("a rule which prevents you")
    desk.reaches("nova", "waiting")
    desk.sees("nova", "half a thought")

    # Now the session, and not the launch, says what the mode is.
    model.on("again", Run("hcom list; touch made"))
    desk("send", "@nova again", "--wait")
    assert PLAN_MODE in model.hears("again").new and model.hears("again").body["model"] == "m2"
    desk.reaches("nova", "blocked")
    assert not (desk.project / "made").exists()
    desk("approve", request(desk, "touch made")["id"])
    desk.reaches("nova", "waiting")

    # An answer that fills the context is followed by a summary, and by a prompt to go on.
    model.on("fill up", Say("the answer", tokens=199_000), Say("nothing more"))
    reply = desk("send", "@nova fill up", "--intent", "request", "--wait-reply", START_S)
    assert "the answer" in reply and "nothing more" in reply
    desk.reaches("nova", "waiting")

    # With no way to learn the mode on its screen, it is not woken, and hcom says so.
    desk.env["OPENCODE_TUI_CONFIG"] = str(desk.home / "mine.json")
    assert desk("fork", "nova", "--as", "luna", "branch off") == "luna: ready\n"
    assert "nothing more" in model.hears("branch off").everything
    assert "You are luna" in model.hears("branch off").everything
    assert desk.session("luna")["session_id"] != desk.session("nova")["session_id"]
    until(lambda: "hcom hooks add opencode" in desk("list", "luna"), "list to give the fix")
    assert "cannot be woken" in desk("send", "@luna in which mode?")
    assert "OPENCODE_TUI_CONFIG" in desk("doctor", code=None)
