"""A real agent under `hcom acp`. tests/tools/test_acp.py has the client's edge cases."""

from tests.agents.drivers import ERRAND, QUESTION
from tests.agents.kimi import bash, with_kimi
from tests.agents.model import Call, Say
from tests.agents.rig import START_S
from tests.devices import alive, until


def test_kimi_is_steered_resumed_and_forked(rig, model):
    desk = with_kimi(rig.machine())
    desk("config", "auto_approve", "true")

    def request(words):
        return until(lambda: [one for one in desk.pending() if words in one["detail"]])[0]

    model.on(
        "the word is pelican",
        Call("mcp__hcom__send", {"text": "@bigboss by MCP"}),
        bash("hcom send @bigboss -- 'unasked'"),
        Call("Write", {"path": str(desk.project / "notes.txt"), "content": "new notes"}),
        Call("AskUserQuestion", {"questions": [QUESTION]}),
        bash("touch denied"),
        bash("echo $$ > pid; touch began; sleep 1000"),
    )
    desk("acp", "kimi", "--as", "nova", "the word is pelican", "--ready-wait", START_S)
    desk("approve", request("new notes")["id"])
    assert desk.letters() == [("nova", "@bigboss by MCP"), ("nova", "unasked")]
    desk("answer", request("Which colour?")["id"], "Blue")
    model.hears('"Blue"')
    desk("deny", request("touch denied")["id"], "use make instead")
    model.hears("use make instead")
    desk("approve", request("touch began")["id"])
    until((desk.project / "began").exists, "the command to begin")
    assert "Interrupted" in desk("interrupt", "nova")
    until(lambda: not alive(int((desk.project / "pid").read_text())), "the command to end")
    assert not (desk.project / "denied").exists()

    def with_mail_waiting(_):
        desk("send", "@nova for the parent")
        return bash("hcom listen 0")

    model.on("now delegate", Call("Agent", ERRAND | {"subagent_type": "coder"}))
    model.on("an errand", with_mail_waiting)
    desk("send", "@nova now delegate")
    desk("approve", request("hcom listen 0")["id"])  # Its arguments are not stated.
    model.hears("its mail is kept for it")
    assert "pelican" in model.hears("for the parent").everything
    desk.reaches("nova", "waiting")
    assert desk("events", "--file", "notes.txt", "--agent", "nova")

    def with_mail_meanwhile(_):
        desk("send", "@nova in its own turn")
        desk.reaches("nova", "thinking")
        return Say("summed up")

    def in_background(words, result, *then):
        def report(_):
            desk.reaches("nova", "waiting")
            return Say(result)

        errand = {"prompt": f"find {words}", "subagent_type": "coder", "run_in_background": True}
        model.on(f"start {words}", Call("Agent", ERRAND | errand))
        model.on(f"find {words}", report)
        model.on(result, *then)
        desk("send", f"@nova start {words}")

    in_background("one", "first result", bash("touch unprompted"), Say("taken up"))
    desk("approve", request("touch unprompted")["id"])
    until(lambda: "taken up" in desk("transcript", "nova"), "its own turn's words")
    desk.reaches("nova", "waiting")
    in_background("two", "second result", with_mail_meanwhile)
    model.hears("in its own turn")
    desk.reaches("nova", "waiting")

    for name, words in (("nova", ["resume", "nova"]), ("luna", ["fork", "nova", "--as", "luna"])):
        desk("kill", "nova")
        desk(*words, f"remember, {name}?", "--ready-wait", START_S)
        heard = model.hears(f"remember, {name}?")
        assert "pelican" in heard.everything and f"You are {name}" in heard.new
        desk.reaches(name, "waiting")
    assert "pelican" in desk("transcript", "luna", "all")
    assert "remember, luna" not in desk("transcript", "nova", "all")
