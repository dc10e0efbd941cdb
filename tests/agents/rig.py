"""Real coding tools in a network namespace that has only loopback.

The namespace holds the devices, their broker, a tmux server for each device, and the scripted
model's socket. The model itself runs in the test's process, so that its script can be Python.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

from hcom.errors import NotRunning
from hcom.ipc.client import Client
from hcom.operations import agents, sessions, steering
from tests.agents.model import Model
from tests.devices import PATIENCE_S, Device

# An Enter that comes sooner than a person could press it is taken for part of a paste.
AFTER_TYPING_S = 0.15
RETYPE_S = 8
# On a busy machine, a tool takes far longer to start than to do anything else.
START_S = 180
BROKER_PORT = 18883  # Always free, as the namespace is new.
# Hands out a listening socket, then keeps the namespace until the test's end of the pair closes.
_HOLDER = """
import fcntl, socket, struct
pair = socket.socket(fileno=0)
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS: up
listener = socket.create_server(("127.0.0.1", 0), backlog=128)
socket.send_fds(pair, [b"!"], [listener.fileno()])
pair.recv(1)
"""


def until(condition, what="the condition", timeout=PATIENCE_S):
    """As `devices.until`, but after a look that starts a process it leaves the tools the CPU."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert began < deadline, f"gave up waiting for {what}"
        time.sleep(min(0.02 + 3 * (time.monotonic() - began), 0.3))


def starts_up(machine, title, words):
    def shown():
        return title in machine.windows() and words in machine.screen(title)

    until(shown, f"{words!r} on the screen of {title}", timeout=START_S)


class Unavailable(Exception):
    """This machine lacks something that the rig needs."""


def program(name):
    if not (found := shutil.which(name)):
        raise Unavailable(f"{name} is not on PATH")
    return found


