"""A turn's last words answer the request that began it, and nothing else."""

import json
import os

import pytest

from hcom import tools
from hcom.model_text import DOORBELL
from hcom.sessions.handover_machine import Offer
from hcom.sessions.turn_origin import TurnOrigin
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session, SessionOrigin
from hcom.tools.transcripts import TranscriptEntry
from tests.sessions.played import Played

END = HookEvent(HookKind.TURN_END)


def prompt(origin, words="", carried=(), *, idle):
    origin.hear(HookEvent(HookKind.PROMPT, prompt=words, by_person=True), carried, was_idle=idle)


@pytest.mark.parametrize("words, began_by", [(DOORBELL, [7]), ("my own business", ())])
def test_mail_in_a_prompts_answer_began_the_turn_only_after_a_doorbell(words, began_by):
    origin = TurnOrigin()
    prompt(origin, words, idle=True)
    origin.offered(Offer.MID_TURN, [7])
    origin.hear(HookEvent(HookKind.AFTER_TOOL), (), was_idle=False)
    origin.offered(Offer.MID_TURN, [8])
    assert origin.hear(END, (), was_idle=False) == began_by
    assert origin.hear(END, (), was_idle=True) == ()


def test_a_turn_whose_beginning_may_have_been_missed_was_begun_by_nobody():
    origin = TurnOrigin()
    origin.doubt()
    for began_by in ((), [7]):
        prompt(origin, carried=[7], idle=True)
        assert origin.hear(END, (), was_idle=False) == began_by


@pytest.mark.parametrize(
    "roles, began_by",
    [
        ("user assistant peer tool assistant", [7]),
        ("peer", [7]),
        ("user tool peer assistant", ()),
        ("user peer assistant", ()),
        ("user assistant", ()),
        ("assistant peer user assistant", ()),
    ],
)
def test_only_mail_that_follows_a_finished_turn_ends_the_doubt(roles, began_by):
    origin = TurnOrigin()
    origin.doubt()
    prompt(origin, carried=[7], idle=True)
    numbered = enumerate(roles.split(), 1)
    origin.read([TranscriptEntry("", at, role, "[#7 m-1] hi", "") for at, role in numbered])
    assert origin.hear(END, (), was_idle=False) == began_by


def test_the_first_request_after_a_restart_is_answered(hcom):
    nova, path = Played(hcom).join("nova"), hcom.home / "transcript.jsonl"
    nova.fire("Stop")
    hcom("daemon", "stop")
    sent = hcom.json("send", "@nova status?", "--intent", "request")["event_id"]
    mail = f"[hcom mail #{sent}]\n[#{sent} m-1] status?\n[hcom mail #{sent}]"
    path.write_text(json.dumps({"type": "user", "message": {"content": mail}}))
    nova.fire("UserPromptSubmit", prompt=mail, transcript_path=str(path))
    nova.fire("Stop", last_assistant_message="all is well", transcript_path=str(path))
    assert "all is well" in hcom("events", "--type", "message")


def test_claude_code_is_not_taken_for_idle_while_the_hook_with_its_error_may_come(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("hcom.tools.claude.hooks._HOOK_DUE_S", 600)
    (state := tmp_path / "sessions" / "7.json").parent.mkdir()
    state.write_text('{"status": "idle"}')
    transcript = str(tmp_path / "projects" / "shop" / "s.jsonl")
    session = Session(1, "claude", SessionOrigin.LAUNCH, host=7, transcript=transcript)
    probe = tools.get("claude").events.probe
    assert probe(session, 0) is None
    os.utime(state, (1, 1))
    assert probe(session, 0) is HookKind.INTERRUPTED


@pytest.mark.parametrize(
    ("last", "opened", "kind"),
    [("tool_use", 101, HookKind.BLOCKED), ("tool_use", 160, None), ("text", 101, None)],
)
def test_a_dialog_of_claude_code_blocks_it_only_if_a_call_opened_it(tmp_path, last, opened, kind):
    (state := tmp_path / "sessions" / "7.json").parent.mkdir()
    state.write_text('{"status": "waiting", "waitingFor": "dialog open"}')
    os.utime(state, (opened, opened))
    (path := tmp_path / "projects" / "shop" / "s.jsonl").parent.mkdir(parents=True)
    path.write_text(json.dumps({"type": "assistant", "message": {"content": [{"type": last}]}}))
    session = Session(1, "claude", SessionOrigin.LAUNCH, host=7, transcript=str(path))
    assert tools.get("claude").events.probe(session, 100) is kind


def test_only_the_turn_that_a_request_began_answers_it(hcom):
    nova = Played(hcom).join("nova")
    hcom.join("luna", "bystander")

    def turn(*prompts, intent="request", end="Stop", sends=()):
        sent = hcom.json("send", "@nova status?", "--intent", intent, "--name", "luna")["event_id"]
        for words in prompts:
            nova.fire("UserPromptSubmit", prompt=words or f"[hcom mail #{sent}]")
        for words in sends:
            nova.run("send", words)
        nova.fire(end, last_assistant_message="my words, @bystander")
        mail = hcom.mail("luna", wait=0)
        return [(each["text"], each["reply_to"] == sent) for each in mail if each["from"] == "nova"]

    nova.fire("Stop")
    assert turn("") == turn("", end="StopFailure") == [("my words, @bystander", True)]
    assert turn("my own business", "") == turn("", "my own business") == []
    assert turn("", intent="inform") == []
    assert turn("", sends=["@luna fine"]) == [("@luna fine", False)]
    assert hcom.mail("bystander", wait=0) == []
