import base64
import contextlib
import shlex
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relay import Broker, Token
from relay.errors import BadToken, NewerToken
from relay.protocol.identity import Identity, digest
from tests.relay.wording import advised

KEYS = Identity(bytes(range(64))).keys
TOKEN = Token(Broker(("mqtts://host:8883",), "hcom", "password"), "group", KEYS, bytes(16), 2**31)
TEXT = TOKEN.text()
texts = st.text("aZ9 -'\"\n\0/:é\U0001f511")
quick = settings(max_examples=100, deadline=None, database=None)


def wrap(plain):
    """Any bytes, as a token with a right checksum."""
    data = zlib.compress(plain)
    return "hcom2_" + base64.urlsafe_b64encode(data + digest("token", data)[:4]).decode()


@quick
@given(st.builds(Broker, st.lists(texts, min_size=1).map(tuple), texts, texts, texts))
def test_any_broker_survives_the_trip_with_no_quoting(broker):
    token = Token(broker, "group", KEYS, bytes(16), 0)
    assert Token.parse(token.text()) == token
    assert shlex.quote(token.text()) == token.text()


@pytest.mark.parametrize(
    "pasted",
    [
        f"  '{TEXT}'\r\n",
        f"\ufeff\u201c{TEXT}\u201d",
        f"$ hcom relay join {TEXT[:30]}\n   {TEXT[30:]}",
        f"`hcom relay connect {TEXT[:3]} \\\n{TEXT[3:]}`.",
    ],
)
def test_pasting_does_no_harm(pasted):
    assert Token.parse(pasted) == TOKEN


def test_a_token_cut_anywhere_is_refused():
    for length in range(len(TEXT)):
        with pytest.raises(BadToken, match="hcom relay invite"), advised():
            Token.parse(TEXT[:length])


def test_a_newer_token_asks_for_an_upgrade():
    with pytest.raises(NewerToken, match="Upgrade"):
        Token.parse(TEXT.replace("hcom2_", "hcom3_"))


@pytest.mark.parametrize(
    "text",
    [
        wrap(bytes(10**7)),
        wrap(b"\x91" * 50_000),
        Token(TOKEN.broker, "#", KEYS, b"", 0).text(),
        Token(TOKEN.broker, "group", bytes(64), b"", 0).text(),
        Token(TOKEN.broker, "group", KEYS, b"", 2**62).text(),
    ],
    ids=["bomb", "nesting", "wildcard", "weak key", "deadline"],
)
def test_a_crafted_token_is_refused(text):
    with pytest.raises(BadToken):
        Token.parse(text)


@quick
@given(texts | texts.map("hcom2_".__add__) | st.binary().map(wrap))
def test_junk_is_refused_with_a_message(text):
    with pytest.raises(BadToken):
        Token.parse(text)


@quick
@given(st.integers(0, len(TEXT) - 1), st.sampled_from("Aa0_-=+ é"))
def test_a_typo_never_gives_a_different_token(at, character):
    with contextlib.suppress(BadToken):
        assert Token.parse(TEXT[:at] + character + TEXT[at + 1 :]) == TOKEN
