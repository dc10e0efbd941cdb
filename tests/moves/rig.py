"""Devices whose Claude Code is a small script, each with a clone of one repository."""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from hcom.ipc.client import Client
from hcom.operations import agents, moving, sessions
from hcom.platform import processes
from tests import groups
from tests.board.rig import Repo
from tests.devices import until

# It starts once there is no file `hold`, and fails if there is one called `fail`.
TOOL = f"""#!{sys.executable} -S
import json, os, subprocess, sys, time
home, args = os.environ["HOME"], sys.argv
if args[1:] == ["--version"]:
    sys.exit()
if args[1:] == ["auth", "status"]:
    print(json.dumps(dict(loggedIn=not os.path.exists(home + "/logged-out"))))
    sys.exit()
with open(home + "/launches", "a") as file:
    file.write(json.dumps(dict(args=args, env=dict(os.environ), pid=os.getpid())) + "\\n")
while os.path.exists(home + "/hold"):
    time.sleep(0.02)
if os.path.exists(home + "/fail"):
    sys.exit("no login")
id = args[args.index("--session-id" if "--session-id" in args else "--resume") + 1]
slug = "".join(each if each.isalnum() else "-" for each in os.getcwd())
path = f"{{home}}/.claude/projects/{{slug}}/{{id}}.jsonl"
os.makedirs(os.path.dirname(path), exist_ok=True)
with open(path, "a") as file:
    said = dict(type="user", sessionId=id, message=dict(content="begun in " + os.getcwd()))
    file.write(json.dumps(said) + "\\n")
payload = json.dumps(dict(session_id=id, transcript_path=path, cwd=os.getcwd()))
os.environ |= dict(CLAUDECODE="1", CLAUDE_PID=str(os.getpid()))
subprocess.run(["hcom", "hook", "claude", "SessionStart"], input=payload, text=True)
sys.stdin.read()
"""


def _inside(session):
    env = {"CLAUDECODE": "1", "CLAUDE_PID": str(session.pid), "HCOM_LAUNCH": session.token}
    return env | {"CLAUDE_CODE_SESSION_ID": session.session_id}


class Desk:
    """A device, with what the tests of moving ask of it."""

    def __init__(self, device):
        self.device, self.home = device, device.home.resolve()
        (self.home / "bin").mkdir()
        (self.home / "bin/claude").write_text(TOOL)
        (self.home / "bin/claude").chmod(0o700)
        device.env["PATH"] += f":{self.home / 'bin'}"
        device.cwd = self.home / "app"
        device.cwd.mkdir()
        self.repo = Repo(device.cwd)

    def __call__(self, *args, **options):
        return self.device(*args, **options)

    def __getattr__(self, name):
        return getattr(self.device, name)

    def call(self, *args):
        with Client(str(self.dir), start=False, env={}) as client:
            return client.call(*args)

    def launches(self):
        path = self.home / "launches"
        return [json.loads(each) for each in path.read_text().splitlines()] if path.exists() else []

    def running(self):
        """The tool's processes."""
        found = []
        for each in self.launches():
            try:
                if str(self.home / "bin/claude") in psutil.Process(each["pid"]).cmdline():
                    found.append(each["pid"])
            except psutil.Error:
                pass
        return found

    def own_agents(self):
        return list(self.unread())

    def unread(self):
        """For each agent of this device."""
        cards = self.call(agents.cards)
        return {card.name: card.unread_count for card in cards if card.local}

    def python_as(self, name, *args):
        """The output of `python -c` in that agent's shell."""
        env = self.env | _inside(self.call(sessions.named, name).session)
        return subprocess.check_output([sys.executable, "-c", *args], env=env, text=True)

    def as_agent(self, name, *args, refused=False, fields=(), **options):
        """Run hcom in that agent's shell. With `refused`, the result is its error."""
        known = self.call(sessions.named, name)
        session, env = known.session, _inside(known.session)
        if args[0] == "hook":
            about = {"session_id": session.session_id, "transcript_path": session.transcript}
            about.update(fields)
            options["input"] = json.dumps({"cwd": known.directory, "prompt": "go"} | about)
        return (self.fails if refused else self)(*args, env=env, cwd=known.directory, **options)

    def mail_of(self, name):
        lines = self.as_agent(name, "listen", "0", "--json", code=None).splitlines()
        return [json.loads(line) for line in lines]

    def reaches(self, state):
        until(lambda: [m for m in self.call(moving.recent)[:1] if m.state == state], state)

    def is_tidy(self):
        return not list(Path(self.dir).glob("moves/*"))

    def end_tools(self):
        """Their hooks too, as one that outlived the daemon would start another."""
        for pid in self.running():
            processes.end(pid, processes.birth(pid))


def form(desks, broker=None):
    """All are in a group, with the first's repository connected, and all but it allow control."""
    first, *others = desks.values()
    Repo.new(first.repo.path)
    first.repo.git("remote", "add", "origin", "https://example.test/app.git")
    groups.form({name: desk.device for name, desk in desks.items()}, broker)
    first("connect")
    for desk in others:
        first.repo.clone(desk.repo.path)
        desk.repo.git("remote", "set-url", "origin", "https://example.test/app.git")
        desk("config", "relay_control", "true")
        groups.settle(first, desk)
        desk("connect")
