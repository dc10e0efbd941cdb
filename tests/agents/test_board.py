"""Real agents, started the ordinary way in a connected folder, work the board."""

import re

from tests.agents.codex import submit, trust_hooks, with_codex
from tests.agents.model import Call, Run
from tests.agents.rig import starts_up, with_claude
from tests.board.rig import Repo
from tests.devices import until


def test_claude_shows_the_board_and_stays_itself_after_clear(rig, model):
    desk = with_claude(rig.machine())
    Repo.new(desk.project)
    desk("connect")
    desk("statusline", "on")
    desk("config", "auto_approve", "true")
    item = desk.json("board", "add", "Streak counter")["id"]
    desk.window("claude", "claude", "--permission-mode", "manual")
    starts_up(desk, "claude", f"1 ready · next {item}")
    desk.submit("claude", "/hcom todo")
    desk.sees("claude", f"○ {item} Streak counter")
    assert not model.heard

    errand = Call("Agent", {"description": "look", "prompt": "look around"})
    model.on("begin", Run(f"hcom board claim {item}"), errand)
    desk.submit("claude", "begin")
    assert "Next:" not in model.hears(f"Your session is on:\n  ◐ {item}").everything
    desk.sees("claude", f"hcom  ◐ {item}")

    desk.submit("claude", "/clear")
    until(lambda: "begin" not in desk.screen("claude"), "the screen to clear")
    model.on("again", Call("mcp__hcom__board_note", {"id": item, "text": "still me"}))
    desk.submit("claude", "again")
    (note,) = until(lambda: desk.json("show", item)["notes"], "the note")
    assert note["by"] == desk.json("show", item)["claimed_by"]


def test_claude_and_codex_on_two_devices_claim_note_and_finish_items(rig, model):
    allowed = {"allow": ["Write", "Bash(git *)"]}
    desk = with_claude(rig.machine("desk"), permissions=allowed)
    laptop = with_codex(rig.machine("laptop"))
    repo = Repo.new(desk.project)
    repo.clone(laptop.project)
    rig.pair(desk, laptop)
    for machine in (desk, laptop):
        machine("config", "auto_approve", "true")
        machine("connect")
    streak = desk.json("board", "add", "Streak counter", "--summary", "Days in a row")["id"]
    dots = desk.json("board", "add", "Week as dots")["id"]
    until(lambda: dots in laptop("show"), "the board to arrive")
    laptop.window("codex", "codex", "--no-daemon")
    desk.window("claude", "claude", "--permission-mode", "manual")

    model.on(
        "do the streak",
        Call("mcp__hcom__board_claim", {"id": streak}),
        Run("git switch -c streak"),
        Call("Write", {"file_path": str(desk.project / "app.py"), "content": "streak\n"}),
        Run("git add app.py && git -c user.name=a -c user.email=a commit -m streak"),
        Run(f"hcom board note {streak} 'Mind midnight'"),
    )
    starts_up(desk, "claude", "manual mode")
    desk.submit("claude", "do the streak")
    assert f"Next:\n  ○ {streak} Streak counter" in model.hears("do the streak").everything
    model.hears("Summary: Days in a row")
    until(lambda: laptop.json("show", streak)["notes"], "Claude's note to arrive")
    claude = laptop.json("show", streak)["claimed_by"]

    def claim_the_streak(heard):
        """Codex starts a turn without waiting for its MCP servers."""
        if "mcp__hcom" in heard.everything:
            return Call("mcp__hcom.board_claim", {"id": streak})
        model.on("no tools yet", claim_the_streak)
        return Run("echo no tools yet")

    model.on(
        "do the dots",
        claim_the_streak,
        Call("mcp__hcom.board_claim", {"id": dots}),
        Call("apply_patch", "*** Begin Patch\n*** Add File: app.py\n+dots\n*** End Patch\n"),
        Call("mcp__hcom.board_note", {"id": streak, "text": "I use your counter"}),
        Call("mcp__hcom.board_tick", {"id": dots, "note": "Seven of them"}),
    )
    model.on("I use your counter", Run(f"hcom board tick {streak}"))
    trust_hooks(laptop, "codex")
    laptop.sees("codex", "GPT-6-Sol")
    submit(laptop, "codex", "do the dots")
    assert f"Others are on:\n  ◐ {streak}" in model.hears("do the dots").everything
    model.hears(f"is claimed by {claude}")
    until(lambda: desk.json("show", dots)["state"] == "done", "Codex to finish")
    (note,) = desk.json("show", dots)["notes"]
    assert (note["text"], desk.agents()[note["by"]]["tool"]) == ("Seven of them", "codex")
    for other in (claude, note["by"]):
        model.hears(f'You and {other} have both edited "app.py"')

    until(lambda: laptop.json("show", streak)["state"] == "done", "Claude to finish")
    repo.switch("main")
    repo.squash("streak")
    assert desk.json("show", streak)["state"] == "merged"
    until(lambda: laptop.json("show", streak)["state"] == "merged", "the merge to arrive")


def test_a_launched_claude_in_a_connected_folder_has_each_tool_once(rig, model):
    desk = with_claude(rig.machine())
    Repo.new(desk.project)
    desk("connect")
    desk("claude", "--as", "nova", "--disallowedTools", "WebSearch")
    model.on("begin", Run("sleep 2; echo servers are up"))
    desk("send", "@nova", "begin")
    heard = model.hears("servers are up")
    assert set(re.findall(r"mcp__\w+__board_claim", heard.everything)) == {
        "mcp__plugin_hcom_hcom__board_claim"
    }
    assert "WebSearch" not in [tool["name"] for tool in heard.body["tools"]]
