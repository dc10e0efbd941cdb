import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hcom.config import ConfigFile, Settings
from hcom.terminals import Launch, choose, close, screens
from hcom.terminals.keys import parse_keys
from tests.brokers import program
from tests.devices import until
from tests.systems import WINDOWS, WINE

# Were any of this run by a shell or by tmux, a file named `hacked` would appear.
AWKWARD = 'it\'s "a" $(touch hacked) `touch hacked` #(touch hacked) {cmd} %PATH% \\ é;'
PROBE = """
import json, os, sys, time
report = dict(argv=sys.argv[2:], cwd=os.getcwd(), env=dict(os.environ), pid=os.getpid())
with open(sys.argv[1] + ".part", "w") as file:
    json.dump(report | {"tty": os.isatty(0)}, file)
os.rename(sys.argv[1] + ".part", sys.argv[1])
time.sleep(float(os.environ["STAY"]))
"""
# Keeps the bytes that are typed.
KEYBOARD = """
import os, sys, tty
tty.setraw(0)
with open(sys.argv[1], "wb", 0) as file:
    print("Trust this folder?", flush=True)
    while typed := os.read(0, 4096):
        file.write(typed)
"""


class Desk:
    """A place to launch from, and a program that reports what reached it."""

    def __init__(self, root):
        self.root = root
        self.scripts = root / "scripts"
        self.cwd = root / (re.sub(r'["\\]', "", AWKWARD) if WINDOWS else AWKWARD)
        self.bin = root / "bin"
        for folder in (self.cwd, self.bin):
            folder.mkdir()
        self.report = root / "report.json"
        # Sockets need a short path.
        self.sockets = Path(tempfile.mkdtemp(prefix="hcom-test-", dir=None if WINDOWS else "/tmp"))
        self.environ = {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "TMUX_TMPDIR": str(self.sockets),
            "SCREENDIR": str(self.sockets),
            "XDG_RUNTIME_DIR": str(self.sockets),
            "PARENT_IDENTITY": "nova",
            "HCOM_RELAY_TOKEN": "hunter2",
        }
        if WINDOWS:
            self.environ |= {name: os.environ[name] for name in ("SYSTEMROOT", "PATHEXT")}
        self.settings = Settings()
        self.panes = []

    def configure(self, toml):
        (self.root / "config.toml").write_text(toml)
        self.settings = ConfigFile(self.root).load()

    def install(self, name, source):
        (self.bin / name).write_text(f"#!/bin/sh\n{source}\n")
        (self.bin / name).chmod(0o755)

    def launch(self, stay=60):
        self.report.unlink(missing_ok=True)
        argv = [sys.executable, "-ISc", PROBE, str(self.report), AWKWARD, "two\nlines", ""]
        env = {"STAY": str(stay), "AGENT_SECRET": AWKWARD}
        return Launch(argv, env, ["PARENT_IDENTITY"], self.cwd, AWKWARD)

    def open(self, terminal, launch=None):
        if isinstance(terminal, str):
            terminal = choose(self.settings, self.environ, terminal)
        self.panes.append(terminal.open(launch or self.launch(), self.scripts))
        return self.panes[-1]

    def arrived(self):
        """The program's report, once it has been checked that all text stayed text."""
        until(self.report.exists, "the program to start")
        seen = json.loads(self.report.read_text())
        assert seen["argv"] == [AWKWARD, "two\nlines", ""]
        assert seen["cwd"] == str(self.cwd)
        assert seen["env"]["AGENT_SECRET"] == AWKWARD
        assert not {"PARENT_IDENTITY", "HCOM_RELAY_TOKEN"} & set(seen["env"])
        assert not list(self.root.rglob("hacked"))
        assert not list(self.scripts.glob("*/*.cmd" if WINE else "*"))  # Its cmd holds the folder.
        return seen

    def keyboard(self, terminal):
        """A pane that asks a question, and the file that gets what is typed into it."""
        typed = self.root / f"typed-{len(self.panes)}"
        pane = self.open(terminal, Launch([sys.executable, "-ISc", KEYBOARD, str(typed)]))
        until(lambda: "Trust this folder?" in screens.read(pane), "the question")
        return pane, typed

    def takes_keys(self, terminal):
        pane, typed = self.keyboard(terminal)
        words = f"-{AWKWARD} ^C \\n $HOME " * 3 + ";"
        screens.press(pane, parse_keys(["down", words, "text:Enter", "C-c", "Enter"]))
        wanted = f"\x1b[B{words}Enter\x03\r".encode()
        until(lambda: typed.read_bytes().endswith(b"\r"), "the keys")
        assert typed.read_bytes() == wanted
        return pane, typed

    def run(self, *argv, check=True):
        return subprocess.run(
            argv, env=self.environ, check=check, capture_output=True, text=True
        ).stdout.strip()


@pytest.fixture
def desk(tmp_path_factory):
    made = Desk(tmp_path_factory.mktemp("desk"))
    yield made
    for pane in made.panes:
        close(pane)
    shutil.rmtree(made.sockets, ignore_errors=True)  # Servers remove their own as they exit.


@pytest.fixture(scope="session")
def display():
    reader, writer = os.pipe()
    command = [program("Xvfb"), "-displayfd", str(writer), "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, pass_fds=[writer], stderr=subprocess.DEVNULL) as server:
        os.close(writer)
        with open(reader) as answer:
            number = int(answer.readline())
        yield f":{number}"
        server.terminate()
