"""A tmux server of a test's own, to see a program as a person would."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.brokers import program
from tests.devices import until


class Tmux:
    def __init__(self, device, *command, size=(80, 24), cwd=None):
        # Sockets need a short path.
        self._folder = Path(tempfile.mkdtemp(prefix="hcom-test-", dir="/tmp"))
        self._env = device.env | {"SHELL": "/bin/sh"}
        self._tmux = [program("tmux"), "-u", "-f", "/dev/null", "-S", self._folder / "socket"]
        self._client = None
        where = ("-x", size[0], "-y", size[1], "-c", cwd or device.home)
        self("new-session", "-d", *where, *command, ";", "set", "status", "off")

    def attach(self):
        """From here on, someone is looking."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        self._client = subprocess.Popen([*self._tmux, "-C", "attach"], env=self._env, **streams)
        until(lambda: self("list-clients"), "tmux to attach")

    def __call__(self, *args, check=True):
        argv = [*self._tmux, *args]
        done = subprocess.run(list(map(str, argv)), env=self._env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def screen(self, pane="%0", *options):
        return self("capture-pane", "-p", "-t", pane, *options)

    def sees(self, *phrases, pane="%0"):
        try:
            until(lambda: all(each in self.screen(pane) for each in phrases), str(phrases))
        except AssertionError as error:
            raise AssertionError(f"{error} in:\n{self.screen(pane)}") from None

    def press(self, *keys, pane="%0"):
        self("send-keys", "-t", pane, *keys)

    def enter(self, words, pane="%0"):
        self.press("-l", words, pane=pane)
        self.press("Enter", pane=pane)

    def panes(self):
        return self("list-panes", "-a", "-F", "#{pane_id}", check=False).split()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self("kill-server", check=False)
        if self._client:
            self._client.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)
