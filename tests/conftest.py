import contextlib
import os
import tempfile

import pytest

from relay import variables
from tests import groups
from tests.devices import Device
from tests.sshd import Sshd


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """Code under test never sees the real home, or the variables of an agent that runs pytest."""
    for name in os.environ:
        tools = ("CLAUDE", "CODEX", "GEMINI", "OPENCODE", "KILO", "PI_", "QWEN", "COPILOT")
        if name.startswith(("HCOM_", "ANTHROPIC", "XDG_", *tools)):
            monkeypatch.delenv(name)
    for name in variables.DIALLING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(variables, "_given", None)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("HCOM_DIR", str(tmp_path / ".hcom"))


@pytest.fixture
def new_device(tmp_path_factory):
    """Makes devices, and afterwards ends everything that they started."""
    made = []

    def make(name="device", **options):
        made.append(Device(tmp_path_factory.mktemp(name), **options))
        return made[-1]

    yield make
    for device in made:
        device.close()
    for device in made:
        assert " ERROR " not in device.log(), device.log()


@pytest.fixture
def new_sshd(monkeypatch):
    """Starts an SSH server, which this process's `ssh` then knows as `far`."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            # Its sockets need a shorter path than pytest's.
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            server = stack.enter_context(Sshd(folder, *args, **options))
            monkeypatch.setenv("PATH", str(server.bin), prepend=os.pathsep)
            return server

        yield start


@pytest.fixture
def hcom(new_device):
    """One device. Calling it runs a command and returns the output."""
    return new_device()


@pytest.fixture
def pair(new_device):
    """A laptop and a desktop in one group, on the laptop's embedded broker."""
    laptop, desktop = new_device("laptop"), new_device("desktop")
    groups.form({"laptop": laptop, "desktop": desktop})
    return laptop, desktop
