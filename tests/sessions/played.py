"""Sessions whose hooks a test fires by hand, for what is the same in every tool.

They speak as Claude Code does. Each has a real process to stand for the tool, and its hooks and
commands are the real executable.
"""

import json
import subprocess
import sys
import uuid

from hcom.ipc.client import Client
from tests.devices import PATIENCE_S
from tests.systems import WINDOWS

# A process that lives until its input ends.
IDLER = [sys._base_executable, "-c", "input()"] if WINDOWS else ["cat"]


class McpClient:
    """`hcom mcp`, past its handshake. Calling it calls a tool, and gives the JSON-RPC answer."""

    def __init__(self, device, *args, **options):
        self.process = device.spawn("mcp", *args, stdin=subprocess.PIPE, bufsize=1, **options)
        about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.greeting = self._ask("initialize", protocolVersion="2025-06-18", **about)
        self._say(method="notifications/initialized")

    def _say(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def _ask(self, method, **params):
        self._say(id=str(uuid.uuid4()), method=method, params=params)
        return json.loads(self.process.stdout.readline())

    def __call__(self, tool, **arguments):
        return self._ask("tools/call", name=tool, arguments=arguments)

    def name(self):
        return self("list")["result"]["structuredContent"]["you"]


def decision(hook):
    """What the hook of `Played.asks` ends with; None if it gives no answer."""
    out = hook.communicate(timeout=PATIENCE_S)[0]
    return json.loads(out)["hookSpecificOutput"]["decision"] if out else None


class Played:
    def __init__(self, device, env=None, session_id=None, cwd=None):
        self.device, self.cwd = device, cwd or device.home
        self.process = subprocess.Popen(IDLER, stdin=subprocess.PIPE)
        device._children.append(self.process)
        self.env = {"CLAUDECODE": "1", "CLAUDE_PID": str(self.process.pid), **(env or {})}
        self.session_id = session_id or str(uuid.uuid4())

    @property
    def shell(self):
        return self.env | {"CLAUDE_CODE_SESSION_ID": self.session_id}

    def payload(self, **fields):
        return json.dumps({"session_id": self.session_id, "cwd": str(self.cwd), **fields})

    def fire(self, event, **fields):
        """The hook's answer."""
        out = self.device("hook", "claude", event, input=self.payload(**fields), env=self.shell)
        return json.loads(out)["hookSpecificOutput"] if out else {}

    def asks(self, tool="Bash", flags=(), more=None, **tool_input):
        """A hook that waits for the answer to a request, which `decision` reads."""
        payload = self.payload(tool_name=tool, tool_input=tool_input, **(more or {}))
        path = self.device.home / f"payload-{uuid.uuid4()}"
        path.write_text(payload)
        with path.open() as given:
            words = "hook", "claude", "PermissionRequest", *flags
            return self.device.spawn(*words, stdin=given, env=self.shell)

    def context(self, event="PostToolBatch", **fields):
        return self.fire(event, **fields).get("additionalContext", "")

    def run(self, *args, **options):
        """hcom, in this session's shell."""
        options = {"cwd": self.cwd} | options | {"env": self.shell | options.get("env", {})}
        return self.device.run(*args, **options)

    def mcp(self, *args):
        return McpClient(self.device, *args, env=self.shell, cwd=self.cwd)

    def join(self, name):
        self.fire("SessionStart", source="startup")
        self.primer = self.run("start", "--as", name).stdout
        return self

    def client(self):
        """A connection as from a child of this session."""
        return Client(str(self.device.dir), start=False, env=self.shell)
