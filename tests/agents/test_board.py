"""Real agents, started the ordinary way in a connected folder, work the board."""

from tests.agents.model import Call, Run
from tests.agents.rig import with_claude
from tests.board.rig import Repo
from tests.devices import until


def test_claude_shows_the_board_and_stays_itself_after_clear(rig, model):
    desk = with_claude(rig.machine(), permissions={"allow": ["mcp__hcom"]})
    Repo.new(desk.project)
    desk("connect")
    desk("statusline", "on")
    desk("config", "auto_approve", "true")
    item = desk.json("board", "add", "Streak counter")["id"]
    desk.window("claude", "claude", "--permission-mode", "manual")
    desk.sees("claude", f"1 ready · next {item}")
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
