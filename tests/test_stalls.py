"""No input and no background work holds up another command, or fills the daemon's memory.

Nothing here is timed. Work that must not need the store's lock is run while another thread holds
it, other work is counted, and a pattern that took quadratic time would run for hours.
"""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hcom as api
from bench.lab import peak_mb
from hcom import ipc, model_text, store, text
from hcom.chat import history, mail, mentions, search
from hcom.chat.history import Filter
from hcom.chat.sending import Outgoing
from hcom.cli.parsing import _SPAN
from hcom.errors import BadInput
from hcom.git.remotes import public_address
from hcom.tools import echoes, transcripts
from tests.board.rig import Site
from tests.devices import PATIENCE_S, alive, until
from tests.systems import moves_open_files

MB = 1_048_000


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path / "site")) as made:
        made.nova = made.join("nova", tmp_path)
        yield made


def send(site, *texts):
    batch = [Outgoing(each, ["nova"]) for each in texts]
    return site.hub.chat.send(site.caller(site.hub.home), site.hub.agents.human(), "*", batch)


def found(site, word):
    return [line.data["text"] for line in site.hub.history.recent(Filter(words=[word]), 99)]


def test_a_subscription_misses_nothing_when_names_change_within_a_batch(site):
    hub = site.hub
    subscriber = site.join("luna", hub.home)
    hub.subscriptions.add(subscriber, Filter(senders=["nova"], words=["deployed"]), once=False)
    with hub.store.transaction():  # As in catching up.
        hub.chat.send(site.caller(hub.home), site.nova, "*", [Outgoing("deployed", ["bigboss"])])
        hub.agents.table.id_for("laptop", "another", "nova")
    (notice,) = hub.mail.peek(subscriber, 9)
    assert "deployed" in notice.text


def test_patterns_take_linear_time():
    with pytest.raises(BadInput, match="at most 512 characters"):
        mentions.scan("@nova" + "." * MB + "x")
    assert mentions.scan("@nova" + "." * MB).required == ("nova",)
    with pytest.raises(BadInput, match="at most 5000 @mentions"):
        mentions.scan(" ".join(f"@n{number}" for number in range(5001)))
    assert model_text.defused("<" + " " * MB).startswith("<")
    assert not _SPAN.fullmatch("1" * MB + "x")
    assert transcripts.mail_in("[hcom mail #1]\n" + "[#1\n" * MB) == ""
    assert transcripts.split_tagged("<a>x</a></a>" + "<a>" * MB, "a") == (
        "</a>" + "<a>" * MB,
        ["x"],
    )
    assert not echoes.printed_messages("echo HCOM_SEND:", "HCOM_SEND:" + " " * MB + "x")
    assert public_address("https://host" + "/" * MB + "!") == ""


def test_text_that_is_scanned_in_slices_is_escaped_whole():
    assert model_text.defused("< /system-" * 20_000) == "&lt; /system-" * 20_000
    assert text.printable("a\x1b" * 50_000) == "a\\u001b" * 50_000


def test_a_scan_goes_on_while_a_writer_holds_the_lock(site):
    held, sql = site.hub.store, "SELECT count(*) FROM events WHERE kind = 'message'"
    with ThreadPoolExecutor() as pool, held.transaction():
        send(site, "uncommitted")
        assert pool.submit(held.scanned, sql).result(PATIENCE_S) == [(0,)]
        assert held.scanned(sql) == [(1,)]


def test_indexing_writes_nothing_to_the_store(site):
    send(site, "a needle", "hay")
    before = site.hub.store.change_count
    assert site.hub.history.index.extend()
    assert (site.hub.store.change_count, found(site, "needle")) == (before, ["a needle"])


@pytest.mark.parametrize("fate", ["deleted", "damaged", "another store's"])
def test_a_search_is_right_whatever_became_of_the_index(site, tmp_path, fate):
    index, path = site.hub.history.index, site.hub.home / search.FILE_NAME
    (last,) = send(site, "a needle")
    index.extend()
    if fate == "deleted":
        path.unlink()
    elif fate == "damaged":
        path.write_bytes(b"junk" * 1000)
    else:
        with contextlib.closing(Site(tmp_path / "other")) as other:
            other.join("nova", tmp_path)
            send(other, "hay")
            other.hub.history.index.extend()
        (other.hub.home / search.FILE_NAME).replace(path)
    assert found(site, "needle") == ["a needle"]
    index.extend()
    assert (index.reach(), found(site, "needle")) == (last, ["a needle"])


