import json
import signal
from pathlib import Path

import hcom as api
from hcom.moves.records import MoveOrder
from hcom.operations import moving, sessions
from hcom.sessions.tools_worktrees import returns_to
from tests import groups
from tests.board.rig import LFS_POINTER, Repo
from tests.devices import until
from tests.groups import sees
from tests.moves.rig import form
from tests.moves.trees import everything, work
from tests.tui.driver import dashboard, in_loop


def test_an_agent_takes_its_work_mail_and_claims_and_comes_back(new_desk):
    laptop, server, phone = map(new_desk, ("laptop", "server", "phone"))
    form({"laptop": laptop, "server": server, "phone": phone})
    secrets = "--settings", '{"env": {"KEY": "MADEUP"}}'
    laptop("claude", "-p", "--as=nova", "--tag=dev", "--model=opus", *secrets, env={"K": "MADEUP"})
    laptop("config", "-i", "nova", "hints", "be brief")
    item = laptop.json("board", "add", "Fix the parser")["id"]
    laptop.as_agent("nova", "board", "claim", item)
    laptop.repo.switch("-c", "fix"), laptop.repo.commit()
    (laptop.repo.path / "new").write_text("half done")
    before = everything(laptop.repo)
    sees(phone, "dev-nova:laptop")
    phone("send", "@nova read already")
    until(lambda: laptop.mail_of("nova"))
    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit")

    move = laptop.spawn("move", "nova", "server", env={"K": "MADEUP"})
    laptop.reaches("waiting")
    assert "already on its way" in laptop.fails("move", "nova", "phone")
    (phone.home / "log.txt").write_text("attached")
    sent = phone.json("send", "@nova unread", "--attach", phone.home / "log.txt")["short_id"]
    until(lambda: phone.states(sent) == {"dev-nova:laptop": "arrived"})
    assert not server.launches()
    laptop.as_agent("nova", "hook", "claude", "Stop")
    there = Repo(server.repo.path / ".hcom-worktrees" / "nova")
    assert move.communicate()[0].splitlines() == [
        f"dev-nova is now on server, in {there}, on fix.",
        "These launch options stayed behind: --settings.",
    ]
    assert work(there) == before[0] and everything(laptop.repo) == before
    assert not laptop.running() and list(laptop.agents()) == ["dev-nova:server"]
    (launch,) = server.launches()
    assert "--model=opus" in launch["args"] and "MADEUP" not in str(launch)
    assert f"begun in {laptop.repo}" in server("transcript", "nova")
    assert server("config", "-i", "nova", "hints") == "be brief\n"
    until(lambda: phone.states(sent) == {"dev-nova:server": "arrived"})
    unread, notice = server.mail_of("nova")
    assert Path(unread["attachments"][0]["path"]).read_text() == "attached"
    assert f"You still hold {item}. You are now on server, in {there}." in notice["text"]
    assert server.agents()["dev-nova"]["unread_count"] == 0
    until(lambda: phone.states(sent) == {"dev-nova:server": "delivered"})
    until(lambda: laptop.json("show", item)["claimed_by"] == "dev-nova:server")
    assert "still running" in laptop.fails("resume", "nova")
    assert not laptop.json("list", "--stopped")

    # A third device needs leave at both ends. The laptop needs none to fetch its own agent back.
    assert "laptop does not let phone" in phone.fails("move", "nova", "laptop")
    there.commit()
    back = laptop.json("move", "nova", "laptop")
    assert (back["branch"], work(Repo(Path(back["folder"])))) == ("fix-nova", work(there))
    assert back["notes"][0] == "Its branch has a new name, as fix is taken on laptop."
    advice = back["notes"][-1].split("`")[1].split()
    assert there.git("status", "--porcelain")
    server.repo.git(*advice[1:], there.path)
    assert not there.path.exists()
    assert laptop.json("show", item)["claimed_by"] == "dev-nova"
    (notice,) = laptop.mail_of("nova")
    assert "on the branch fix-nova (fix is taken here)" in notice["text"]
    laptop("config", "relay_control", "true")
    sees(phone, "dev-nova:laptop")
    assert phone.json("move", "nova:laptop", "server")["state"] == "done"
    sees(phone, "dev-nova:server")
    assert "Did you mean @dev-nova:server?" in phone.fails("send", "@nova:laptop hello")
    assert laptop.json("kill", "nova") == {"killed": ["dev-nova:server"]}

    # Once it has stopped, its bare name means only the place where it was last.
    until(lambda: not phone.agents())
    held = phone.json("send", "--hold", "@nova for later")["short_id"]
    assert list(phone.states(held)) == ["dev-nova:server"]
    assert phone("transcript", "nova") == phone("transcript", "nova:server")