class Machine(Device):
    """A device with a project folder and its own tmux server, where launched agents open."""

    def __init__(self, rig, name):
        super().__init__(rig.root / name, prefix=rig.prefix)
        self.rig, self.name, self.project = rig, name, self.home / "project"
        for folder in ("project", "bin", "run", "tmp"):
            (self.home / folder).mkdir(0o700)
        self.env |= {
            "PATH": f"{self.home / 'bin'}:{self.env['PATH']}",
            "TERM": "xterm-256color",
            "SHELL": "/bin/bash",
            "XDG_RUNTIME_DIR": str(self.home / "run"),
            "TMUX_TMPDIR": str(self.home / "run"),
            "HCOM_TERMINAL": "tmux",
        }
        if rig.cache:
            self.env["NODE_COMPILE_CACHE"] = str(rig.cache / "node")
            self.env["COPILOT_PKG_CACHE_HOME"] = str(rig.cache / "copilot")
        self.provide("tmux")
        self.tmux(
            "-f", os.devnull, "new-session", "-d", "-n", "cat", "-x", "160", "-y", "50", "cat"
        )
        self.env["TMUX"] = self.tmux("display", "-p", "#{socket_path},#{pid},0").strip()

    def provide(self, *names):
        """Put these programs of the test's own PATH on the machine's."""
        for name in names:
            if not (link := self.home / "bin" / name).exists():
                link.symlink_to(program(name))

    def spawn(self, *args, **options):
        return super().spawn(*args, **{"cwd": self.project} | options)

    def shell(self, *argv, **options):
        """The output of any program, run on this machine."""
        options = {"env": self.env, "cwd": self.project, "stdin": subprocess.DEVNULL} | options
        done = subprocess.run([*self.prefix, *argv], capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def tmux(self, *args):
        return self.shell("tmux", *args)

    def window(self, title, *argv):
        """Run a program as its user would, with no help from hcom."""
        variables = [f"{name}={value}" for name, value in self.env.items()]
        self.tmux("new-window", "-n", title, "-c", str(self.project), "env", *variables, *argv)

    def windows(self):
        return self.tmux("list-windows", "-a", "-F", "#{window_name}").split()

    def screen(self, title):
        return self.tmux("capture-pane", "-p", "-J", "-t", f":={title}")

    def sees(self, title, words):
        until(lambda: words in self.screen(title), f"{words!r} on the screen of {title}")

    def press(self, title, *keys):
        self.tmux("send-keys", "-t", f":={title}", *keys)

    def type(self, title, words):
        """Leave `words` in the input box. A tool drops keys while it begins a new session."""

        def shown():
            self.press(title, "-l", words)
            with contextlib.suppress(AssertionError):
                return until(lambda: words in self.screen(title), timeout=RETYPE_S)
            self.press(title, "C-u")
            return False

        until(shown, f"{words!r} on the screen of {title}")

    def submit(self, title, words):
        self.type(title, words)
        time.sleep(AFTER_TYPING_S)
        self.press(title, "Enter")

    def agents(self):
        return {card["name"]: card for card in self._ask(agents.cards, "list")}

    def pending(self):
        return self._ask(steering.pending, "pending")

    def _ask(self, operation, command):
        """What that command prints. Tests poll these, and a process for each look is dear."""
        try:
            with self.client() as client:
                return json.loads(msgspec.json.encode(client.call(operation)))
        except NotRunning:
            return self.json(command)

    def status(self, name):
        return self.agents().get(name, {}).get("status")

    def reaches(self, name, status):
        """The agent's card once it has this status. None is no longer being listed."""
        cards = []

        def reached():
            cards[:] = [self.agents().get(name, {})]
            return cards[0].get("status") == status

        try:
            until(reached, f"{name} to be {status}")
        except AssertionError as error:
            raise AssertionError(f"{error}; it is {cards[0]}") from None
        return cards[0]

    def session(self, name):
        """An agent's `tools.base.Session`, as a dict."""
        with self.client() as client:
            return msgspec.to_builtins(client.call(sessions.named, name).session)

    def client(self):
        return Client(str(self.dir), start=False, env=self.env)

    def describe(self):
        """What there is to see after a failure."""
        logs = [*self.dir.glob("*.log"), *self.dir.glob("logs/*.log")]
        parts = {path.name: path.read_text(errors="replace")[-3000:] for path in logs}
        if self.daemon_pid():
            shown = ("status", "status_detail", "unread_count")
            cards = {name: [card[key] for key in shown] for name, card in self.agents().items()}
            parts["agents"] = str(cards or "")
        parts |= {title: self.screen(title).strip() for title in set(self.windows()) - {"cat"}}
        return "\n".join(
            f"--- {self.name} {name}\n{words}" for name, words in parts.items() if words
        )


class Rig:
    def __init__(self, cache=None):
        """In `cache`, the tools of all machines keep the code that they compile or unpack."""
        self.cache = cache
        if sys.platform != "linux":
            raise Unavailable("network namespaces need Linux")
        as_user = os.geteuid() != 0
        unshare = [program("unshare"), "--net", *(["--map-root-user"] if as_user else [])]
        nsenter = [program("nsenter"), "--net"]
        nsenter += ["--user", "--preserve-credentials"] if as_user else []
        self._pair, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen([*unshare, sys.executable, "-c", _HOLDER], stdin=theirs)
        descriptors = socket.recv_fds(self._pair, 1, 1)[1]
        if not descriptors:
            self._holder.wait()
            raise Unavailable("this user may not make a network namespace")
        self.prefix = [*nsenter, f"--target={self._holder.pid}"]
        self._namespace = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        assert self._namespace != os.readlink("/proc/self/ns/net")
        self.model = Model(socket.socket(fileno=descriptors[0]))
        self.root = Path(tempfile.mkdtemp(prefix="rig")).resolve()  # Short, for the sockets in it.
        self.machines = []

    def machine(self, name="desk"):
        self.machines.append(Machine(self, name))
        return self.machines[-1]

    def pair(self, first, *others):
        """Make a group on the first's embedded broker. Each device is named as its machine."""
        first("relay", "new", "--listen", f"127.0.0.1:{BROKER_PORT}")
        first("relay", "rename", first.name)
        for other in others:
            token = re.search(r"relay join (\S{20,})", first("relay", "invite"))[1]
            other("relay", "join", token, "--device", other.name)

    def close(self):
        """End every process in the namespace: all were started by this rig."""
        while found := self._processes():
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        for machine in self.machines:
            machine.close()
        self.model.close()
        self._pair.close()
        self._holder.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def _processes(self):
        found = []
        for pid in set(psutil.pids()) - {self._holder.pid}:
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/net") == self._namespace:
                    found.append(psutil.Process(pid))
        return found


def with_claude(machine, **settings):
    """Install Claude Code on a machine, past its first-run questions, for the scripted model."""
    machine.provide("claude")
    quiet = "DISABLE_TELEMETRY DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING"
    quiet += " CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
    quiet += " CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"
    folder = machine.home / ".claude"
    machine.env |= dict.fromkeys(quiet.split(), "1") | {
        "ANTHROPIC_BASE_URL": machine.rig.model.url,
        "ANTHROPIC_AUTH_TOKEN": "made-up",
        "CLAUDE_CONFIG_DIR": str(folder),
        "CLAUDE_CODE_TMPDIR": str(machine.home / "tmp"),
        # Its own default, auto mode, needs a server-side check.
        "HCOM_CLAUDE_ARGS": "--permission-mode manual",
    }
    folder.mkdir()
    trusted = {str(machine.project): {"hasTrustDialogAccepted": True}}
    state = {"hasCompletedOnboarding": True, "projects": trusted}
    (folder / ".claude.json").write_text(json.dumps(state))
    (folder / "settings.json").write_text(json.dumps(settings))
    return machine


def trust_the_folder(look, press, is_answered):
    """Claude Code's question ignores early keys, and returns to No by itself soon after it opens.

    So keys are repeated, and Enter follows only a Yes that has stayed. End selects Yes however
    often it arrives, and Down does not.
    """

    def selected():
        return re.findall(r"❯ (Yes|No)", look())  # noqa: RUF001

    def moves_from(choice):
        with contextlib.suppress(AssertionError):
            return until(lambda: selected() != choice, timeout=2)

    def answered():
        if selected() == ["No"]:
            press("End")
            moves_from(["No"])
        elif selected() == ["Yes"] and not moves_from(["Yes"]):
            press("Enter")
        return is_answered()

    until(answered, "the question to be answered")


def with_opencode(machine, *, brand="opencode", **settings):
    """Install OpenCode or a fork on a machine, with the scripted model as its only provider."""
    machine.provide(brand)
    quiet = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    machine.env |= {f"{brand.upper()}_DISABLE_{each}": "1" for each in quiet}
    machine.env |= {"npm_config_offline": "true", "BUN_TMPDIR": str(machine.home / "tmp")}
    limit = {"context": 200_000, "output": 8000}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "models": {name: {"name": name, "limit": limit} for name in ("m1", "m2", "gpt-5")},
        "options": {"baseURL": f"{machine.rig.model.url}/v1", "apiKey": "made-up"},
    }
    config = {"$schema": "https://opencode.ai/config.json", "model": "mock/m1", "snapshot": False}
    config |= {"enabled_providers": ["mock"], "provider": {"mock": provider}}
    folder = machine.home / ".config" / brand
    folder.mkdir(parents=True)
    # Each start would otherwise work through its list of all the world's models.
    (models := machine.home / "models.json").write_text("{}")
    machine.env[f"{brand.upper()}_MODELS_PATH"] = str(models)
    (folder / f"{brand}.json").write_text(json.dumps(config | settings))
    (state := machine.home / ".local/state" / brand).mkdir(parents=True)
    (state / "kv.json").write_text('{"animations_enabled": false}')  # Each frame costs CPU.
    return machine


def with_gemini(machine, *, wakeable=False, **settings):
    """Install Gemini CLI on a machine whose user has trusted the project."""
    machine.provide("gemini", "node")
    machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": machine.rig.model.url}
    settings |= {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "ui": {"showSpinner": False},  # Each frame costs CPU.
        "privacy": {"usageStatisticsEnabled": False},
    }
    if wakeable:
        settings["tools"] = {"shell": {"backgroundCompletionBehavior": "inject"}}
        settings["experimental"] = {"modelSteering": True}
    folder = machine.home / ".gemini"
    folder.mkdir(exist_ok=True)
    (folder / "settings.json").write_text(f"// My settings\n{json.dumps(settings, indent=2)}\n")
    (folder / "trustedFolders.json").write_text(json.dumps({str(machine.project): "TRUST_FOLDER"}))
    return machine