def test_a_search_crosses_every_window_and_page(site, monkeypatch):
    for module, name in (search, "MAX_SIFTED"), (history, "MAX_SIFTED"), (history, "SCAN_WINDOW"):
        monkeypatch.setattr(module, name, 3)
    monkeypatch.setattr(history, "PAGE_CHARACTERS", 1)
    texts = [f"{'needle' if number % 3 else 'hay'} {number}" for number in range(30)]
    send(site, *texts)
    site.hub.history.index.extend(17)
    needles = [each for each in texts if "needle" in each]
    for count in range(len(needles) + 2):
        lines = site.hub.history.recent(Filter(words=["needle"]), count)
        assert [line.data["text"] for line in lines] == needles[::-1][:count][::-1]


def test_a_batch_is_stored_in_steps_and_a_late_failure_tells_what_went(site, monkeypatch):
    monkeypatch.setattr(store, "STEP_S", 0)
    batch = [Outgoing("one", ["nova"]), Outgoing("two", ["nova"]), Outgoing("x", reply_to=99)]
    ids = site.hub.chat.send(site.caller(site.hub.home), site.hub.agents.human(), "*", batch)
    assert (len(ids), site.mail(site.nova)) == (2, ["one", "two"])


def test_a_batch_with_an_unknown_recipient_sends_nothing(site, monkeypatch):
    monkeypatch.setattr(store, "STEP_S", 0)
    batch = [Outgoing("@nova one"), Outgoing("@nobody two")]
    with pytest.raises(api.HcomError, match="nobody is called"):
        site.hub.chat.send(site.caller(site.hub.home), site.hub.agents.human(), "*", batch)
    assert site.mail(site.nova) == []


def test_the_backlog_of_an_agent_that_stops_is_returned_in_steps(site, monkeypatch):
    monkeypatch.setattr(mail, "MAX_ENDED", 2)
    send(site, *"abcde")
    site.hub.agents.stop(site.nova, "it left")
    unread = [site.hub.agents.get(site.nova.id).unread]
    while site.hub.mail.end_leftovers():
        unread.append(site.hub.agents.get(site.nova.id).unread)
    assert unread == [3, 1, 0]


def test_many_edits_of_an_item_are_not_each_a_replay(site, tmp_path, monkeypatch):
    def edit(device, **fields):
        device.board.ledger.record(device.hub.agents.human().actor, "set", key, **fields)

    ledger, key = site.board.ledger, site.board.ledger.free_key()
    ledger.record(site.nova.actor, "add", key, title="an item")
    with contextlib.closing(Site(tmp_path / "other")) as other:
        other.hear(site)
        replays, replay = [], ledger._replayed
        monkeypatch.setattr(ledger, "_replayed", lambda key: replays.append(key) or replay(key))
        ledger.record(site.nova.actor, "claim", key)
        edit(other, state="dropped", text="not wanted")
        for number in range(100):
            edit(other, summary=f"summary {number}")
            edit(site, title=f"title {number}")
        assert not replays
        site.hear(other)
    item = ledger.item(key)
    assert (item.title, item.summary, item.state) == ("title 99", "summary 99", "dropped")
    assert len(replays) == 1
    assert site.board.views.row(key).note_count == 1
    assert "no longer yours" in site.hub.mail.peek(site.nova, 999)[-1].text


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_batches_and_reads_stream(hcom, monkeypatch):
    hcom.join("nova")
    hcom("config", "max_message_size", 1024 * 1024)
    monkeypatch.setenv("HCOM_DIR", str(hcom.dir))
    before = peak_mb(hcom.daemon_pid())
    assert len(api.send_many(itertools.repeat("x" * MB, 60), "nova")) == 60
    assert [len(line.data["text"]) for line in api.events(60)] == [MB] * 60
    assert len(hcom.lines("watch", "--logs")) == 60
    assert len(api.Participant("nova").listen(0)) == 2
    assert peak_mb(hcom.daemon_pid()) - before < 50
    with pytest.raises(api.HcomError, match=r"the first 4 were sent.*empty"):
        api.send_many(["x" * MB] * 5 + [""], "nova")


def test_an_answer_for_a_model_clips_long_texts(site, monkeypatch):
    monkeypatch.setattr(history, "RECENT_CHARACTERS", 10)
    send(site, "short", "far too long")
    short, long = (line.data for line in site.hub.history.recent(Filter(), 2))
    assert ("clipped" in short, long["text"], long["clipped"]) == (False, "far t", True)


@moves_open_files
def test_deleting_the_daemons_files_makes_no_second_one(hcom):
    def delete():
        for path in (*hcom.dir.glob("daemon.*"), hcom.dir / ipc.START_LOCK_FILE):
            path.unlink(missing_ok=True)

    first = hcom.json("daemon", "start")["pid"]
    delete()
    assert hcom.json("daemon", "start")["pid"] == first
    delete()
    hcom("daemon", "stop")
    until(lambda: not alive(first), "the daemon to stop")