def test_a_fork_and_a_resume_keep_the_mode_that_was_last_reported(new_desk):
    desk = new_desk("desk")
    desk("claude", "--headless", "--as=nova", "--dangerously-skip-permissions")
    desk.as_agent("nova", "hook", "claude", "UserPromptSubmit", fields={"permission_mode": "plan"})
    desk("fork", "nova"), desk("kill", "nova"), desk("resume", "nova")
    modes = [
        [word for word in each["args"] if "permission" in word][-1] for each in desk.launches()
    ]
    assert modes == ["--dangerously-skip-permissions", *["--permission-mode=plan"] * 2]
    assert "--dangerously-skip-permissions" not in desk.launches()[-1]["args"]


def test_mail_that_the_group_was_not_given_follows_an_agent_that_moves(new_desk, broker):
    laptop, server = map(new_desk, ("laptop", "server"))
    form({"laptop": laptop, "server": server}, broker)
    laptop("off")
    laptop("claude", "-p", "--as=nova")
    laptop("send", "@nova read already")
    until(lambda: laptop.mail_of("nova"))
    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit")
    move = laptop.spawn("move", "nova", "server")
    laptop.reaches("waiting")
    (log := laptop.home / "log.txt").write_text("attached")
    sent = laptop.json("send", "@nova unread", "--attach", log)["short_id"]
    laptop.as_agent("nova", "hook", "claude", "Stop")
    assert move.wait() == 0
    until(lambda: laptop.states(sent) == {"nova:server": "arrived"})
    (unread,) = [each for each in server.mail_of("nova") if each["short_id"] == sent]
    assert Path(unread["attachments"][0]["path"]).read_text() == "attached"
    assert "read already" not in server("events", "--type", "message")


def test_a_move_that_cannot_be_made_says_why_and_changes_nothing(desks):
    laptop, server = desks
    before = everything(laptop.repo), everything(server.repo)
    other = Repo.new(server.home / "other")

    def refusal(*args):
        return laptop.fails("move", "nova", "server", *args)

    assert "on laptop already" in laptop.fails("move", "nova", "laptop")
    assert "no one device" in laptop.fails("move", "nova", "")
    assert "no folder" in refusal("--dir", "missing")
    assert "another repository" in refusal("--dir", other)
    assert "in no git repository" in refusal("--dir", "bin")
    (server.home / "logged-out").touch()
    assert "on server, Claude Code is not logged in" in refusal() and not server.launches()
    (server.home / "logged-out").rename(server.home / "fail")
    assert "dev-nova stays on laptop: on server, Claude Code ended at once: no login" in refusal()
    assert not list(server.home.glob(".claude/projects/*/*"))
    assert (everything(laptop.repo), everything(server.repo)) == before
    server.join("nova")
    assert "has an agent called nova" in refusal()
    server("stop", "nova")
    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit")
    assert "turn did not end" in refusal("--turn-wait", "0")
    server("disconnect")
    assert "no connected clone" in refusal()
    (server.home / "bin/claude").unlink()
    assert "Claude Code is not on PATH on server" in refusal()
    server("config", "relay_control", "steer")
    assert "relay_control true" in refusal()
    assert (laptop.own_agents(), server.own_agents()) == (["dev-nova"], [])
    assert not server.json("list", "--stopped") and not server.running() and laptop.running()


