"""Each real tool's session goes to another device and back, with its memory and its work."""

import json
import sys

import pytest

from tests.agents import drivers
from tests.agents.codex import first_codex, with_codex
from tests.agents.model import READ, Run
from tests.agents.rig import START_S, with_claude, with_gemini, with_opencode
from tests.agents.trial import request
from tests.board.rig import Repo
from tests.devices import alive, until

# These processes are too short-lived to gain from Bun's optimising compiler.
QUICK_START = {"BUN_JSC_useDFGJIT": "0"}


def set_up_gemini(machine):
    with_gemini(machine)("hooks", "add", "gemini")
    machine.env["NODE_COMPILE_CACHE"] = str(machine.rig.root / "node-cache")


def set_up_codex(machine):
    first_codex(with_codex(machine), "trusting")
    machine("kill", "trusting")


def set_up_opencode(machine):
    with_opencode(machine).env |= QUICK_START


def set_up_kilo(machine):
    with_opencode(machine, brand="kilo").env |= QUICK_START | {"KILO_TELEMETRY_LEVEL": "off"}


TOOLS = {
    "claude": (with_claude, "--allowedTools=Bash(cat:*)"),
    "codex": (set_up_codex, "--sandbox=danger-full-access"),
    "gemini": (set_up_gemini, "--yolo"),
    "opencode": (set_up_opencode, "--model=mock/m2"),
    "kilo": (set_up_kilo, "--model=mock/m2"),
}
# Every arrival of Gemini CLI is a fork already, and Kilo forks as OpenCode does.
FORKED_FIRST = ("claude", "codex", "opencode")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("tool", TOOLS)
def test_a_session_is_copied_there_and_moves_back_with_its_memory_and_changes(rig, model, tool):
    laptop, server = rig.machine("laptop"), rig.machine("server")
    (set_up, option), plain = TOOLS[tool], set(server.env)
    rig.pair(laptop, server)
    set_up(laptop), set_up(server)
    needed = [f"{name}={value}" for name, value in server.env.items() if name not in plain]
    server("config", "env_overrides", *needed)
    server("config", "relay_control", "true")
    repo = Repo.new(laptop.project)
    repo.clone(server.project)
    (laptop.project / "README.md").write_text("uncommitted on the laptop\n")

    name = "elder" if tool in FORKED_FIRST else "nova"
    laptop(tool, "--as", name, "--headless", option, "remember the word pelican")
    model.hears("remember the word pelican")
    laptop.reaches(name, "waiting")
    if tool in FORKED_FIRST:  # A tool may keep a fork as a reference to its parent.
        laptop("fork", "elder", "--as", "nova", "you are the fork")
        model.hears("you are the fork")
        laptop("kill", "elder")
        laptop.reaches("nova", "waiting")

    model.on("try another way", Run("cat README.md"))
    where = "--device", "server", "--dir", server.project
    (copy,) = laptop.json("fork", "nova", *where, "--as", "kiwi", "try another way")
    assert copy["worktree"] in model.hears("You are a copy of nova").new
    assert "remember the word pelican" in model.hears("uncommitted on the laptop").everything
    until(lambda: set(server.agents()) == {"kiwi", "nova:laptop"})
    assert option in server.session("kiwi")["args"]

    (server.project / copy["worktree"] / "README.md").write_text("changed on the server\n")
    pid = server.session("kiwi")["pid"]
    back = laptop.json("move", "kiwi", "laptop", "--dir", laptop.project)
    assert not alive(pid)
    assert back["folder"] in model.hears("You have been moved from server").new
    model.on("and now?", Run("cat README.md"))
    laptop("send", "@kiwi and now?")
    heard = model.hears("changed on the server").everything
    assert "remember the word pelican" in heard and "try another way" in heard
    assert option in laptop.session("kiwi")["args"]
    assert (laptop.project / "README.md").read_text() == "uncommitted on the laptop\n"
    until(lambda: set(server.agents()) == {"kiwi:laptop", "nova:laptop"})

    # Through a fork, a copy and a move, each response has been counted once.
    def tokens_read():
        return sum(each["input_tokens"] or 0 for each in server.json("usage")["agents"])

    until(lambda: tokens_read() == READ * len(model.heard), "all to be counted")


