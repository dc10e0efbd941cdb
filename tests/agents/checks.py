"""What the conformance suite checks, the same for every tool. Each check is given a `Trial`."""

import os
import re
import signal
import threading

import psutil

from hcom import tools
from hcom.tools.abilities import Can
from tests.agents.model import Call, Fail, Say
from tests.agents.rig import RETYPE_S, starts_up, until
from tests.devices import PATIENCE_S, alive

# Codex keeps a command running past its turn once it has lived a moment.
ENDLESS = "echo $$ > pid; sleep 1; touch endless; tail -f /dev/null"


def held_until(name):
    return f"until [ -e {name} ]; do sleep .1; done"


def sends_by_mcp(trial):
    trial.tell("use your tool", Call(trial.tool.send_tool, {"text": "@bigboss by MCP"}))
    assert trial.sender_of("by MCP") == "nova"
    trial.rests()


def wakes(trial):
    desk = trial.desk
    if not trial.headless:
        desk.type("nova", "half a thought")
    (desk.project / "secret.txt").write_text("not for the model")
    trial.model.on("what is left", Say("only the docs, @all"))
    assert "only the docs, @all" in trial.reply_to("what is left in `cat @secret.txt ` now?")
    heard = trial.model.hears("what is left").everything
    assert "You are nova" in heard and "not for the model" not in heard
    trial.rests()
    if not trial.headless:
        desk.sees("nova", "half a thought")
        assert not trial.model.all("half a thought")
        desk.press("nova", "C-u")


def takes_mail_mid_turn(trial):
    """The mail is nearly as long as the adapter says that its tool carries whole."""
    desk, events = trial.desk, tools.get(trial.tool.name).events
    line = f"{'漢<>' * 20}\n"
    lines = (events.context_limit - 1500) // events.size(f"  | {line}")
    command = f'touch began; {held_until("go")}; echo "HCOM_SEND:@bigboss echoed"'
    trial.tell("work slowly", trial.tool.run(command))
    trial.allow("touch began")
    trial.makes("began")
    desk.reaches("nova", "executing")
    sent = desk.json("send", f"@nova meanwhile\n{line * lines}")["event_id"]
    (desk.project / "go").touch()
    heard = trial.model.hears("meanwhile").new
    assert "HCOM_SEND:@bigboss echoed" in heard and "[hcom mail" in heard
    assert heard.count("漢") == 20 * lines
    trial.rests()
    assert len(trial.model.all("meanwhile")) == 1
    assert desk.states(sent) == {"nova": "delivered"}
    assert trial.sender_of("echoed") == "nova"


def shows_responding(trial):
    thought, enough = threading.Event(), threading.Event()
    trial.tell("ramble", lambda _: thought.wait(PATIENCE_S) and Say("well\n\n", until=enough))
    trial.desk.reaches("nova", "thinking")
    thought.set()
    trial.desk.reaches("nova", "responding")
    enough.set()
    trial.rests()


def asks_for_approval(trial):
    desk, person, tool = trial.desk, trial.person, trial.tool
    notes = desk.project / "notes.txt"
    safe = tool.run("hcom send @bigboss -- 'unasked'")
    trial.tell("ask first", safe, tool.write(notes), tool.run("touch denied"))
    edit = trial.request("+hi")
    assert (edit["agent"].partition(":")[0], edit["kind"]) == ("nova", "permission")
    assert "notes.txt" in edit["detail"] + edit["summary"] and not notes.exists()
    assert desk.status("nova") == "blocked" and trial.sender_of("unasked") == "nova"
    person("approve", "nova")
    person("deny", trial.request("touch denied")["id"], "use make instead")
    trial.model.hears("use make instead")
    trial.rests()
    assert notes.read_text() == "hi\n" and not (desk.project / "denied").exists()
    assert desk("events", "--file", "notes.txt", "--agent", "nova")
    if not trial.headless:
        trial.tell("at the desk", tool.run(f"touch typed; {held_until('seen')}"))
        request = trial.request("touch typed")
        assert "approval" in desk.json("send", "@nova while blocked")["recipients"][0]["note"]
        tool.say_yes(desk, "nova")
        trial.makes("typed")
        trial.has_no_request()
        desk.reaches("nova", "executing")
        assert "in its terminal" in person.fails("deny", request["id"])
        (desk.project / "seen").touch()
        trial.model.hears("while blocked")
        trial.rests()


def asks_questions(trial):
    trial.tell("pick one", trial.tool.question)
    question = trial.request("Which colour?")
    assert (question["kind"], question["options"]) == ("question", ["Red", "Blue"])
    if trial.tool.asks_by_form:
        assert "is not a choice" in trial.person.fails("answer", question["id"], "Teal")
        trial.person("answer", question["id"], "blue")
        trial.model.hears("responded: Blue")
    else:
        trial.person("answer", question["id"], "Teal")
        trial.model.hears("Teal")
    trial.rests()