def test_a_signal_calls_it_off_late_changes_are_told_of_and_an_agent_can_move_itself(desks):
    laptop, server = desks
    (server.home / "hold").touch()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        move = laptop.spawn("move", "nova", "server")
        signal.signal(signal.SIGINT, inherited)
        until(server.running)
        move.send_signal(number)
        assert "stays on laptop: the move was called off" in move.communicate()[1]
        until(lambda: server.is_tidy() and not server.running())

    move = laptop.spawn("move", "nova", "server")
    laptop.reaches("starting")
    (laptop.repo.path / "late").write_text("after it was packed")
    (server.home / "hold").unlink()
    assert "changed during the move" in move.communicate()[0]
    (note,) = laptop.json("move", "nova", "laptop")["notes"]
    assert str(server.repo.path / ".hcom-worktrees" / "nova") in note

    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit")
    assert "when this turn ends" in laptop.as_agent("nova", "move", "self", "server")
    laptop.as_agent("nova", "hook", "claude", "Stop")
    until(lambda: server.own_agents() == ["dev-nova"])


def test_a_fork_leaves_the_agent_and_its_mail_and_no_repository_needs_a_folder(desks, monkeypatch):
    laptop, server = desks
    laptop("send", "@nova yours")
    (copy,) = laptop.json("fork", "nova", "--device", "server", "--as", "kiwi", "--effort", "low")
    assert (copy["name"], copy["state"]) == ("dev-kiwi:server", "ready")
    assert work(Repo(Path(copy["worktree"]))) == work(laptop.repo)
    assert server.launches()[0]["args"][-4:] == ["--model", "opus", "--effort", "low"]
    assert not server.mail_of("kiwi") and len(laptop.mail_of("nova")) == 1

    laptop("claude", "--headless", "--as", "rex", "--dir", laptop.home / "bin")
    laptop("kill", "rex"), laptop("send", "@rex for later", "--hold")
    assert "Name its folder on server with --dir" in laptop.fails("move", "rex", "server")
    monkeypatch.setenv("HCOM_DIR", str(laptop.dir))
    moved = api.move("rex", "server", dir="~/bin")
    assert (moved.folder, moved.branch) == (str(server.home / "bin"), "")
    assert server.mail_of("rex")[0]["text"] == "@rex for later"
    assert api.copy_to("nova", "server", name="fig").name == "dev-fig"


@in_loop
async def test_the_dashboard_moves_an_agent(desks):
    laptop, server = desks
    async with dashboard(laptop, "agents") as screen:
        await screen.sees("dev-nova")
        screen.press("down", "M")
        screen.enter("server")
        await screen.sees("dev-nova is now on server")
    assert server.own_agents() == ["dev-nova"]


def test_a_context_bundle_has_the_item_the_transcript_and_a_diff_that_applies(desks):
    laptop, server = desks
    laptop.repo.commit("unpushed"), (laptop.repo.path / "new.bin").write_bytes(b"\0\1")
    laptop.as_agent("nova", "board", "claim", laptop.json("board", "add", "Fix the parser")["id"])
    server.join("rex"), sees(laptop, "rex:server")
    laptop.as_agent("nova", "send", "@rex", "--attach-context", "over to you")
    ((bundle,),) = (letter["attachments"] for letter in server.mail("rex"))
    words = Path(bundle["path"]).read_text()
    assert "Fix the parser" in words and "begun in" in words
    server.repo.git("apply", bundle["path"])
    assert work(server.repo)[2] == work(laptop.repo)[2]
    laptop.as_agent("nova", "send", "@rex", "--context-range", "7", code=1)


