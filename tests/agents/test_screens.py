"""Questions that the real tools ask only in their terminal, answered from another device."""

from tests.agents.model import Run
from tests.agents.rig import with_claude, with_gemini
from tests.devices import until


def test_a_trust_dialog_and_a_prompt_of_gemini_are_answered_by_keys(rig, model):
    desk, server = rig.machine(), with_gemini(with_claude(rig.machine("server")))
    rig.pair(desk, server)
    server("config", "relay_control", "steer")
    (untrusted := server.home / "untrusted").mkdir()
    server.run("claude", "--as", "nova", "--dir", untrusted, "--ready-wait=0", code=1)
    model.on("begin", Run("touch made && echo it-ran"))
    server("hooks", "add", "gemini")
    server("gemini", "--as", "gem", "begin")

    def sees(name, words):
        until(lambda: words in desk("screen", name, code=None), f"{words!r} on {name}'s screen")

    def trusts():  # The dialog ignores keys for its first moment.
        shown = desk("screen", "nova")
        if "I trust this folder" in shown:
            desk("screen", "nova", "--keys", "Enter" if "❯ Yes" in shown else "Down")  # noqa: RUF001
        return server.status("nova") == "waiting"

    sees("nova", "I trust this folder")
    until(trusts, "nova to be ready")
    sees("gem", "Allow once")
    assert not (server.project / "made").exists()
    desk("screen", "gem", "--keys", "Enter")
    until(lambda: "=> " in desk("transcript", "gem", "--output"), "the command's output")
    assert (server.project / "made").exists()