def is_interrupted(trial):
    desk, person = trial.desk, trial.person
    trial.tell("never end", trial.tool.run(ENDLESS))
    trial.allow("touch endless")
    trial.makes("endless")
    if trial.asks:
        trial.model.on("wrong branch", trial.tool.run("touch unwanted"))
    assert "Interrupted nova" in person("interrupt", "nova", "wrong branch")
    until(lambda: not alive(int((desk.project / "pid").read_text())), "the command to end")
    trial.model.hears("wrong branch")
    if trial.asks:
        unwanted = trial.request("touch unwanted")
        person("interrupt", "nova")
        trial.has_no_request()
        assert "is over" in person.fails("approve", unwanted["id"])
    trial.rests()
    assert not (desk.project / "unwanted").exists()


def has_a_transcript(trial):
    def entries():
        found = trial.desk.lines("transcript", "nova", "all", "--output")
        return [(one["role"], one["text"], one.get("output", "")) for one in found]

    trial.tell("one last word", Say("that is all"))
    trial.rests()
    found = until(lambda: ("assistant", "that is all", "") in (now := entries()) and now)
    typed = [text for role, text, _ in found if role == "user"]
    assert typed[0] == "first words" and not any("[hcom mail" in t or "You are" in t for t in typed)
    assert ("assistant", "only the docs, @all", "") in found
    assert [role for role, text, _ in found if "what is left" in text] == ["peer"]
    if trial.claims(Can.MID_TURN_MAIL):
        assert [role for role, text, _ in found if "meanwhile" in text] == ["peer"]
        assert any("touch began" in text and "echoed" in output for _, text, output in found)


def delegates(trial):
    """Whether or not a subagent has a name, it cannot take the mail of its parent."""
    desk, model, tool = trial.desk, trial.model, trial.tool
    named = trial.claims(Can.SUBAGENTS)

    def with_mail_for_the_parent(_):
        desk("send", "@nova for the parent")
        return tool.run("hcom listen 0")

    def with_mail_for_the_child(heard):
        if named:
            (name,) = (name for name, card in desk.agents().items() if card["parent"] == "nova")
            primer = f"You are {name}, a subagent of nova"
            assert primer in heard.everything or not tool.primes_subagents
            desk("send", f"@{name} for the child")
        return Call(tool.send_tool.replace("send", "inbox"), {})

    steps = [with_mail_for_the_parent, with_mail_for_the_child]
    steps.append(tool.run("hcom send @bigboss -- 'from below'"))
    # Under --session, the second asks nothing.
    runs = 2 if trial.headless and tool.allows_for_session else 1
    steps += [tool.run("mktemp below.XXX")] * runs
    model.on("an errand", *steps, *tool.last_steps_of_a_subagent)
    trial.tell("now delegate", tool.delegation)
    sender = trial.sender_of("from below")
    assert (sender != "nova") == named
    if tool.asks_for_a_headless_subagent or not trial.headless:
        assert tool.allows_for_session or not trial.request("mktemp below")["for_session"]
        trial.allow("mktemp below", *["--session"] * (runs - 1))
    until(lambda: len(list(desk.project.glob("below.*"))) == runs, "the subagent's commands")
    model.hears("for the parent")
    until(lambda: sender == "nova" or sender not in desk.agents(), "the subagent to end")
    if tool.news_of_a_subagent:  # The next mail would ride on that turn, and not begin its own.
        model.hears(tool.news_of_a_subagent)
    trial.rests()
    assert ["first words" in each.everything for each in model.all("for the parent")] == [True]
    if named:
        assert ["first words" in each.everything for each in model.all("for the child")] == [False]


def reads_attachments(trial):
    """At the path that it was told, with nobody asked, and nobody else's."""
    desk, model, read = trial.desk, trial.model, trial.tool.read
    desk.join("vera")
    (desk.home / "logs").mkdir()
    (desk.home / "logs" / "build.log").write_text("meant for nova")
    (desk.home / "private.txt").write_text("meant for vera")
    desk("send", "@vera", "--attach", desk.home / "private.txt")
    private = desk.mail("vera")[0]["attachments"][0]["path"]
    before = set(desk.project.iterdir())
    desk("send", "@nova", "--attach", desk.home / "logs")
    told = re.search(r"\(folder, 10 KB\) at (\S+)", model.hears('attached "logs"').new)[1]
    trial.rests()
    refusal = trial.tool.refusal_to_read
    others = [] if refusal is None else [read(private)]
    trial.tell("read them", read(f"{told}/build.log"), *others)
    model.hears("meant for nova")
    if refusal:
        model.hears(refusal)
    elif others:
        trial.person("deny", trial.request(os.path.dirname(private))["id"], "not yours")
        model.hears("not yours")
    trial.rests()
    assert not model.all("meant for vera") and set(desk.project.iterdir()) == before