def test_claude_comes_back_with_no_more_permission_than_it_last_had(rig, model):
    laptop = with_claude(rig.machine("laptop"))
    server = with_claude(rig.machine("server"))
    rig.pair(laptop, server)
    needed = [f"{name}={server.env[name]}" for name in server.env if "ANTHROPIC" in name]
    server("config", "env_overrides", *needed)
    server("config", "relay_control", "true")
    Repo.new(laptop.project).commit(".gitignore", ".claude\n")
    Repo(laptop.project).clone(server.project)
    rules = {"deny": ["Bash(touch:*)"], "ask": ["Bash(echo:*)"], "allow": ["Bash(rm:*)"]}
    (laptop.project / ".claude").mkdir()
    (laptop.project / ".claude/settings.local.json").write_text(json.dumps({"permissions": rules}))
    laptop("claude", "--as", "nova", "--permission-mode", "acceptEdits", "hello")
    model.hears("hello"), laptop.reaches("nova", "waiting")
    # No hook and no file tells of these keys.
    for mode in ("plan mode", "auto mode", "manual mode"):
        laptop.press("nova", "BTab"), laptop.sees("nova", f"{mode} on")

    model.on("have been moved", Run("touch made"), Run("echo hi"), Run("rm README.md"))
    moved = laptop.json("move", "nova", "server", "--dir", server.project)
    assert "It goes on with --permission-mode=default." in moved["notes"]
    for command in ("echo hi", "rm README.md"):
        server("deny", request(server, command)["id"])
    assert model.all("touch made has been denied")


def test_qwen_that_is_killed_in_plan_mode_comes_back_in_it(rig, model):
    desk, qwen = rig.machine(), drivers.Qwen()
    qwen.install(desk)
    desk("qwen", "--as", "nova", "--ready-wait", START_S, "--yolo", "-i", "hello")
    model.hears("hello"), desk.reaches("nova", "waiting"), desk.sees("nova", "YOLO mode (")
    desk.press("nova", "BTab"), desk.sees("nova", "plan mode (")
    desk("kill", "nova")
    assert "with --approval-mode=plan and" in desk("resume", "nova", "--ready-wait", "0", code=None)


ASK = """
import os, pathlib, sys
from hcom import tools
from hcom.tools import moving
moving.LOGIN_WAIT_S = 150  # For a busy machine.
tool, here = tools.get(sys.argv[1]), pathlib.Path.cwd()
arguments = tool.launching.syntax.parse(sys.argv[2:])
start = moving.NextStart(arguments, os.environ, here, here / "exported")
print(tool.moving.lacks_login(start))
"""


def lacks_login(machine, *args):
    return machine.shell(sys.executable, "-c", ASK, *args) == "True\n"


def test_gemini_says_whether_it_has_a_login(rig):
    desk = with_gemini(rig.machine())
    key = desk.env.pop("GEMINI_API_KEY")
    assert lacks_login(desk, "gemini")
    (desk.home / ".gemini/.env").write_text(f"GEMINI_API_KEY={key}\n")
    assert not lacks_login(desk, "gemini")


@pytest.mark.parametrize("tool", ["opencode", "kilo"])
def test_opencode_says_whether_it_has_a_login_for_the_sessions_model(rig, tool):
    TOOLS[tool][0](desk := rig.machine())
    prompt = {"info": {"role": "user", "model": {"providerID": "anthropic"}}}
    (desk.project / "exported").write_text(json.dumps({"messages": [prompt]}))
    assert not lacks_login(desk, tool, "--model=mock/m1")
    (desk.home / ".config" / tool / f"{tool}.json").unlink()
    assert lacks_login(desk, tool)
    if tool == "opencode":
        del desk.env["OPENCODE_MODELS_PATH"]  # Its own list says which variable holds a key.
        desk.env["ANTHROPIC_API_KEY"] = "made-up"
        assert not lacks_login(desk, tool)
