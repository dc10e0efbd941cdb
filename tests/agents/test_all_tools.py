"""Every tool in one conversation. Seven are launched, and two join from a connected folder."""

import re

import pytest

from hcom.operations import agents
from tests.agents.codex import trust_hooks, with_codex
from tests.agents.drivers import Copilot, Kilo, Pi, Qwen
from tests.agents.kimi import bash, with_kimi
from tests.agents.model import ARM, CACHED, READ, WRITTEN, Run
from tests.agents.rig import START_S, starts_up, with_claude, with_gemini, with_opencode
from tests.devices import alive, until


def idle(machine, tool):
    """The name of that tool's agent. Polling with a process would slow the tools that start."""

    def find():
        cards = client.call(agents.cards)
        return next((one for one in cards if (one.tool, one.status) == (tool, "waiting")), None)

    with machine.client() as client:
        return until(find, f"{tool} to be idle", timeout=START_S).name.partition(":")[0]


@pytest.mark.timeout(600)  # It starts nine tools.
def test_a_message_goes_round_all_eight_tools_and_an_acp_agent_over_two_devices(rig, model):
    desk = with_gemini(rig.machine("desk"), wakeable=True)
    laptop = with_opencode(rig.machine("laptop"))
    rig.pair(desk, laptop)
    for machine in (desk, laptop):
        machine("connect")
    model.on("stand by", ARM)
    desk.window("gemini", "gemini", "--yolo", "stand by")
    laptop.window("opencode", "opencode", "--agent", "plan")
    more = {"kira": (Kilo(), desk), "pia": (Pi(), laptop)}
    more |= {"quin": (Qwen(), desk), "cora": (Copilot(), laptop)}
    orders = {"cleo": (with_claude(desk), "claude"), "cody": (with_codex(laptop), "codex")}
    for name, (tool, machine) in more.items():
        tool.install(machine)
        orders[name] = machine, tool.name, *tool.unasked
    orders["kim"] = with_kimi(desk), "acp", "kimi"
    launches = {
        name: machine.spawn(*words, "--as", name, "--ready-wait", START_S)
        for name, (machine, *words) in orders.items()
    }
    starts_up(laptop, "cody", "Trust all and continue")
    trust_hooks(laptop, "cody")
    for name, launch in launches.items():
        out, errors = launch.communicate()
        assert out.startswith(f"{name}: ready"), out + errors
    until(lambda: model.all("moved to background"), "Gemini CLI's courier", timeout=START_S)
    gemini, opencode = idle(laptop, "gemini"), idle(desk, "opencode")
    for machine, tool, *_ in orders.values():
        idle(laptop if machine is desk else desk, tool)

    # Each hop but Kimi's crosses the relay, and each wakes an idle agent.
    ring = ["cleo", "cody", gemini, opencode, *more, "kim", "cleo", "bigboss"]
    homes = dict(zip(ring[:9], (desk, laptop) * 5, strict=False))
    runs = {name: tool.run for name, (tool, _) in more.items()} | {"kim": bash}
    batons = [f": @{name} baton {hop}" for hop, name in enumerate(ring)]
    for hop, name in enumerate(ring[1:]):
        command = f'echo "HCOM_SEND:@{name} baton {hop + 1}" || echo "HCOM_SEND:@bigboss untrue"'
        model.on(batons[hop], runs.get(ring[hop], Run)(command))
    desk("send", "@cleo baton 0")
    for baton in batons[:-1]:
        model.hears(baton)
    letters = until(lambda: [each for each in desk.mail() if "baton" in each["text"]])
    assert [(each["from"], each["text"]) for each in letters] == [("cleo", "@bigboss baton 10")]
    for hop, (sender, machine) in enumerate(homes.items(), 1):
        heard = model.hears(batons[hop])
        assert f"You are {ring[hop]}" in heard.everything
        assert f"] {sender if sender == 'kim' else f'{sender}:{machine.name}'} " in heard.new
    assert "Plan mode" in model.hears(batons[3]).new
    whole = re.compile(" peer: .*=> .*baton", re.DOTALL)
    for name, machine in homes.items():
        until(lambda m=machine, n=name: whole.search(m("transcript", n, "--output")), name)

    assert not desk.lines("events", "--search", "untrue")

    def usage():
        found = desk.json("usage")["agents"]
        return all(each["context_tokens"] for each in found) and found

    used = until(usage, "every tool's usage")
    assert len(used) == 9
    for each in used:
        counts = [each[f"{kind}_tokens"] for kind in ("input", "cached", "output")]
        if each["name"] == "kim":  # It tells its client only how full its context is.
            assert counts == [None] * 3 and each["context_window"]
        else:
            assert counts == [counts[0] // READ * n for n in (READ, CACHED, WRITTEN)], each
        assert each["context_tokens"] == READ + WRITTEN, each

    laptop("config", "relay_control", "true")
    assert "baton 1" in desk("transcript", "cody:laptop")
    pid = laptop.session("cody")["pid"]
    desk("kill", "cody:laptop")
    assert not alive(pid)