def test_an_agent_in_its_tools_own_worktree_is_bundled_forked_and_moved_from_there(desks):
    laptop, server = desks
    tree = Repo(laptop.home / "feat")
    laptop.repo.git("worktree", "add", "-q", str(tree.path))
    (tree.path / "work").write_text("the agent's\n")
    row = {"type": "worktree-state", "worktreeSession": {"worktreePath": str(tree.path)}}
    with open(laptop.call(sessions.named, "nova").session.transcript, "a") as file:
        file.write(json.dumps(row) + "\n")
    laptop.as_agent("nova", "send", "@bigboss", "--attach-context")
    (bundle,) = (file for letter in laptop.mail() for file in letter["attachments"])
    words = Path(bundle["path"]).read_text()
    assert "+the agent's" in words and "half done" not in words
    laptop("kill", "nova")
    for elsewhere in (["--own-worktree"], ["--dir", laptop.home]):
        assert str(tree.path) in laptop.fails("resume", "nova", *elsewhere)
    laptop("fork", "nova", "--as", "fig")
    assert laptop.call(sessions.named, "fig").directory == str(tree.path)
    moved = laptop.json("move", "nova", "server")
    assert work(Repo(Path(moved["folder"]))) == work(tree)
    assert not returns_to(server.call(sessions.named, "nova").session)


