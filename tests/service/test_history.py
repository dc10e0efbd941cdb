import time
from contextlib import closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcom.chat import search
from hcom.chat.history import Filter
from hcom.daemon.wiring import Service
from hcom.events.records import Actor, Life, Message
from tests.devices import until

TEXT = st.text('abS ß"%*\\\n日本-', min_size=1, max_size=12)


def say(service, text):
    service.events.emit(Message(ts=time.time(), by=Actor("human", "bigboss"), text=text, to=[]))


@pytest.fixture
def service(tmp_path):
    with closing(Service(tmp_path)) as made:
        yield made


@settings(max_examples=40, deadline=None)
@given(st.lists(TEXT, min_size=1, max_size=8), st.data())
def test_a_search_finds_the_same_however_much_is_indexed(tmp_path_factory, texts, data):
    with closing(Service(tmp_path_factory.mktemp("search"))) as service:
        for text in texts:
            say(service, text)
        service.history.index.extend(data.draw(st.integers(0, len(texts))))
        source = data.draw(st.sampled_from(texts)).upper()
        words = source[data.draw(st.integers(0, 3)) :].split() or ["absent"]
        found = service.history.recent(Filter(words=words), 100)
        expected = [t for t in texts if all(w.casefold() in t.casefold() for w in words)]
        assert [line.data["text"] for line in found] == expected


def test_the_index_catches_up_only_once_the_history_is_quiet(service, monkeypatch):
    monkeypatch.setattr(search, "WORTH_INDEXING", 1)
    say(service, "hello")
    service.tidy()
    assert service.history.index.reach() == 0
    service.tidy()
    until(lambda: service.history.index.reach() == 1)


def test_an_event_that_is_malformed_or_breaks_its_handler_holds_up_no_other(service):
    service.events.register(Life, lambda entry, body: 1 / 0)
    life = Life(ts=0, by=Actor("a", "nova"), action="created")
    message = Message(ts=0, by=Actor("a", "nova"), text="fine", to=[])
    with service.store.transaction():
        service.events.apply("peer", b"1", "message", b'{"text": 5}')
        service.events.apply("peer", b"2", "from-the-future", b"\xff")
        service.events.apply("peer", b"3", "life", msgspec.json.encode(life))
        service.events.apply("peer", b"4", "message", msgspec.json.encode(message))
    assert len(service.history.recent(Filter(words=["fine"]), 9)) == 1
    assert len(service.store.all("SELECT * FROM unapplied")) == 2
