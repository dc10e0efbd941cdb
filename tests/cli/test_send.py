import json
import os
import select

import pytest

from hcom import platform
from hcom.ipc import START_LOCK_FILE
from tests.devices import until
from tests.systems import WINDOWS


@pytest.fixture
def team(hcom):
    hcom.join("nova")
    hcom("start", "--as", "luna", "--tag", "dev")
    hcom("start", "--as", "rex", "--tag", "dev")
    return hcom


def recipients(device, *args, **options):
    return sorted(one["name"] for one in device.json("send", *args, **options)["recipients"])


def test_addresses(team):
    everyone = ["dev-luna", "dev-rex", "nova"]
    here = team.agents()["nova"]["device"]
    for args, expected in [
        (["@NOVA hi"], ["nova"]),
        (["@nova", "@luna", "two", "words"], ["dev-luna", "nova"]),
        ([f"@nova:{here.upper()}", "hi"], ["nova"]),
        (["@dev hi"], ["dev-luna", "dev-rex"]),
        (["@dev- hi", "--name", "rex"], ["dev-luna"]),
        (["@dev-luna hi"], ["dev-luna"]),
        (["@all hi"], everyone),
        (["hello"], everyone),
        (["hello", "--name", "nova"], ["dev-luna", "dev-rex"]),
        (["this is @nova", "--name", "nova"], ["dev-luna", "dev-rex"]),
        (["thanks, @nova! and @nobody"], ["nova"]),
        (["write to bob@example.com about `@nova`"], everyone),
        (["--", "@dataclass", "@property"], everyone),
        (["@nova", "--", "@luna"], ["nova"]),
        (["@bigboss done", "--name", "nova"], ["bigboss"]),
    ]:
        assert recipients(team, *args) == expected, args


def test_a_mistake_is_refused_and_sends_nothing(team):
    for args, code, words in [
        (["@nvoa hi"], 1, "Did you mean @nova?"),
        (["@nova @nobody hi"], 1, "nobody is called @nobody"),
        (["use @dataclass here"], 1, "put -- before"),
        (["@nova:mars hi"], 1, "@nova:mars"),
        (["@", "hi"], 1, "bare @"),
        (["", "hi"], 1, "empty"),
        (["@nova"], 1, "empty"),
        (["@nova", "--", " "], 1, "empty"),
        (["@nova", "use", "grep", "-q", "here"], 2, "middle of the text"),
        (["@nova", "run", "df", "-h"], 2, "put -- before"),
        (["@nova", "- a list"], 2, "put -- before"),
        (["nova", "--", "hi"], 2, "only @recipients"),
        (["@nova", "caf\udce9"], 1, "not UTF-8"),
        (["@nova hi", "--name", "nvoa"], 1, "Did you mean nova?"),
        (["@nova hi", "--name", ""], 1, "no agent ''"),
        (["hi", "--reply-to", "999"], 1, "no message #999"),
        (["hi", "--thread", ""], 1, "thread's name"),
        (["ok", "--intent", "ack"], 1, "--reply-to"),
        (["hi", "--intent", "shout"], 2, "request"),
        (["@nova", "--file", "missing.txt"], 1, "cannot read missing.txt"),
    ]:
        assert words in team.fails("send", *args, code=code), args
    assert "HCOM_RELAY " in team.fails("send", "hi", env={"HCOM_RELAY": "mqtt://127.0.0.1:1"})
    assert team.lines("events", "--type", "message") == []


def test_a_name_that_is_also_a_tag_must_be_spelt_out(team):
    team.join("dev")
    assert "@dev- (the tag)" in team.fails("send", "@dev hi")
    assert recipients(team, "@" + team.agents()["dev"]["address"], "hi") == ["dev"]


def test_an_oversized_message_is_refused_and_one_at_the_limit_arrives_whole(hcom):
    hcom.join("nova")
    assert "65536 bytes" in hcom.fails("send", "@nova", input="é" * 32769)
    assert "65536 bytes" in hcom.fails("send", "@nova", "--file", "/dev/zero")
    big = "x" * 1024 * 1024
    hcom("send", "@nova", input=big, env={"HCOM_MAX_MESSAGE_SIZE": str(len(big))})
    assert hcom.texts("nova") == [big]


def test_a_file_saved_on_windows_reads_as_a_clean_one(hcom):
    hcom.join("nova", "luna")
    (hcom.home / "note.txt").write_bytes(b"\xef\xbb\xbf@nova one\r\ntwo\r\n")
    assert recipients(hcom, "--file", "note.txt") == ["nova"]
    assert hcom("listen", "--name", "nova").endswith(": @nova one\n  | two\n")


def test_several_lines_arrive_byte_for_byte_and_one_loses_its_end(hcom):
    hcom.join("nova")
    for piped in ("-a\r\n+b \n\n", "\n one\ntwo", "one\r\n", "\ufeffa\nb\n"):
        hcom("send", "@nova", input=piped)
    assert hcom.texts("nova") == ["-a\r\n+b \n\n", "\n one\ntwo", "one", "a\nb\n"]


def test_a_reply_goes_to_the_author_in_the_same_thread(team):
    asked = team.json("send", "@nova why?", "--name", "rex", "--thread", "t", "--intent", "request")
    assert recipients(team, "so", "--name", "nova", "--reply-to", asked["event_id"]) == ["dev-rex"]
    (reply,) = team.mail("rex")
    assert (reply["from"], reply["thread"], reply["reply_to"]) == ("nova", "t", asked["event_id"])
    assert recipients(team, "more", "--thread", "t", "--name", "luna") == ["dev-rex", "nova"]


