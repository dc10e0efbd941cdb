import pytest

from relay.packets import Splitter

SMALL = b"\x30\x04\x00\x01tx"


@pytest.mark.parametrize("step", [1, 7, 4096])
def test_an_oversized_packet_is_skipped_without_being_kept(step):
    data = SMALL + b"\x30\x80\x80\x05" + bytes(5 << 14) + b"\xd0\x00" + SMALL
    splitter, packets = Splitter(), []
    for start in range(0, len(data), step):
        packets += splitter.feed(data[start : start + step])
        assert len(splitter._buffer) < len(SMALL)
    assert packets == [SMALL, b"\xd0\x00", SMALL]


def test_a_length_that_never_ends_is_refused():
    with pytest.raises(ConnectionError):
        Splitter().feed(b"\x30\xff\xff\xff\xff")