def test_files_that_are_only_pointers_or_stay_behind_are_told_of(desks):
    laptop, server = desks
    laptop.repo.commit(".gitattributes", "*.bin filter=lfs\n")
    laptop.repo.commit("x.bin", LFS_POINTER), laptop.repo.commit("whole.bin")
    laptop.repo.commit("sample", LFS_POINTER), laptop.repo.commit(".gitignore", "scratch\n")
    told = "only a pointer: x.bin. "
    assert told in laptop("claude", "--headless", "--as", "fig", "--own-worktree")
    assert told in laptop.mail_of("fig")[0]["text"]
    (scratch := laptop.repo.path / "scratch").mkdir(), (scratch / "work").touch()
    laptop("claude", "--headless", "--as", "rex", cwd=scratch)
    laptop.as_agent("rex", "send", "@bigboss", "--attach-context")
    (bundle,) = (file for letter in laptop.mail() for file in letter["attachments"])
    words = Path(bundle["path"]).read_text()
    assert "git ignores it" in words and "README.md" in words and "half done" not in words
    said = laptop("move", "rex", "server")
    assert told in said and f"no file of {scratch}" in said
    assert told in server.mail_of("rex")[0]["text"]

    (laptop.home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    laptop.fails("claude", "--headless", "--as", "ivy")
    assert laptop.fails("kill", "ivy").strip().endswith("ivy has already ended.")


def test_each_agent_gets_its_own_worktree_and_a_failed_launch_leaves_none(new_desk):
    desk = new_desk("desk")
    assert "in no git repository" in desk.fails("claude", "-p", "--own-worktree")
    Repo.new(desk.repo.path)
    (desk.repo.path / "src").mkdir(), desk.repo.commit("src/main.py")
    before = everything(desk.repo)
    for branch, why in (("main", "is checked out"), ("a..b", "cannot be the name")):
        assert why in desk.fails("claude", "-p", "--own-worktree", branch)
    (desk.home / "fail").touch()
    desk.fails("claude", "-p", "--own-worktree", "fix")
    assert everything(desk.repo) == before
    (desk.home / "fail").unlink()

    made = desk.json("2", "claude", "-p", "--dir", "src", "--own-worktree", "a prompt")
    for each in made:
        card = desk.agents()[each["name"]]
        assert (card["directory"], card["branch"]) == (f"{each['worktree']}/src", each["name"])
    (named,) = desk.json("claude", "-p", "--own-worktree", "fix/parser")
    assert Repo(Path(named["worktree"])).git("branch", "--show-current") == "fix/parser"
    desk("kill", "all"), desk("resume", named["name"])
    assert desk.agents()[named["name"]]["directory"] == named["worktree"]
    assert work(desk.repo) == before[0]


def test_an_agent_cannot_carry_on_the_session_of_another_room(desks):
    laptop, server = desks
    for desk, name in ((laptop, "near"), (server, "far")):
        (desk.home / "other").mkdir()
        desk("claude", "--headless", "--as", name, cwd=desk.home / "other")
    sees(laptop, "far:server")
    before = laptop.launches(), server.launches()
    for command in (
        "fork near --headless --dir .",
        "move near server --dir app",
        "fork far --dir app",
        "move far laptop --dir .",
    ):
        said = laptop.as_agent("nova", *command.split(), refused=True)
        assert ("works elsewhere" if "near" in command else "of your project") in said
    laptop("kill", "near")
    assert "works elsewhere" in laptop.as_agent("nova", "resume", "near", refused=True)
    script = "import hcom.ipc.client as c, hcom.operations.remote as r, sys;"
    script += "print(c.Client(sys.argv[1]).call(r.run, 'server', sys.argv[2:]))"
    for argv in (["fork", "--tag", "nova", "far"], ["claude", "--resume", "--tag", "t", "far"]):
        assert "of your project" in laptop.python_as("nova", script, laptop.dir, *argv)
    assert (laptop.launches(), server.launches()) == before

    server("claude", "--headless", "--as", "mate"), sees(laptop, "mate:server")
    laptop.as_agent("nova", "fork", "mate")
    assert "HCOM_READABLE" not in server.launches()[-1]["env"]
    for option in (["--terminal", "sh {script}"], ["--settings", "{}"]):
        said = laptop.as_agent("nova", "fork", "mate", "--device", "laptop", *option, refused=True)
        assert "no command and none of the tool's options" in said
    laptop.as_agent("nova", "fork", "self", "--headless")

    sent = laptop.json("send", "@nova", "--attach", "README.md")["short_id"]
    assert "git's own" in laptop.as_agent("nova", "get", sent, "--out", ".git/hooks", refused=True)
    laptop.as_agent("nova", "get", sent, "--out", "hooks")


def test_copies_that_arrive_together_each_get_a_worktree(desks):
    laptop, _server = desks
    for _ in range(3):
        laptop.call(moving.start, MoveOrder(agent="nova", device="server", copy=True))
    until(lambda: all(each.is_over for each in laptop.call(moving.recent)))
    copies = laptop.call(moving.recent)
    assert [each.cause for each in copies] == [""] * 3
    assert len({each.folder for each in copies}) == 3
    assert all(work(Repo(Path(each.folder))) == work(laptop.repo) for each in copies)

    # Only a copy takes a name, and no name is a path.
    order = MoveOrder(agent="nova", device="server", name="../../out")
    laptop.call(moving.start, order)
    laptop.reaches("done")
    assert Path(laptop.call(moving.recent)[0].folder).parent == Path(copies[0].folder).parent


def test_a_home_folder_that_is_kept_in_git_does_not_travel(new_desk, broker):
    laptop, server = new_desk("laptop"), new_desk("server")
    groups.form({"server": server.device, "laptop": laptop.device}, broker)
    server("config", "relay_control", "true")
    Repo.new(laptop.home).clone(server.home / "dotfiles")
    (laptop.home / ".netrc").write_text("password MADEUP")
    laptop("claude", "--headless", "--as", "rex", cwd=laptop.home)
    laptop.as_agent("rex", "send", "@bigboss", "--attach-context")
    (bundle,) = (file for letter in laptop.mail() for file in letter["attachments"])
    assert "MADEUP" not in Path(bundle["path"]).read_text()
    moved = laptop.json("move", "rex", "server", "--dir", "dotfiles")
    assert "no file went with it" in moved["notes"][0]
    assert not list(server.home.rglob(".netrc"))


def test_mail_from_before_the_other_device_joined_goes_along(new_desk, broker):
    laptop, server = new_desk("laptop"), new_desk("server")
    laptop("claude", "--headless", "--as", "nova", cwd=laptop.home)
    (laptop.home / "log.txt").write_text("attached")
    sent = laptop.json("send", "@nova early", "--attach", laptop.home / "log.txt")["short_id"]
    form({"laptop": laptop, "server": server}, broker)
    laptop("move", "nova", "server", "--dir", "~")
    until(lambda: laptop.states(sent) == {"nova:server": "arrived"})
    (early,) = [each for each in server.mail_of("nova") if each["text"] == "@nova early"]
    assert Path(early["attachments"][0]["path"]).read_text() == "attached"
