import json
import os
from contextlib import closing

from hcom.board.ledger import new_key
from hcom.daemon.wiring import assemble
from tests.board.rig import Repo
from tests.tui.driver import dashboard, in_loop


@in_loop
async def test_the_board_is_followed_and_changed_from_its_tabs(hcom):
    repo = Repo.new(hcom.home / "pebble")
    repo.switch("-c", "streaks")

    def run(*args):
        return hcom.json(*args, cwd=repo.path)

    run("connect", "--project", "Pebble")
    run("start", "--as", "nova")
    async with dashboard(hcom, "map") as screen:
        screen.enter("a--all [b]streaks")
        await screen.sees("Added", "1 open")
        item = run("show")["lists"][0]["headings"][0]["items"][0]["id"]
        run("board", "claim", item, "--name", "nova")
        for key, words in (("2", "--all [b]"), ("3", "In progress"), ("7", "nova claimed")):
            screen.press(key)
            await screen.sees(words, "nova")
        screen.press("8")
        await screen.sees("streaks  1 item not merged")

        run("board", "ask", "Count weekends?", "--summary", "Most skip them.", "--name", "nova")
        await screen.sees("For you 1 ")
        screen.press("4")
        await screen.sees("? B-", "Most skip them.")
        screen.press("down", "r")
        screen.enter("-1 from me")
        await screen.sees("Answered", without=["For you 1", "Questions"])
        assert "-1 from me" in hcom.texts("nova")[-1]

        run("stop", "nova")
        screen.press("6")
        await screen.sees("quiet: stopped")
        screen.press("down", "u", "y")
        await screen.sees("Nothing has gone quiet.")
        screen.press("5")
        await screen.sees("○ " + item)
        screen.press("down", "d", "y")
        await screen.sees("All finished.")
        screen.enter("/STREAKS")
        await screen.sees(f"✓ {item} --all", without=["All finished."])


@in_loop
async def test_an_item_is_assigned_and_put_after_another(hcom):
    hcom.enter()
    hcom("connect")
    hcom.join("nova")
    last, first = (hcom.json("board", "add", title)["id"] for title in ("Ship", "Build"))
    async with dashboard(hcom, "map") as screen:
        await screen.sees("Ship", "Build")
        screen.press("down", "f")
        screen.enter("nova")
        await screen.sees("Assigned", "for nova")
        screen.press("w")
        await screen.sees("the items to finish first")
        screen.enter(first)
        await screen.sees(f"◌ {last}", f"after {first}")
        screen.press("3")
        await screen.sees("Waiting  1", "1 ready · 1 waiting")


@in_loop
async def test_another_project_is_a_key_away_and_its_questions_are_never_hidden(hcom):
    hcom.join("nova")
    for name in ("Acorn", "Birch"):
        folder = hcom.home / name
        folder.mkdir()
        hcom("connect", "--project", name, cwd=folder)
        hcom("board", "ask", f"Plant {name}?", "--name", "nova", cwd=folder)
    async with dashboard(hcom, "overview") as screen:
        await screen.sees("+1 more", "For you 2")
        other = "Birch" if "Plant Acorn?" in screen.text else "Acorn"
        screen.press("p", other[0].lower(), "tab", "enter", "5")
        await screen.sees("1 open", f"Plant {other}?")
        screen.press("4")
        await screen.sees("Questions  2")


@in_loop
async def test_edits_and_branches_are_shown_and_a_merge_made_by_hand_is_noticed(hcom):
    repo = Repo.new(hcom.home / "pebble")
    repo.switch("-c", "streaks")
    hcom("connect", cwd=repo)

    def hook(event, **fields):
        payload = json.dumps({"session_id": "one", "cwd": str(repo), **fields})
        env = {"CLAUDE_PID": str(os.getpid())}
        hcom("hook", "claude", event, "--standing", input=payload, env=env)

    repo.commit()
    item = hcom.json("board", "add", "Streak counter", cwd=repo)["id"]
    hcom("board", "set", item, "--branch", "streaks", cwd=repo)
    (repo.path / "README.md").write_text("changed")
    hook("SessionStart")
    hook("PostToolUse", tool_name="Edit", tool_input={"file_path": "app/[b]\x1b[2J.tsx"})
    (name,) = hcom.agents()
    async with dashboard(hcom, "changes") as screen:
        await screen.sees(f"{name} edited app/[b]\\u001b[2J.tsx")
        screen.press("8")
        commit = repo.git("rev-parse", "HEAD")[:8]
        await screen.sees(f"{name} · {commit} · uncommitted changes", "1 item not merged")
        repo.git("branch", "-f", "main", "streaks")
        screen.press("7")
        await screen.sees("saw the merge of Streak counter")


@in_loop
async def test_a_board_of_ten_thousand_items_is_cut_short_and_searched_whole(hcom):
    hcom.enter()
    hcom("connect")
    hcom("daemon", "stop")
    with closing(assemble(hcom.dir)) as hub, hub.store.transaction():
        ledger, human = hub.board.ledger, hub.agents.human().actor
        (project,) = ledger.projects()
        for number in range(10_000):
            ledger.record(human, "add", new_key(), project=project.key, title=f"Item {number}.")
    async with dashboard(hcom, "overview") as screen:
        await screen.sees("5 of 10000")
        screen.press("5")
        await screen.sees("10000 open", "Item 0.")
        screen.press("end")
        await screen.sees("and 9800 more")
        screen.enter("/item 4321.")
        await screen.sees("Item 4321.", without=["more"])
