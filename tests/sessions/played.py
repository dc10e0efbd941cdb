"""Sessions whose hooks a test fires by hand, for what is the same in every tool.

They speak as Claude Code does. Each has a real process to stand for the tool, and its hooks and
commands are the real executable.
"""

import json
import subprocess
import uuid

from hcom.ipc.client import Client


class Played:
    def __init__(self, device, env=None, session_id=None):
        self.device = device
        self.process = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        device._children.append(self.process)
        self.env = {"CLAUDECODE": "1", "CLAUDE_PID": str(self.process.pid), **(env or {})}
        self.session_id = session_id or str(uuid.uuid4())

    @property
    def shell(self):
        return self.env | {"CLAUDE_CODE_SESSION_ID": self.session_id}

    def payload(self, **fields):
        return json.dumps({"session_id": self.session_id, "cwd": str(self.device.home), **fields})

    def fire(self, event, **fields):
        """The hook's answer."""
        out = self.device("hook", "claude", event, input=self.payload(**fields), env=self.shell)
        return json.loads(out)["hookSpecificOutput"] if out else {}

    def context(self, event="PostToolBatch", **fields):
        return self.fire(event, **fields).get("additionalContext", "")

    def run(self, *args, **options):
        """hcom, in this session's shell."""
        return self.device.run(*args, env=self.shell | options.pop("env", {}), **options)

    def join(self, name):
        self.fire("SessionStart", source="startup")
        self.primer = self.run("start", "--as", name).stdout
        return self

    def client(self):
        """A connection as from a child of this session."""
        return Client(str(self.device.dir), start=False, env=self.shell)
