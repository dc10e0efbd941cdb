"""A question that a real tool asks only in its terminal, answered from another device."""

from functools import partial

from tests.agents.rig import START_S, trust_the_folder, until, with_claude


def test_a_trust_dialog_is_answered_by_keys(rig):
    desk, server = rig.machine(), with_claude(rig.machine("server"))
    rig.pair(desk, server)
    server("config", "relay_control", "steer")
    (untrusted := server.home / "untrusted").mkdir()
    server.run("claude", "--as", "nova", "--dir", untrusted, "--ready-wait=0", code=1)
    look, press = partial(desk, "screen", "nova"), partial(desk, "screen", "nova", "--keys")
    until(lambda: "I trust this folder" in look(code=None), "the dialog", timeout=START_S)
    trust_the_folder(look, press, lambda: server.status("nova") == "waiting")
