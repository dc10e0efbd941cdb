"""What a broker, a stranger or a member can and cannot do with frames."""

import zlib

import pytest

from relay.errors import PresenceTooLarge
from relay.protocol.frames import (
    MAX_PACKED_PRESENCE,
    MAX_PRESENCE,
    Frame,
    Head,
    Piece,
    Position,
    Run,
    encode,
)
from relay.protocol.logs import chain
from relay.protocol.repair import MAX_EARLY
from tests.relay.simulation import Net


def chat_log(device):
    return device.sync.state.logs.writable(False)


def test_junk_altered_and_misplaced_frames_change_nothing():
    net = Net()
    a, b = net.group(2)
    b.link = None  # It misses the real frame.
    a.send("hello")
    *_, topic, payload, _ = net.published[-1]
    before = b.dump()
    flipped = [
        payload[:n] + bytes([payload[n] ^ 1]) + payload[n + 1 :] for n in range(len(payload))
    ]
    junk = [b"", b"\x01", b"\x01\xff", b"\x80", b"\x81", b"\x81" + bytes(128), bytes(70_000)]
    b.receive(*[(topic, bad, False) for bad in (*flipped, *junk, payload[:-1], payload + b"x")])
    b.receive((b.sync.state.topics.everyone, payload, False))
    assert b.dump() == before
    b.receive((topic, payload, False))
    assert b.texts() == ["hello"]


def test_replaying_everything_changes_nothing():
    net = Net()
    a, b = net.group(2)
    a.set_presence(b"old")
    a.send("once")
    net.run(5)
    a.connect()
    a.set_presence(b"new")
    net.run(5)
    a.disconnect()
    net.run(1)
    before = b.dump(), list(b.notices)
    for _, _, topic, payload, _ in list(net.published):
        net.deliver(b.sessions[net.hubs[0]], topic, payload, False)
    net.run(5)
    assert (b.dump(), b.notices) == before
    assert b.presences == {a.fingerprint: b"new"}
    assert not b.status().members[0].online
    assert not b.status().cloned


def test_a_member_cannot_write_in_the_log_of_another():
    net = Net()
    a, b, c = net.group(3)
    a.send("real")
    net.run(1)
    log, entries = chat_log(a), [encode(Piece(bytes(16), "chat", b"forged"))]
    checkpoint = a.sync.state.logs._checkpoint(log.name, log.head + 1, chain(log.hash, entries)[0])
    real = a.sync.state.logs.read(log, 0)
    for run in (
        Run(log.name, log.head, log.hash, entries, b.me.sign("log", checkpoint)),
        Run(log.name, log.head, log.hash, entries, real.signature),
    ):
        b.forge(Frame(runs=[run]), c)
    a.send("still real")
    net.run(5)
    assert c.texts() == ["real", "still real"]


def test_only_the_author_can_make_a_receiver_skip_ahead():
    net = Net()
    a, b, c = net.group(3)
    a.send("one")
    net.run(1)
    net.cut = {a}
    a.send("two")
    a.send("three")
    run = a.sync.state.logs.read(chat_log(a), chat_log(a).head - 1)
    run.floor = True
    b.forge(Frame(runs=[run]), c)
    net.run(1)
    net.cut = set()
    net.run(10)
    assert c.texts() == ["one", "two", "three"]


def test_a_stranger_who_knows_a_members_keys_is_not_heard():
    net = Net()
    a, _ = net.group(2)
    stranger = net.device()
    with stranger.step():
        stranger.replica.adopt(a.replica.group.relay_id, "stranger")
    stranger.connect()
    with stranger.step():
        stranger.sync.membership.admission.trust(a.me.device)
        stranger.sync.membership.admission.trusted_by(a.me.keys)
    assert stranger.names()
    stranger.set_presence(b"let me in")
    stranger.send("hello", permanent=True)
    a.send("private")
    net.run(30)
    assert (a.names(), a.texts(), a.presences) == (["d1"], ["private"], {})
    assert stranger.texts() == ["hello"]


def test_a_joiner_gets_the_whole_board_and_no_older_chat_even_by_asking():
    net = Net()
    a, b = net.group(2)
    a.send("old board", permanent=True)
    a.send("old chat")
    net.run(1)
    joiner = net.device()
    joiner.join(b.invite())
    net.run(5)
    a.send("new chat")
    net.run(5)
    assert joiner.texts() == ["old board", "new chat"]
    offered = []
    joiner.sync.intake.logs._run = lambda run, _: offered.extend(run.entries)
    for holder in (a, b):
        for seq in range(chat_log(a).head):
            joiner.forge(Frame(wants=[Position(chat_log(a).name, seq)]), holder)
    net.run(1)
    assert b"new chat" in b"".join(offered)
    assert b"old chat" not in b"".join(offered)


def test_entries_of_unknown_kinds_are_stored_and_forwarded():
    net = Net()
    a, b, c = net.group(3)
    c.disconnect()
    a.send("before")
    with a.step() as sync:
        sync.state.logs.write(chat_log(a), [[99, {"from": ["a newer version"]}]])
    a.send("after")
    net.run(10)
    a.drop()
    net.restart_broker()
    c.connect()
    net.run(5)
    assert b.texts() == c.texts() == ["before", "after"]


def test_early_runs_and_claimed_heads_are_bounded():
    net = Net()
    a, b = net.group(2)
    for number in range(150):
        run = Run(chat_log(a).name, 10 + number, b"", [bytes(40_000)], b"")
        heads = [Head(a.me.device + net.random.randbytes(8), 1, b"") for _ in range(20)]
        a.forge(Frame(runs=[run], heads=heads), b)
    net.run(0.5)
    assert 0 < sum(size for _, size in b.sync.repair._early.values()) <= MAX_EARLY
    assert len(b.sync.state.peers[a.me.device].heads) <= 1024


def test_a_live_copy_pauses_and_the_original_is_warned_and_still_heard():
    net = Net()
    a, b = net.group(2)
    copy = net.device()
    copy.me = b.me
    copy.restore(b.backup())
    copy.connect()
    net.run(1)
    assert copy.status().cloned
    assert "hcom relay leave" in copy.status().reason
    assert b.noticed("cloned")
    assert not b.status().cloned
    b.set_presence(b"original")
    event = a.send("to the original")
    net.run(3)
    assert a.presences == {b.fingerprint: b"original"}
    assert a.replica.acknowledged(event.id) == {b.fingerprint}
    assert not copy.texts()


def test_presence_is_limited_by_what_fits_a_frame_and_by_what_it_inflates_to():
    net = Net()
    a, b = net.group(2)
    crowd = b"".join(b"%d %s" % (number, b"/a/long/folder" * 70) for number in range(500))
    a.set_presence(crowd)
    for too_large in (net.random.randbytes(MAX_PACKED_PRESENCE), bytes(MAX_PRESENCE + 1)):
        with pytest.raises(PresenceTooLarge):
            a.set_presence(too_large)
    net.run(1)
    bomb = zlib.compress(bytes(MAX_PRESENCE + 1))
    a.sync.state.version += 1
    a.forge(Frame(presence=bomb), b)
    net.run(0.1)
    assert b.presences == {a.fingerprint: crowd}
