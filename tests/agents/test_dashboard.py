"""The dashboard, steering the real Claude Code."""

from tests.agents.model import Run, Say
from tests.agents.rig import with_claude
from tests.devices import until


def test_an_agent_is_opened_read_and_killed_and_cannot_use_it_as_the_human(rig, model):
    desk = with_claude(rig.machine())
    desk.provide("script")
    desk.window("watch", "hcom", "watch", "agents")
    desk.sees("watch", "No agents yet.")
    model.on("try it", Run("script -qc 'hcom watch' /dev/null"), Say("it would not open"))
    desk.press("watch", "o")
    desk.submit("watch", "claude --as nova --allowedTools=Bash")
    desk.sees("watch", "nova: ready")

    desk.press("watch", "Down", "m")
    desk.submit("watch", "try it")
    model.hears("this is nova's shell")
    until(lambda: "it would not open" in desk("transcript", "nova"), "the turn to end")
    desk.press("watch", "Escape")
    desk.sees("watch", "q quit")
    desk.press("watch", "2", "t")
    desk.sees("watch", "it would not open")

    desk.press("watch", "q", "x", "y")
    desk.sees("watch", "Killed nova.")
    assert "nova" not in desk.windows()


def test_an_agent_on_another_device_is_read_and_killed_only_with_its_consent(rig, model):
    desk, laptop = with_claude(rig.machine("desk")), rig.machine("laptop")
    rig.pair(desk, laptop)
    desk("claude", "--as", "nova")
    model.on("report", Say("all is green"))
    desk("send", "@nova", "report")
    until(lambda: "all is green" in desk("transcript", "nova", code=None), "the turn to end")
    laptop.window("watch", "hcom", "watch", "agents")
    laptop.sees("watch", "nova")
    laptop.press("watch", "Down", "t")
    laptop.sees("watch", "relay_control read")
    laptop.press("watch", "x")
    laptop.sees("watch", "Kill nova:desk?")
    laptop.press("watch", "y")
    laptop.sees("watch", "relay_control true")
    assert "nova" in desk.windows()

    desk("config", "relay_control", "true")
    laptop.press("watch", "t")
    laptop.sees("watch", "all is green")
    laptop.press("watch", "q", "x", "y")
    laptop.sees("watch", "Killed nova")
    assert "nova" not in desk.windows()
