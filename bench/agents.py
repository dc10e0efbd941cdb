"""The real Claude Code against a scripted model, in a loopback-only namespace.

    python -m bench.agents wake [OTHER_HCOM]   from `hcom send` on one device to the model's request
                                               on another, for this hcom and the other in turn
    python -m bench.agents hooks               what hooks add to a tool call, by each route

Needs `claude`, `tmux` and, for `wake`, `mosquitto` on PATH.
"""

import contextlib
import functools
import json
import operator
import queue
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from bench.lab import percentiles
from hcom.platform.files import write_atomic
from hcom.tools.claude import hooks as claude_hooks
from tests.agents.model import Call, Say
from tests.agents.rig import BROKER_PORT, Rig, program, with_claude
from tests.devices import HCOM, until

WAKES = 30
CALLS = 80
PROCESS_RUNS = 300
ECHO = {"command": "echo hello"}
IDLE_SERVER = """
import json, sys
greeting = {"protocolVersion": "2025-06-18", "capabilities": {}}
greeting["serverInfo"] = {"name": "idle", "version": "1"}
for request in map(json.loads, sys.stdin):
    result = greeting if request["method"] == "initialize" else {"content": []}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Pair:
    """Two devices of one hcom, with a shell agent on the first and Claude Code on the second."""

    def __init__(self, rig, label, executable):
        self.rig, self.executable = rig, str(executable)
        self.a, self.b = rig.machine(f"{label}-a"), with_claude(rig.machine(f"{label}-b"))
        for machine in (self.a, self.b):
            (machine.home / "bin" / "hcom").symlink_to(executable)
        self.run(self.a, "start", "--as", "luna")
        made = self.run(self.a, "relay", "new", "--broker", f"mqtt://127.0.0.1:{BROKER_PORT}")
        self.run(
            self.b, "relay", "connect", re.search(r"relay (?:join|connect) (\S{20,})", made)[1]
        )
        self.b.window("agent", "env", "HCOM_TERMINAL=here", self.executable, "claude")
        self.address = until(self._idle_agent, f"the agent of {label}")

    def run(self, machine, *args):
        return machine.shell(self.executable, *args)

    def _idle_agent(self):
        cards = json.loads(self.run(self.a, "list", "--json"))
        idle = [each for each in cards if each["status"] in ("waiting", "listening")]
        return next((each["name"] for each in idle if ":" in each["name"]), None)

    def wake(self, words):
        began = time.monotonic()
        self.run(self.a, "send", f"@{self.address}", "--name", "luna", "--", words)
        return self.rig.model.hears(words).at - began


def wake(rig, other=None):
    config = rig.root / "mosquitto.conf"
    config.write_text(f"listener {BROKER_PORT} 127.0.0.1\nallow_anonymous true\nuser root\n")
    broker = [*rig.prefix, program("mosquitto"), "-c", str(config)]
    process = subprocess.Popen(broker, stderr=subprocess.DEVNULL)
    until(lambda: f":{BROKER_PORT:04X} " in Path(f"/proc/{process.pid}/net/tcp").read_text())
    executables = {"this": HCOM} | ({"other": Path(other).resolve()} if other else {})
    pairs = {label: Pair(rig, label, path) for label, path in executables.items()}
    samples = {label: [] for label in pairs}
    for number in range(WAKES + 2):
        for label, pair in pairs.items():
            time.sleep(random.uniform(1.0, 1.4) * 2 / len(pairs))  # Idle again, and out of step.
            samples[label].append(pair.wake(f"{label}-{number:03}"))
    result = {label: percentiles(seconds[2:]) for label, seconds in samples.items()}
    if other:
        result["ratio_p50"] = round(result["this"]["p50_ms"] / result["other"]["p50_ms"], 2)
    return result


def hooks(rig):
    desk = with_claude(rig.machine())
    (desk.project / "notes").write_text("one line\n")
    desk.window("plain", "claude", "--permission-mode", "manual")
    desk("claude", "--as", "resident")
    desk("claude", "--as", "process", "--strict-mcp-config")
    desk.window("floor", "claude", "--permission-mode", "manual", "--plugin-dir", _floor(desk))
    for title in ("plain", "floor"):
        desk.sees(title, "for shortcuts")
    result = {}
    for call in (Call("Read", {"file_path": str(desk.project / "notes")}), Call("Bash", ECHO)):
        times = tool_calls(desk, ("plain", "floor", "resident", "process"), call)
        plain = times.pop("plain")
        result[call.tool] = {"plain": percentiles(plain)} | {
            f"{title}_adds_ms": round(statistics.median(map(operator.sub, each, plain)) * 1000, 2)
            for title, each in times.items()
        }
    return result | _hook_process(desk)


def _floor(desk):
    """A plugin with the same hooks, whose server does nothing: what Claude Code itself spends."""
    table = claude_hooks.table("true", resident=True)
    server = {"command": sys.executable, "args": ["-c", IDLE_SERVER]}
    files = {
        ".claude-plugin/plugin.json": {"name": "hcom"},
        ".mcp.json": {"mcpServers": {claude_hooks.SERVER: server}},
        "hooks/hooks.json": {"hooks": table},
    }
    for name, content in files.items():
        write_atomic(desk.home / "floor" / name, json.dumps(content).encode())
    return str(desk.home / "floor")


def tool_calls(desk, titles, call):
    """Each session's times from the model asking for a cheap tool to its next request.

    The sessions take turns call by call, so that all of them meet the same load.
    """
    asked = {title: queue.Queue() for title in titles}
    turn = {title: threading.Semaphore(0) for title in titles}

    def step(title, heard):
        asked[title].put(heard.at)
        turn[title].acquire()
        return call

    for title in titles:

        def last(heard, title=title):
            asked[title].put(heard.at)
            return Say()

        desk.rig.model.on(f"{call.tool}-{title}", *[functools.partial(step, title)] * CALLS, last)
        desk.submit(title, f"{call.tool}-{title}")
        asked[title].get(timeout=30)
    times = {title: [] for title in titles}
    for _ in range(CALLS):
        for title in random.sample(titles, len(titles)):
            time.sleep(0.03)  # For the last one to finish drawing.
            began = time.monotonic()
            turn[title].release()
            times[title].append(asked[title].get(timeout=30) - began)
    return times


def _hook_process(desk):
    """One hook of a joined agent, which changes its status, against an empty Python program."""
    session = desk.session("process")
    env = desk.env | {"HCOM_LAUNCH": session["token"], "CLAUDE_PID": str(session["host"])}
    payload = json.dumps({"session_id": session["session_id"], "tool_name": "Read"}).encode()
    samples = {"hook": [], "empty": []}
    for event in ("PreToolUse", "PostToolBatch") * (PROCESS_RUNS // 2):
        programs = {
            "hook": [HCOM, "hook", "claude", event],
            "empty": [sys.executable, "-c", "pass"],
        }
        for label, argv in programs.items():
            began = time.perf_counter()
            subprocess.run(argv, env=env, input=payload, stdout=subprocess.DEVNULL, check=True)
            samples[label].append(time.perf_counter() - began)
    assert desk.status("process") == "thinking"
    assert not (desk.dir / "hooks.log").exists()
    hook, empty = (statistics.median(samples[label]) * 1000 for label in ("hook", "empty"))
    return {
        "hook_process_ms": round(hook, 2),
        "empty_python_ms": round(empty, 2),
        "process_ratio": round(hook / empty, 2),
    }


if __name__ == "__main__":
    scenario = {"wake": wake, "hooks": hooks}.get("".join(sys.argv[1:2])) or sys.exit(__doc__)
    with contextlib.closing(Rig()) as made:
        try:
            print(json.dumps({sys.argv[1]: scenario(made, *sys.argv[2:])}))
        except AssertionError:
            print(*(machine.describe() for machine in made.machines), sep="\n", file=sys.stderr)
            raise
