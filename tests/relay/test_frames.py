import zlib

from hypothesis import given, settings
from hypothesis import strategies as st

from relay.protocol.frames import (
    ENTRY,
    FRAME,
    Frame,
    Head,
    Run,
    Signed,
    decode,
    encode,
    inflate,
    split,
)

quick = settings(max_examples=100, deadline=None, database=None)
logs, numbers, short = (
    st.binary(min_size=24, max_size=24),
    st.integers(0, 2**39),
    st.binary(max_size=64),
)
frames = st.builds(
    Frame,
    stamp=numbers,
    roster=st.lists(st.builds(Signed, st.just(bytes(16)), short, short), max_size=6),
    presence=short,
    runs=st.lists(
        st.builds(Run, logs, numbers, short, st.lists(short, max_size=1), short), max_size=4
    ),
    heads=st.lists(st.builds(Head, logs, numbers, short), max_size=8),
    complete=st.booleans(),
    ask=st.booleans(),
)


@quick
@given(frames)
def test_a_split_frame_says_the_same_in_the_same_order(frame):
    parts = [decode(FRAME, encode(part)) for part in split(frame, 300)]
    assert max(len(encode(part)) for part in parts) <= 300
    for name in ("roster", "presence", "runs", "heads"):
        assert [item for part in parts for item in getattr(part, name)] == list(
            getattr(frame, name)
        )
    assert sum(part.ask for part in parts) == frame.ask
    assert all(part.heads == frame.heads for part in parts if part.complete)


@quick
@given(frames, st.integers(0, 2000), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_body_is_refused_or_is_a_frame(frame, at, inserted, removed):
    body = encode(frame)
    at %= len(body)
    result = decode(FRAME, body[:at] + inserted + body[at + removed :])
    assert result is None or decode(FRAME, encode(result)) == result


def test_nesting_and_huge_lengths_are_refused():
    deep, huge = b"\x91" * 60_000, b"\xdd\xff\xff\xff\xff"
    for body in (deep, b"\x81\xa1z" + deep, b"\x81\xa1r" + deep, b"\x81\xa1r" + huge):
        assert decode(FRAME, body) is None
    for entry in (deep, b"\x99\x00" + deep, b"\x93\x01" + huge):
        assert decode(ENTRY, entry) is None


def test_inflating_stops_at_the_limit():
    assert inflate(zlib.compress(bytes(100)), 100) == bytes(100)
    assert inflate(zlib.compress(bytes(101)), 100) is None
    assert inflate(zlib.compress(bytes(100))[:-1], 100) is None
