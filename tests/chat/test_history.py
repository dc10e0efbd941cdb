import time
from contextlib import closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcom.agents.records import Life
from hcom.chat import search
from hcom.chat.history import Filter
from hcom.chat.records import Message
from hcom.chat.subscriptions import Subscription
from hcom.daemon.background import index_if_quiet
from hcom.daemon.wiring import assemble
from hcom.errors import BadInput
from hcom.eventlog.records import Actor
from tests.devices import until

TEXT = st.text('abS ß"%*\\\n日本-', min_size=1, max_size=12)


def say(hub, text):
    hub.events.emit(Message(ts=time.time(), by=Actor("human", "bigboss"), text=text, to=[]))


@pytest.fixture
def hub(tmp_path):
    with closing(assemble(tmp_path)) as made:
        yield made


def test_a_search_finds_the_same_however_much_is_indexed(hub):
    hub.store.db.execute("PRAGMA synchronous = OFF")

    @settings(max_examples=40, deadline=None)
    @given(st.lists(TEXT, min_size=1, max_size=8), st.data())
    def check(texts, data):
        hub.history.index.extend()
        hub.archives.clear()  # Earlier examples are now indexed, and out of view.
        for text in texts:
            say(hub, text)
        hub.history.index.extend(data.draw(st.integers(0, len(texts))))
        source = data.draw(st.sampled_from(texts)).upper()
        words = source[data.draw(st.integers(0, 3)) :].split() or ["absent"]
        found = hub.history.recent(Filter(words=words), 100)
        expected = [t for t in texts if all(w.casefold() in t.casefold() for w in words)]
        assert [line.data["text"] for line in found] == expected

    check()


def test_the_index_catches_up_only_once_the_history_is_quiet(hub, monkeypatch):
    monkeypatch.setattr(search, "WORTH_INDEXING", 1)
    say(hub, "hello")
    index_if_quiet(hub)
    assert hub.history.index.reach() == 0
    index_if_quiet(hub)
    until(lambda: hub.history.index.reach() == 1)


def test_an_event_that_is_malformed_or_breaks_its_handler_holds_up_no_other(hub):
    hub.events.register(Life, lambda entry, body: 1 / 0)
    life = Life(ts=0, by=Actor("a", "nova"), action="created")
    message = Message(ts=0, by=Actor("a", "nova"), text="fine", to=[])
    with hub.store.transaction():
        hub.events.apply("peer", b"1", "message", b'{"text": 5}')
        hub.events.apply("peer", b"2", "from-the-future", b"\xff")
        hub.events.apply("peer", b"3", "life", msgspec.json.encode(life))
        hub.events.apply("peer", b"4", "message", msgspec.json.encode(message))
    assert len(hub.history.recent(Filter(words=["fine"]), 9)) == 1
    assert len(hub.store.all("SELECT * FROM unapplied")) == 2


def test_a_listener_that_fails_costs_neither_the_write_nor_the_other_listeners(hub):
    heard = []
    hub.events.recorded.connect(lambda *_: hub.store.one("no SQL"), lambda *_: heard.append(1))
    say(hub, "hello")
    assert (len(hub.history.recent(Filter(), 9)), heard) == (1, [1])


def test_a_bad_search_is_bad_input_and_a_stored_one_stops_no_write(hub):
    huge = Filter(words=["x" * 60_000])
    with pytest.raises(BadInput, match="at most"):
        hub.subscriptions.add(hub.agents.human(), huge, once=False)
    hub.subscriptions._insert(Subscription("sub-old", hub.agents.human().id, huge, False))
    say(hub, "hello")
    assert len(hub.history.recent(Filter(), 9)) == 1
