"""`hcom screen`, on a stand-in for a tool that asks a question before its first hook."""

import os
import sys

from tests import groups
from tests.devices import until
from tests.groups import sees
from tests.sessions.played import Played
from tests.tmux import Tmux
from tests.tui.driver import dashboard, in_loop

DOUBTER = f"""#!{sys.executable}
import json, subprocess
print("Trust this folder?")
print("got", input())
payload = json.dumps({{"session_id": "one", "transcript_path": __file__}})
hook = ["hcom", "hook", "claude", "SessionStart"]
subprocess.run(hook, input=payload, text=True, capture_output=True)
while True:
    print("got", input())
"""


@in_loop
async def test_a_launch_that_stalls_on_another_device_is_seen_and_answered(new_device):
    laptop, server = new_device("laptop"), new_device("server")
    (server.home / "claude").write_text(DOUBTER)
    (server.home / "claude").chmod(0o700)
    server.env["PATH"] += f"{os.pathsep}{server.home}"
    with Tmux(server, "cat") as tmux:
        groups.form({"laptop": laptop, "server": server})
        server("config", "relay_control", "true")
        socket = tmux("display", "-p", "#{socket_path}").strip()
        there = "--device=server", f"--terminal=tmux -S {socket} new-window -d {{cmd}}"
        stalled = laptop.run("claude", "--as", "nova", *there, "--ready-wait=0", code=1).stdout
        assert "`hcom screen nova:server`" in stalled
        sees(laptop, "nova:server")

        server("config", "relay_control", "read")
        until(lambda: "Trust this folder?" in laptop("screen", "nova"), "the question")
        assert "relay_control steer" in laptop.fails("screen", "nova", "--keys", "no", "Enter")
        server("config", "relay_control", "steer")
        for device in (laptop, server):
            agent = Played(device).join("spy")
            for keys in ((), ("--keys", "no", "Enter")):
                assert "only the human" in agent.run("screen", "nova", *keys, code=1).stderr
        assert "no key 'Entr'" in laptop.fails("screen", "nova", "--keys", "no", "Entr")
        assert (
            laptop.json("screen", "nova", "--keys", "MADEUP-1", "Enter")["agent"] == "nova:server"
        )
        until(lambda: "got MADEUP-1" in server("screen", "nova"), "the answer")
        until(lambda: server.agents()["nova"]["status"] != "inactive", "it to be ready")
        assert "typed into nova, for laptop" in server("events", "--action", "remote-control")
        for device in (laptop, server):
            assert all(b"MADEUP" not in each.read_bytes() for each in device.dir.glob("store.db*"))

        server("stop", "spy"), laptop("stop", "spy")
        async with dashboard(laptop, "agents") as ui:
            await ui.sees("nova", without=["spy"])
            ui.press("down", "v")
            await ui.sees("got MADEUP-1")
            ui.press("t")
            await ui.sees("some text")
            ui.enter("two Enter")
            await ui.sees("got two")
            server("screen", "nova", "--keys", "three", "Enter")
            await ui.sees("got three")

        server("config", "relay_control", "true")
        assert laptop("kill", "nova") == "Killed nova:server.\n"
        laptop.fails("screen", "nova")
        resumed = laptop.run("resume", "nova", there[1], "--ready-wait=0", code=1).stdout
        assert resumed.startswith("nova:server: starting")
        server("kill", "nova")
