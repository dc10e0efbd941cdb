"""An agent on the server is unblocked and steered from the laptop, with each real tool."""

import re

import pytest

from tests.agents.codex import answer, first_codex, submit, trust_hooks, with_codex
from tests.agents.model import Call, Fail, Run, Say
from tests.agents.rig import with_claude, with_gemini, with_opencode
from tests.devices import alive, until

# Codex keeps a command running past its turn once it has lived a moment.
LONG = "echo $$ > pid; sleep 1; touch began; sleep 100"
COLOURS = [{"label": name, "description": f"Paint it {name}"} for name in ("Red", "Blue")]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": COLOURS}


class Claude:
    question = Call("AskUserQuestion", {"questions": [QUESTION | {"multiSelect": False}]})
    delegation = Call("Agent", {"description": "help", "prompt": "an errand"})
    run = Run

    def launch(self, server, mode):
        with_claude(server)("claude", "--as", "nova", *mode)

    def edit(self, path):
        return Call("Write", {"file_path": str(path), "content": "hi\n"})

    def say_yes(self, server):
        server.sees("nova", "Do you want to proceed?")
        answer(server, "nova", "Do you want to proceed?")


class Codex:
    question = Call("request_user_input", {"questions": [QUESTION | {"id": "colour"}]})
    errand = {"task_name": "kid", "message": "an errand", "fork_turns": "none"}  # noqa: RUF012
    delegation = Call("collaboration.spawn_agent", errand)

    def launch(self, server, mode):
        options = "-s", "read-only", "--enable", "default_mode_request_user_input"
        first_codex(with_codex(server), "first" if mode else "nova", *options)
        if mode:  # Its hooks can be trusted only in a terminal.
            server("kill", "first")
            server("codex", "--as", "nova", *mode, *options)

    def run(self, command, **more):
        asks = {"sandbox_permissions": "require_escalated", "justification": "to work"}
        return Call("exec_command", {"cmd": command, "login": False, **asks, **more})

    def edit(self, path):
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+hi\n*** End Patch\n")

    def say_yes(self, server):
        answer(server, "nova", "Would you like to run")


class OpenCode:
    question = Call("question", {"questions": [QUESTION]})
    errand = {"description": "x", "prompt": "an errand", "subagent_type": "general"}  # noqa: RUF012
    delegation = Call("task", errand)
    run = Run

    def launch(self, server, mode):
        with_opencode(server, permission={"bash": "ask", "edit": "ask"})
        server("opencode", "--as", "nova", *mode)

    def edit(self, path):
        return Call("write", {"filePath": str(path), "content": "hi\n"})

    def say_yes(self, server):
        answer(server, "nova", "Permission required")


def waiting_on(machine, words):
    def found():
        return next((each for each in machine.json("pending") if words in each["detail"]), None)

    return until(found, f"a request with {words!r}")


def reply_to(machine, words):
    sent = machine("send", f"@nova {words}", "--intent", "request", "--wait-reply", "30")
    return sent.splitlines()[-1]


@pytest.fixture
def devices(rig):
    laptop, server = rig.machine("laptop"), rig.machine("server")
    rig.pair(laptop, server)
    server("config", "relay_control", "steer")
    return laptop, server


@pytest.mark.parametrize("mode", [[], ["--headless"]], ids=["terminal", "headless"])
@pytest.mark.parametrize("tool", [Claude(), Codex(), OpenCode()], ids=lambda t: type(t).__name__)
def test_approve_deny_answer_and_interrupt_from_another_device(devices, model, tool, mode):
    laptop, server = devices
    tool.launch(server, mode)
    laptop.reaches("nova:server", "waiting")
    project = server.project

    steps = tool.edit(project / "notes.txt"), tool.run("touch allowed"), tool.run("touch denied")
    model.on("@nova work", *steps, tool.question, tool.run(LONG))
    laptop("send", "@nova work")
    edit = waiting_on(laptop, "+hi")
    assert (edit["agent"], edit["kind"]) == ("nova:server", "permission")
    assert "notes.txt" in edit["detail"] and not (project / "notes.txt").exists()
    laptop("approve", edit["id"])
    waiting_on(laptop, "touch allowed")
    laptop("approve", "nova")
    laptop("deny", waiting_on(laptop, "touch denied")["id"], "use make instead")
    model.hears("use make instead")
    if isinstance(tool, Codex):  # It keeps no output for a command that was denied.
        until(lambda: "(denied" in laptop("transcript", "nova", "--output"))
    question = waiting_on(laptop, "Which colour?")
    assert (question["kind"], question["options"]) == ("question", ["Red", "Blue"])
    laptop("answer", question["id"], "Teal")
    model.hears("Teal")
    laptop("approve", waiting_on(laptop, "sleep 100")["id"])
    until((project / "began").exists, "the long command to begin")
    assert (project / "notes.txt").read_text() == "hi\n" and (project / "allowed").exists()
    assert not (project / "denied").exists()

    model.on("wrong branch", tool.run("touch unwanted"))
    assert "Interrupted nova:server" in laptop("interrupt", "nova", "STOP, wrong branch")
    until(lambda: not alive(int((project / "pid").read_text())), "the long command to end")
    unwanted = waiting_on(laptop, "touch unwanted")
    laptop("interrupt", "nova")
    until(lambda: not server.json("pending"), "the interrupted request to go")
    assert "is over" in laptop.fails("approve", unwanted["id"])
    server.reaches("nova", "waiting")

    model.on("what is left?", Say("only the docs, @all"))
    assert "only the docs, @all" in reply_to(laptop, "what is left?")
    server.reaches("nova", "waiting")
    model.on("try again", Fail(even_in_mail=True))
    assert "scripted failure" in reply_to(laptop, "try again")
    model.forget("try again")
    server.reaches("nova", "waiting")

    if not mode:
        model.on("at the desk", tool.run("touch typed; until [ -e go ]; do sleep .05; done"))
        laptop("send", "@nova at the desk")
        first = waiting_on(laptop, "touch typed")
        tool.say_yes(server)
        until((project / "typed").exists, "the terminal's answer to work")
        until(lambda: not laptop.json("pending"), "the request to go")
        assert "in its terminal" in laptop.fails("deny", first["id"])
        (project / "go").touch()
        server.reaches("nova", "waiting")

    runs = 2 if mode else 1  # Under --session, the second asks nothing.
    model.on("@nova delegate", tool.delegation)
    model.on("an errand", *[tool.run("mktemp below.XXX")] * runs)
    laptop("send", "@nova delegate")
    below = waiting_on(laptop, "mktemp below")
    laptop("approve", below["id"], *["--session"] * bool(mode))
    until(lambda: len(list(project.glob("below.*"))) == runs, "the subagent's commands")
    assert not (project / "unwanted").exists()