def notices_esc(trial):
    desk = trial.desk
    trial.tell("go on and on", Say("on and on and so\n\n", until=(never := threading.Event())))
    desk.sees("nova", "on and on and so")
    trial.tool.press_esc(desk, "nova")
    assert not trial.rests()["status_detail"]
    never.set()
    trial.tell("after Esc")
    trial.rests()


def has_mail_once_after_a_turn_that_was_cut_short(trial):
    """Some tools drop such a turn from the conversation, and others keep it."""
    desk, model, never = trial.desk, trial.model, threading.Event()
    desk("send", "@nova riding along", "--intent", "ack")
    model.on("think hard", lambda _: never.wait(PATIENCE_S) and Say())
    if trial.headless:
        desk("send", "@nova think hard")
    else:
        trial.tool.submit(desk, "nova", "think hard")
    assert "riding along" in model.hears("think hard").new
    desk("interrupt", "nova")
    trial.rests()
    never.set()
    if not trial.headless:
        desk.press("nova", "C-u")
    for words in ("what came?", "what else came?"):
        assert trial.tell(words).everything.count("riding along") == 1
        trial.rests()


def reports_api_errors(trial):
    trial.model.on("try again", Fail(even_in_mail=True))
    assert "scripted failure" in trial.reply_to("try again")
    trial.model.forget("try again")
    if trial.headless and trial.tool.ends_at_a_headless_error:
        trial.desk.reaches("nova", None)
        return
    assert "API error" in trial.rests()["status_detail"]
    trial.tell("after the error")
    trial.rests()


def carries_on(trial, name, *words):
    trial.tool.launch(trial.desk, name, *words)
    trial.model.on(f"remember, {name}?", Say(trial.tool.last_answer))
    trial.desk("send", f"@{name} remember, {name}?")
    heard = trial.first_request(f"remember, {name}?").everything
    assert "only the docs" in heard and f"You are {name}" in heard
    trial.desk.reaches(name, "waiting")
    return trial.desk.session(name)["session_id"]


def resumes(trial):
    desk, before = trial.desk, trial.desk.session("nova")
    os.kill(before["pid"], signal.SIGKILL)
    desk.reaches("nova", None)
    assert desk.json("list", "nova")[0]["status"] == "inactive"
    until(lambda: "nova" not in desk.windows(), "its window to close")
    until(lambda: not alive(before["host"]), "the tool to follow its launcher")
    assert carries_on(trial, "nova", "resume", "nova") == before["session_id"]
    until(lambda: "remember, nova?" in desk("transcript", "nova"), "the transcript to go on")


def keeps_its_name_in_a_new_session(trial):
    desk, tool = trial.desk, trial.tool
    desk.sees("nova", tool.last_answer)
    tool.start_afresh(desk, "nova")
    trial.model.on("a fresh start", Say("fresh indeed"))
    tool.submit(desk, "nova", "a fresh start")
    try:
        until(lambda: trial.model.all("a fresh start"), timeout=RETYPE_S)
    except AssertionError:  # The Enter came while it still dropped keys.
        desk.press("nova", "Enter")
    desk.sees("nova", "fresh indeed")
    trial.rests()
    heard = trial.tell("are you there").everything
    assert "You are nova" in heard and "only the docs" not in heard


def forks(trial):
    copy = carries_on(trial, "luna", "fork", "nova", "--as", "luna", *trial.tool.options_of_a_fork)
    assert copy != trial.desk.session("nova")["session_id"]
    assert "remember, luna" not in trial.desk("transcript", "nova")


def is_killed(trial):
    desk = trial.desk
    firsts = [desk.session(name)["pid"] for name in ("nova", "luna") if name in desk.agents()]
    below = [each for pid in firsts for each in psutil.Process(pid).children(recursive=True)]
    pids = [*firsts, *(each.pid for each in below)]
    desk("kill", "all")
    assert pids and not any(map(alive, pids))
    assert desk.windows() == ["cat"]


def joins(trial):
    desk, tool = trial.desk, trial.tool
    desk("hooks", "add", tool.name)
    desk.window("plain", tool.name, *tool.by_hand)
    tool.let_in_by_hand(desk, "plain")
    starts_up(desk, "plain", tool.input_box)
    trial.model.on("join in", tool.run("hcom start --as kiwi"), Say("I have joined"))
    tool.submit(desk, "plain", "join in")
    assert "[hcom]" not in trial.first_request("join in").everything
    tool.allow_joining(desk, "plain")
    trial.model.hears("You are kiwi")
    assert desk.reaches("kiwi", "waiting")["tool"] == tool.name
    desk("send", "@kiwi welcome")
    if not tool.is_woken_by_hand:
        tool.submit(desk, "plain", "look for mail")
    trial.model.hears("@kiwi welcome")
    desk.reaches("kiwi", "waiting")
