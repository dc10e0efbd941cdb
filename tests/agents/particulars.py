"""What only one tool does, checked on the agents that the conformance suite has started anyway.

Whatever needs a launch of its own is in that tool's test file.
"""

import sys
import threading
from collections import defaultdict

import psutil

from tests.agents import checks
from tests.agents.model import Call, Fail, Run, Say
from tests.agents.rig import until
from tests.devices import PATIENCE_S, alive

# By tool, whether it is headless, and the check that they follow.
AFTER = defaultdict(list)
PLAN_MODE = "Plan mode"
_ASK_FOR_SESSIONS = """
import http.client, sys
server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
server.request("GET", "/session")
print(server.getresponse().status)
"""


def after(check, tool, *, headless):
    def register(step):
        AFTER[tool, headless, check].append(step)
        return step

    return register


@after(checks.notices_esc, "claude", headless=False)
def claude_is_idle_after_esc_in_a_command_which_fires_no_hook(trial):
    desk = trial.desk
    trial.model.on("run on", Run("touch begun && tail -f /dev/null"))
    desk.submit("nova", "run on")
    trial.allow("touch begun")
    trial.makes("begun")
    assert desk.reaches("nova", "executing")["status_detail"] == "Bash"
    desk("send", "@nova behind the command")
    desk.press("nova", "Escape")
    trial.model.hears("behind the command")
    trial.rests()
    assert not list(desk.dir.glob("hooks.log"))


@after(checks.asks_for_approval, "codex", headless=False)
def codex_notes_a_denied_command_in_its_transcript(trial):
    until(lambda: "(denied" in trial.desk("transcript", "nova", "--output"))


@after(checks.reports_api_errors, "codex", headless=False)
def codex_reports_an_error_which_fires_no_hook_to_a_new_daemon(trial):
    """And answers the request that comes after such an error and a restart."""
    for words, step, answer in (
        ("once more", Fail(even_in_mail=True), "scripted failure"),
        ("one last try", Say("it worked"), "it worked"),
    ):
        trial.desk("daemon", "stop")
        trial.model.on(words, step)
        assert answer in trial.reply_to(words)
        trial.model.forget(words)
        trial.rests()


@after(checks.joins, "codex", headless=True)
def a_plain_codex_is_steered_and_keeps_an_earlier_turns_command(trial):
    desk, model, run = trial.desk, trial.model, trial.tool.run
    (desk.project / "endless").unlink()
    model.on("@kiwi serve", run("echo $$ > server; sleep 1000", yield_time_ms=500))
    desk("send", "@kiwi serve")
    trial.allow("> server")
    desk.reaches("kiwi", "waiting")

    model.on("@kiwi work", run("touch denied"), run(checks.ENDLESS))
    desk("send", "@kiwi work")
    desk("deny", trial.request("touch denied")["id"], "use ninja instead")
    model.hears("use ninja instead")
    trial.allow("touch endless")
    trial.makes("endless")
    assert "Interrupted" in desk("interrupt", "kiwi")
    until(lambda: not alive(int((desk.project / "pid").read_text())), "the command to end")
    assert alive(int((desk.project / "server").read_text()))


@after(checks.wakes, "gemini", headless=False)
def gemini_keeps_its_users_rules_and_settings(trial):
    woken = trial.tell("look back", Run("hcom events"))
    assert "You write the tests" in woken.everything and "hcom hook gemini courier" in woken.new
    trial.model.hears("denied by policy")
    trial.rests()
    trial.desk.sees("nova", "gemini-2.5-pro")


@after(checks.wakes, "gemini", headless=False)
def gemini_keeps_its_users_answer_from_a_request_that_waited(trial):
    desk, model, asked = trial.desk, trial.model, threading.Event()
    model.on("between us", lambda _: asked.wait(PATIENCE_S) and Say("a private answer"))
    model.on("how is it going", Say("going well"))
    trial.tool.submit(desk, "nova", "between us")
    model.hears("between us")
    desk("send", "@nova how is it going", "--intent", "request")
    asked.set()
    assert trial.sender_of("going well") == "nova"
    assert not any("private" in text for _, text in trial.letters)
    trial.rests()


@after(checks.delegates, "gemini", headless=False)
def a_subagent_of_gemini_echoes_as_itself_and_its_parent_goes_on_as_itself(trial):
    last, echo = trial.tool.last_steps_of_a_subagent, 'echo "HCOM_SEND:@bigboss said below"'
    trial.model.on("an errand", Run(echo), *last)
    trial.tell("delegate again", trial.tool.delegation, Run(echo.replace("below", "above")))
    assert trial.sender_of("said below") != "nova" == trial.sender_of("said above")
    trial.rests()


@after(checks.notices_esc, "gemini", headless=False)
def gemini_is_idle_after_esc_in_an_mcp_call_and_after_an_error(trial):
    desk = trial.desk
    trial.tell("hang on", Call("mcp_hcom_wait", {}))
    until(lambda: desk.agents()["nova"]["status_detail"] == "mcp_hcom_wait", "the wait")
    desk.sees("nova", "wait (hcom")
    desk.press("nova", "Escape")
    trial.rests()
    trial.tell("break down", lambda _: Fail())
    desk.sees("nova", "scripted failure")
    trial.rests()
    assert trial.tell("start up again").everything.count("@nova break down") == 1
    trial.rests()