def test_a_plain_codex_on_the_shared_server_keeps_an_earlier_turns_command(rig, model):
    desk, tool = with_codex(rig.machine()), Codex()
    desk("hooks", "add", "codex")
    desk.window("one", "codex")
    trust_hooks(desk, "one")
    model.on("join us", tool.run("hcom start --as nova"))
    desk.sees("one", "GPT-6-Sol")
    submit(desk, "one", "join us")
    answer(desk, "one", "Would you like to run")
    desk.reaches("nova", "waiting")
    model.on("@nova serve", tool.run("echo $$ > server; sleep 1000", yield_time_ms=500))
    desk("send", "@nova serve")
    desk("approve", waiting_on(desk, "> server")["id"])
    desk.reaches("nova", "waiting")

    model.on("@nova work", tool.run("touch denied"), tool.run(LONG))
    desk("send", "@nova work")
    desk("deny", waiting_on(desk, "touch denied")["id"], "use make instead")
    model.hears("use make instead")
    desk("approve", waiting_on(desk, "touch began")["id"])
    until((desk.project / "began").exists, "the long command to begin")
    assert "Interrupted" in desk("interrupt", "nova")
    until(lambda: not alive(int((desk.project / "pid").read_text())), "the long command to end")
    assert alive(int((desk.project / "server").read_text()))


def test_claude_codes_plan_and_two_subagents_asking_at_once(rig, model):
    desk = with_claude(rig.machine())
    desk("claude", "--as", "nova")
    errands = [Call("Agent", {"description": "x", "prompt": f"errand {n}"}) for n in "ab"]

    def write_plan(heard):
        path = re.search(r"/\S+/plans/\S+\.md", heard.everything)[0]
        return Call("Write", {"file_path": path, "content": "# Paint\nAll of it."})

    model.on(
        "@nova plan", Call("EnterPlanMode", {}), write_plan, Call("ExitPlanMode", {}), *errands
    )
    for name in "ab":
        model.on(f"errand {name}", Run(f"touch {name}"))
    desk("send", "@nova plan")
    plan = waiting_on(desk, "All of it.")
    assert plan["kind"] == "plan"
    desk("approve", plan["id"])
    requests = {name: waiting_on(desk, f"touch {name}") for name in "ab"}
    assert len({each["agent"] for each in requests.values()} - {"nova"}) == 2
    assert (requests["a"]["parent"], requests["a"]["summary"]) == ("nova", "touch a")
    assert "nova has 2 requests" in desk.fails("approve", "nova")

    desk.sees("nova", "Do you want to proceed?")
    first, second = "ab" if "touch a" in desk.screen("nova").rpartition("Bash command")[2] else "ba"
    assert f"Answer {requests[first]['id']} first" in desk.fails("approve", requests[second]["id"])
    desk("deny", requests[first]["id"], "not that one")
    model.hears("not that one")
    assert desk.json("pending") == [requests[second]]
    desk.sees("nova", f"touch {second}")
    answer(desk, "nova", "Do you want to proceed?")
    until((desk.project / second).exists)
    until(lambda: not desk.json("pending"), "the request to go")
    assert not (desk.project / first).exists()


def test_gemini_clis_prompt_is_shown_and_its_turn_is_interrupted(devices, model):
    laptop, server = devices
    with_gemini(server)("hooks", "add", "gemini")
    model.on("begin", Run("touch began; sleep 100"))
    server("gemini", "--as", "nova", "begin")
    request = waiting_on(laptop, "touch began; sleep 100")
    laptop("approve", request["id"])
    until((server.project / "began").exists)
    until(lambda: not laptop.json("pending"), "the request to go")
    assert "Interrupted" in laptop("interrupt", "nova")
    assert server.status("nova") == "waiting"


def test_a_headless_gemini_cli_answers_with_its_last_words(rig, model):
    desk = with_gemini(rig.machine())
    desk("hooks", "add", "gemini")
    desk("gemini", "--as", "nova", "--headless")
    desk.reaches("nova", "waiting")
    model.on("what is left?", Say("only the docs"))
    assert "only the docs" in reply_to(desk, "what is left?")
