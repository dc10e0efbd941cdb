"""The real Claude Code. Starting it is slow, so each test follows one agent through a lot."""

from tests.agents.model import Run
from tests.agents.rig import with_claude


def test_mail_wakes_an_idle_agent_and_reaches_a_busy_one(rig, model):
    desk = with_claude(rig.machine())
    assert desk("claude", "--as", "nova", env={"HCOM_AUTO_APPROVE": "1"}) == "nova: ready\n"
    desk.type("nova", "half a thought")
    model.on("ping", Run("hcom send @bigboss -- 'pong'"))
    desk("send", "@nova ping", "--wait")
    assert [(each["from"], each["text"]) for each in desk.mail()] == [("nova", "pong")]
    desk.reaches("nova", "waiting")
    assert "half a thought" in desk.screen("nova")
    desk("kill", "nova")
    assert "nova" not in desk.windows()