@after(checks.wakes, "gemini", headless=True)
def gemini_gets_mail_again_that_it_dropped_after_an_error(trial):
    trial.tell("break down", lambda _: Fail())
    trial.rests()
    assert trial.tell("start up again").everything.count("@nova break down") == 1
    trial.rests()


@after(checks.joins, "gemini", headless=True)
def a_plain_gemini_that_cannot_be_woken_says_so(trial):
    desk = trial.desk
    until(lambda: "`hcom doctor` names" in desk("list"), "list to point to the fix")
    assert "cannot be woken" in desk("send", "@kiwi waiting mail")
    assert "experimental.modelSteering" in desk("doctor", code=None)
    desk.submit("plain", "/quit")
    desk.reaches("kiwi", None)


def _switch_mode(desk, title, mode):
    def input_box():
        return [line for line in desk.screen(title).splitlines() if "┃" in line][-1]

    desk.press(title, "Tab")
    until(lambda: mode in input_box(), f"{mode} in the input box")


@after(checks.reports_api_errors, "opencode", headless=False)
def a_mode_picked_with_tab_counts_with_no_prompt_in_between(trial):
    for mode in ("Plan", "Build", "Plan"):
        _switch_mode(trial.desk, "nova", mode)
        words = f"turn number {len(trial.model.heard)}"
        heard = trial.tell(words)
        assert ("Plan mode ACTIVE" in heard.new) == (mode == "Plan")
        trial.rests()


@after(checks.asks_questions, "copilot", headless=False)
def the_form_of_an_mcp_server_is_answered_too(trial):
    trial.tell("fill it in", Call("f-form", {}))
    trial.allow("form")
    trial.person("answer", trial.request("Where?")["id"], "Staging")
    trial.model.hears("form got accept s.")
    trial.rests()


@after(checks.resumes, "opencode", headless=False)
def opencode_resumes_in_its_mode(trial):
    assert PLAN_MODE in trial.model.hears("remember, nova?").new


@after(checks.has_a_transcript, "opencode", headless=True)
def mail_survives_a_result_that_opencode_cuts(trial):
    desk = trial.desk

    def before_a_long_result(_):
        desk("send", "@nova not cut off")
        return Call("hcom_events", {"id": long})

    long = desk.json("send", "@nova", "z" * 60_000, "--wait")["event_id"]
    trial.rests()
    trial.tell("read it again", before_a_long_result)
    trial.model.hears("not cut off")
    trial.rests()


@after(checks.delegates, "opencode", headless=True)
def a_subagent_of_opencode_sends_by_mcp_and_edits_as_itself(trial):
    desk = trial.desk
    (desk.project / "old.txt").write_text("hi\n")
    edit = Call("edit", {"filePath": "old.txt", "oldString": "hi", "newString": "ho"})
    trial.model.on("an errand", Call("hcom_send", {"text": "@bigboss my own"}), edit)
    trial.tell("delegate again", trial.tool.delegation)
    sender = trial.sender_of("my own")
    request = trial.request("+ho")
    assert (request["agent"], request["parent"]) == (sender, "nova")
    assert "hcom_send" in desk("transcript", sender)
    desk("approve", request["id"])
    trial.rests()
    assert desk("events", "--file", "old.txt")


@after(checks.forks, "gemini", headless=True)
def gemini_is_left_no_empty_file_for_which_it_would_delete_a_session(trial):
    for name in ("nova", "luna"):
        short_id = trial.desk.session(name)["session_id"][:8]
        assert len([*trial.desk.home.glob(f".gemini/tmp/*/chats/session-*-{short_id}.jsonl")]) == 1


@after(checks.forks, "opencode", headless=True)
def a_headless_opencode_keeps_its_mode_its_folder_and_its_port_to_itself(trial):
    desk = trial.desk
    assert PLAN_MODE in trial.model.hears("remember, luna?").new
    assert "keeps a session in its folder" in desk.fails("fork", "nova", "--dir", desk.home)
    port = psutil.Process(desk.session("nova")["pid"]).cmdline()[-1]
    assert desk.shell(sys.executable, "-c", _ASK_FOR_SESSIONS, port) == "401\n"


@after(checks.joins, "opencode", headless=True)
def a_plain_opencode_follows_a_new_session_and_its_mode(trial):
    desk, model = trial.desk, trial.model
    assert "hcom" not in model.hears("join in").everything
    trial.tool.start_afresh(desk, "plain")
    desk.submit("plain", "think it over")
    assert PLAN_MODE not in model.hears("think it over").new
    desk.reaches("kiwi", "waiting")
    _switch_mode(desk, "plain", "Plan")
    until(lambda: desk.session("kiwi").get("mode") == "normal plan", "its mode to be reported")
    desk("send", "@kiwi ping")
    woken = model.hears("@kiwi ping")
    assert PLAN_MODE in woken.new and "join in" not in woken.everything
    assert "You are kiwi" in woken.everything
    desk.submit("plain", "/exit")
    desk.reaches("kiwi", None)


@after(checks.wakes, "qwen", headless=True)
def qwen_gets_angle_brackets_as_sent_or_is_told_where_to_read_them(trial):
    code = "def f() -> List<int>: a && b"
    trial.desk("send", "--", code)
    assert code in trial.model.hears("def f()").new
    trial.rests()
    trial.model.on("def g()", Call("mcp__hcom__events", {}))
    trial.desk("send", "@nova def g() -> int")
    assert "read it as it was sent" in trial.model.hears("def g()").new
    trial.model.hears("def g() -> int")
    trial.rests()
