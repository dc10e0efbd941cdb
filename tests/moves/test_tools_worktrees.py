"""Carrying on an agent whose tool made a worktree for it, or whose last resume failed."""

import sys
from pathlib import Path

import pytest

from hcom.operations import sessions
from hcom.sessions.recognition import learn
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session, SessionOrigin
from tests.board.rig import Repo
from tests.devices import until
from tests.moves.trees import work

# Like the real one, it makes a worktree whenever it is asked to, and finds a session by its folder.
QWEN = f"""#!{sys.executable} -S
import json, os, subprocess, sys, uuid
args = sys.argv
if args[1:] == ["--version"]:
    sys.exit()
if "--worktree" in args and (name := args[args.index("--worktree") + 1]) != "untold":
    subprocess.run(["git", "worktree", "add", "-q", "../" + name], check=True)
    os.chdir("../" + name)
id = args[args.index("--resume") + 1] if "--resume" in args else ""
if "--bad" in args or (id and not os.path.exists(id)):
    sys.exit("no such session")
id = id if id and "--fork-session" not in args else str(uuid.uuid4())
open(id, "a").close()
payload = json.dumps(dict(session_id=id, transcript_path=os.path.abspath(id), cwd=os.getcwd()))
os.environ |= dict(QWEN_CODE="1", LAUNCHER=str(os.getpid()))
subprocess.run(["hcom", "hook", "qwen", "SessionStart"], input=payload, text=True)
sys.stdin.read()
"""


@pytest.fixture
def desk(new_desk):
    from hcom.tools.qwen import LAUNCHER

    desk = new_desk("desk")
    Repo.new(desk.repo.path)
    (desk.home / "bin/qwen").write_text(QWEN.replace("LAUNCHER", LAUNCHER))
    (desk.home / "bin/qwen").chmod(0o700)
    yield desk
    desk("kill", "all", code=None)


def test_it_is_carried_on_in_its_tools_worktree_even_after_a_failure_or_else_refused(desk):
    tree = desk.home / "feat"
    desk("qwen", "--headless", "--as=nova", "--worktree", "feat")
    began = desk.call(sessions.named, "nova").session
    desk("fork", "nova", "--as=fig")
    assert desk.call(sessions.named, "fig").directory == str(tree)
    assert "only for a new session" in desk.fails("fork", "nova", "--worktree", "other")
    assert "Leave one out" in desk.fails("qwen", "--headless", "--own-worktree", "--worktree=x")
    desk("kill", "nova", "fig")

    tree.rename(desk.home / "aside")
    assert f"{tree}, is gone" in desk.fails("resume", "nova")
    (desk.home / "aside").rename(tree)
    desk.fails("resume", "nova", "--bad")
    desk("resume", "nova")
    now = desk.call(sessions.named, "nova")
    assert (now.directory, now.session.session_id) == (str(tree), began.session_id)

    desk("qwen", "--headless", "--as=rex", "--worktree", "untold"), desk("kill", "rex")
    assert "has not told hcom" in desk.fails("resume", "rex")
    desk("resume", "rex", "--dir", desk.repo.path)


def test_a_stopped_agent_moves_from_where_it_last_was_with_mail_held_since_a_failure(desks):
    laptop, server = desks
    tree = Repo(laptop.home / "feat")
    laptop.repo.git("worktree", "add", "-q", str(tree.path))
    (tree.path / "work").write_text("the agent's\n")
    laptop.as_agent("nova", "hook", "claude", "UserPromptSubmit", fields={"cwd": str(tree.path)})
    laptop("kill", "nova"), laptop("send", "--hold", "@nova before")
    (laptop.home / "fail").touch()
    laptop.fails("resume", "nova", "--own-worktree")
    laptop("send", "--hold", "@nova after")
    assert "begun in" in laptop("transcript", "nova")
    assert work(Repo(Path(laptop.json("move", "nova", "server")["folder"]))) == work(tree)
    until(lambda: server.unread()["dev-nova"] == 3)
    assert {"@nova before", "@nova after"} < {each["text"] for each in server.mail_of("nova")}


def test_a_shallow_clone_is_told_that_the_other_must_fetch(desks):
    laptop, _ = desks
    laptop.repo.commit()
    (laptop.repo.path / ".git/shallow").write_text(laptop.repo.git("rev-parse", "HEAD").strip())
    for named in ([], ["--dir", "app"]):
        assert "shallow. If they are of one" in laptop.fails("move", "nova", "server", *named)


def test_a_hook_that_names_no_file_does_not_lose_a_sessions_transcript(tmp_path):
    real, astray = (str(tmp_path / name) for name in ("real", "astray"))
    Path(real).touch()
    session = Session(1, "claude", SessionOrigin.LAUNCH, session_id="one", transcript=real)
    learn(session, HookEvent(HookKind.START, session_id="one", transcript=astray), 7)
    assert session.transcript == real
    learn(session, HookEvent(HookKind.START, session_id="two", transcript=astray), 7)
    assert session.transcript == astray