def test_wait_succeeds_only_once_the_mail_is_handed_over(hcom):
    hcom.join("nova")
    assert "has not been delivered" in hcom.fails("send", "--wait", "0", "@nova one", code=3)
    sender = hcom.spawn("send", "--wait", "@nova two", "--json")
    until(lambda: hcom.agents()["nova"]["unread_count"] == 2)
    assert sender.poll() is None
    assert hcom.texts("nova") == ["@nova one", "@nova two"]
    assert json.loads(sender.communicate()[0])["recipients"][0]["state"] == "delivered"
    assert sender.returncode == 0


def test_wait_reply_prints_the_answer_and_leaves_other_mail(team):
    asker = team.spawn("send", "@nova ready?", "--wait-reply")
    (question,) = team.mail("nova")
    team("send", "@bigboss unrelated", "--name", "rex")
    team("send", "yes", "--name", "nova", "--reply-to", question["event_id"])
    assert asker.communicate()[0].endswith("nova -> bigboss: yes\n")
    assert team.texts() == ["@bigboss unrelated"]


def test_mail_to_an_agent_that_stops_is_undeliverable_and_the_sender_is_told(team):
    sender = team.spawn("send", "@nova hi", "--name", "rex", "--wait", "--json")
    until(lambda: team.agents()["nova"]["unread_count"])
    team("stop", "nova")
    assert json.loads(sender.communicate()[0])["recipients"][0]["state"] == "undeliverable"
    assert sender.returncode == 3
    assert "could not be delivered to nova" in team.texts("rex")[0]
    team.join("nova")
    assert team.mail("nova", wait=0) == []


def test_a_person_can_be_answered_under_any_name_used_but_never_an_agents(team):
    team("send", "@nova LGTM", env={"HCOM_SENDER_NAME": "reviewer"})
    assert team.mail("nova")[0]["from"] == "reviewer"
    team("send", "@reviewer thanks", "--name", "nova")
    assert team.texts() == ["@reviewer thanks"]
    team("send", "--from", "ci", "@nova built")
    assert team.mail("nova")[0]["from"] == "ci"
    assert "cannot speak as the human" in team.fails("send", "-b", "--name", "nova", "hi")
    assert "agent's name" in team.fails("send", "hi", env={"HCOM_SENDER_NAME": "Nova"})


@pytest.mark.skipif(WINDOWS, reason="Windows cannot select on a pipe")
def test_text_from_a_slow_non_blocking_pipe_is_not_cut(hcom):
    hcom.join("nova")
    theirs, ours = os.pipe()
    os.set_blocking(theirs, False)
    sender = hcom.spawn("send", "@nova", stdin=theirs)
    for part in (b"one ", b"two"):
        os.write(ours, part)
        until(lambda: not select.select([theirs], [], [], 0)[0], "it to be read")
    os.close(ours)
    os.close(theirs)
    assert sender.wait() == 0
    assert hcom.texts("nova") == ["one two"]


@pytest.mark.skipif(WINDOWS, reason="Windows starts no program with a stream closed")
def test_a_closed_standard_input_is_an_error_and_no_hang(hcom):
    assert "it is closed" in hcom.fails("send", "@bigboss", preexec_fn=lambda: os.close(0))


def test_adding_to_a_note_to_oneself_is_no_broadcast(team):
    note = team.json("send", "@bigboss", "private")["event_id"]
    assert recipients(team, "--reply-to", note, "more") == ["bigboss"]


def test_wait_reply_ends_when_the_recipient_stops(team):
    asker = team.spawn("send", "@nova", "there?", "--wait-reply")
    team.mail("nova")
    team("stop", "nova")
    assert "has no answer" in asker.communicate(timeout=30)[1]
    assert asker.returncode == 3


def test_a_send_that_was_stored_never_exits_1(hcom):
    hcom.join("nova")
    with open("/dev/full", "w") as full:
        assert "cannot write" in hcom.fails("send", "@nova one", stdout=full, code=3)
        hcom.run("send", "@nova two", stdout=full, stderr=full, code=3)
    unread, written = os.pipe()
    os.close(unread)
    hcom.run("send", "@nova three", stdout=written, code=3)
    os.close(written)
    sender = hcom.spawn("send", "@nova four", "--wait")
    until(lambda: hcom.agents()["nova"]["unread_count"] == 4)
    hcom("daemon", "stop")
    assert sender.wait(30) == 3
    hcom.fails("send", "@nobody five", code=1)
    assert len(hcom.texts("nova")) == 4


@pytest.mark.parametrize("successor", [True, False])
def test_a_send_whose_daemon_dies_after_storing_it_is_not_doubled(hcom, successor):
    hcom.join("nova")
    sender = hcom.spawn("send", "@nova once", "--wait")
    until(lambda: hcom.agents()["nova"]["unread_count"])
    store = hcom.dir / "store.db"
    with platform.locked(hcom.dir / START_LOCK_FILE):
        hcom.kill_daemon()
        if not successor:
            store.rename(hcom.home / "aside")
            store.mkdir()
    if not successor:
        assert "could not start" in sender.communicate(timeout=30)[1]
        store.rmdir()
        (hcom.home / "aside").rename(store)
    assert hcom.texts("nova") == ["@nova once"]
    assert sender.wait(30) == (0 if successor else 3)


def test_a_tag_or_agent_cannot_take_the_mail_of_a_person_of_that_name(team):
    team("config", "sender_name", "dev")
    assert "@bigboss (the human)" in team.fails("send", "--name", "rex", "@dev done")
    assert "agent's name" in team.fails("config", "sender_name", "nova")
    (team.dir / "config.toml").write_text('[preferences]\nsender_name = "nova"\n')
    assert "@bigboss (the human)" in team.fails("send", "--name", "rex", "@nova done")
    address = team.agents()["nova"]["address"]
    assert recipients(team, "--name", "rex", f"@{address} done") == ["nova"]
