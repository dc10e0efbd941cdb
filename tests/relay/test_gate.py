"""The embedded broker with a roster: real logins, by devices in each role."""

import contextlib
import itertools
import os
import socket
import ssl
import sys
from dataclasses import replace

import msgspec
import pytest

from relay import (
    MAX_CREDENTIAL,
    BrokerRoster,
    EmbeddedBroker,
    SqliteHost,
    Token,
    invite_id,
    key_login,
    make_ticket,
    parse_url,
    probe,
)
from relay.brokers.embedded.doorkeeper import Doorkeeper
from relay.brokers.embedded.gate import MAX_REQUESTS, Gate, Visit
from relay.brokers.embedded.retained import Retained
from relay.brokers.embedded.rights import Badge, Role, may_read, may_write, parse_topic
from relay.errors import BadListen, KeyRefused, LoginRefused, PortTaken, Refusal
from relay.logins import MAX_ADMITS, USERNAME, read_login
from relay.packets import BrokerMessage
from relay.protocol import Identity
from relay.protocol.identity import printable
from relay.protocol.roster import MAX_NAME, Admit, Roster
from relay.protocol.topics import Topics, tag
from tests.brokers import HOST, Sniffer, free_port
from tests.devices import until
from tests.relay.test_embedded import dropped

GROUP, SECRET = "group", bytes(16)
ann, bob, cat, dan = (Identity(os.urandom(64)) for _ in range(4))


def roster(*members, removed=(), **more):
    gone = frozenset(each.device for each in removed)
    return BrokerRoster(GROUP, frozenset(each.keys for each in members), gone, **more)


def admit(signer, subject, name=""):
    statements = Roster(signer, GROUP, [])
    statements.sign(Admit(subject.keys, name))
    return statements.since(0)[0]


def topics(device):
    return Topics(GROUP, device.device)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    server = EmbeddedBroker(tmp_path_factory.mktemp("gate") / "broker", f"{HOST}:{free_port()}")
    server.start()
    pid = server.pid
    yield server
    crashed = server.pid != pid
    server.stop()
    assert not crashed


@pytest.fixture
def server(running):
    tell(running, roster(ann, bob))
    return running


def tell(server, members, **options):
    server.set_roster(members, **options)
    assert server.settle()


def login(server, device, password="", statements=(), group=GROUP):
    return key_login(replace(server.local, password=password), device, group, statements)


def client(server, device, *filters, will=None, **options):
    return Sniffer(login(server, device, **options), *filters, will=will)


def refusal(broker):
    with pytest.raises(KeyRefused) as error:
        probe(broker)
    return error.value.why


def heard(sniffer, payload):
    until(lambda: any(message.payload == payload for message in sniffer.messages), repr(payload))
    return [message.payload for message in sniffer.messages]


def flushed(sniffer):
    """Return once the broker has taken all that this client has published."""
    mark = os.urandom(8)
    sniffer.publish("hcom/any/probe/flush", mark, retain=True)
    heard(sniffer, mark)


@pytest.mark.parametrize(
    ("topic", "retain", "writers", "erasers", "readers"),
    [
        ("all", False, "member", "member", "member"),
        ("all", True, "", "", "member"),
        ("to/you/now", False, "member", "member", ""),
        ("to/me/now", True, "", "", "member invited pairing"),
        ("hi/me/1", True, "member", "member", "member"),
        ("hi/you", True, "", "", "member"),
        ("hi/gone", True, "", "member", "member"),
        ("to/you/me/index", True, "member", "member", "member"),
        ("box/you/me/1/0", True, "member", "member", "member"),
        ("box/me/you/1/0", True, "", "member invited pairing", "member invited pairing"),
        ("to/you/other/0", True, "", "", ""),
        ("to/you/me/petition", True, "member invited", "member invited", "member"),
        ("to/other/me/petition", True, "member", "member", "member"),
        ("to/you/me/petition/1", True, "member", "member", "member"),
        ("to/other/me/knock", True, "member pairing", "member pairing", "member"),
        ("to/me/you/verdict", True, "", "member invited pairing", "member invited pairing removed"),
        ("to//now", False, "", "", ""),
        ("elsewhere", True, "", "", ""),
    ],
)
def test_who_may_do_what(topic, retain, writers, erasers, readers):
    parts = parse_topic(f"hcom/{GROUP}/{topic}", GROUP)

    def allowed(rule, *args):
        badges = {role.name.lower(): Badge(role, "", "me", b"\x80me", "you") for role in Role}
        return " ".join(name for name, badge in badges.items() if rule(badge, parts, *args))

    assert allowed(may_write, b"x", retain, {"gone"}) == writers
    assert allowed(may_write, b"", retain, {"gone"}) == erasers
    assert allowed(may_read) == readers
    parts = parse_topic(f"hcom/other/{topic}", GROUP)
    assert allowed(may_write, b"x", retain, {"gone"}) == allowed(may_read) == ""


def test_each_refusal_says_why(server, tmp_path):
    assert probe(login(server, bob)) > 0
    assert refusal(login(server, cat)) is Refusal.STRANGER
    assert refusal(login(server, bob, group="another")) is Refusal.BAD_SIGNATURE
    assert refusal(server.local) is Refusal.NEEDS_KEY
    assert refusal(replace(server.local, username=USERNAME)) is Refusal.BAD_SIGNATURE
    with pytest.raises(LoginRefused, match="password is wrong"):
        probe(replace(server.local, password="wrong"))
    # What bob showed to another host is of no use here. That host has a pin before it ever runs.
    shown = login(EmbeddedBroker(tmp_path / "other", f"{HOST}:1"), bob)
    assert refusal(replace(shown, urls=server.local.urls)) is Refusal.BAD_SIGNATURE


def test_a_member_touches_and_sees_only_its_own(server):
    tell(server, roster(ann, bob, cat))
    slot = topics(ann).outgoing(bob.device, 0)
    with client(server, ann) as sender:
        sender.publish(slot, b"mail", retain=True)
        flushed(sender)
        with client(server, cat) as third:
            third.publish(slot, b"", retain=True)
            third.publish(topics(cat).everyone, topics(ann).will[1])
            flushed(third)
            sender.publish(topics(ann).direct(bob.device), b"private")
            sender.publish(topics(ann).everyone, b"public")
            assert {b"mail", b"private", topics(ann).will[1]}.isdisjoint(heard(third, b"public"))
            until(lambda: server.members == {printable(ann.device), printable(cat.device)})
    with client(server, bob) as recipient:
        heard(recipient, b"mail")
        recipient.publish(slot, b"", retain=True)
        heard(recipient, b"")
    until(lambda: not server.members)


def raw(server, device, will):
    """A connection whose client id is the same for everyone."""

    def field(data):
        return len(data).to_bytes(2) + data

    context = ssl.create_default_context(cafile=server.directory / "server.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    plain = socket.create_connection((HOST, server.port), timeout=30)
    sock = context.wrap_socket(plain, server_hostname=HOST)
    names = (will[0].encode(), will[1], USERNAME.encode(), login(server, device).password.encode())
    body = field(b"MQTT") + b"\x04\xe6\0\0" + b"".join(map(field, (b"same", *names)))
    sock.sendall(bytes([0x10, len(body) % 128 + 128, len(body) // 128]) + body)
    assert sock.recv(4) == b"\x20\x02\x00\x00"
    return sock


def test_nobody_takes_over_anothers_client_id_or_will(server):
    greeting = topics(ann).greeting(ann.device)
    with client(server, ann) as watcher, raw(server, ann, topics(ann).will) as hers:
        for will in (topics(ann).will, (greeting, b"forged")):
            raw(server, bob, will).close()
        until(lambda: server.members == {printable(ann.device)})
        hers.sendall(b"\xc0\x00")
        assert hers.recv(2) == b"\xd0\x00"
        flushed(watcher)
        assert {topics(ann).will[1], b"forged"}.isdisjoint(m.payload for m in watcher.messages)
        hers.close()
        heard(watcher, topics(ann).will[1])
    with client(server, bob) as later:
        flushed(later)
        assert {topics(ann).will[1], b"forged"}.isdisjoint(m.payload for m in later.messages)


def test_a_removed_device_is_thrown_off_and_erases_nothing(server):
    eve = Identity(os.urandom(64))
    tell(server, roster(ann, bob, eve))
    parked = topics(eve).outgoing(bob.device, 0)
    with client(server, ann) as remover, client(server, eve) as gone:
        gone.publish(parked, b"parked", retain=True)
        flushed(gone)
        tell(server, roster(ann, bob, removed=[eve]))
        assert printable(eve.device) not in server.members
        gone.publish(parked, b"", retain=True)
        remover.publish(topics(ann).everyone, b"later")
        until(lambda: any("was removed" in reason for reason in gone.reasons))
        assert (gone.ups, b"later" in [m.payload for m in gone.messages]) == (1, False)
        remover.publish(topics(ann).outgoing(eve.device, "verdict"), b"news", retain=True)
        flushed(remover)
        # It comes back for the signed news, and for nothing more.
        assert b"later" not in heard(gone, b"news")
        until(lambda: not gone.up)
    for password in (server.local.password, make_ticket(ann, GROUP, SECRET, 60)):
        assert refusal(login(server, eve, password, [admit(bob, eve)])) is Refusal.REMOVED
    with client(server, bob) as recipient:
        heard(recipient, b"parked")


def test_a_host_that_lost_its_store_keeps_its_members_and_its_removals(server):
    tell(server, roster(ann, bob, removed=[dan]))
    tell(server, roster(ann), partial=True)
    assert probe(login(server, bob)) > 0
    assert refusal(login(server, dan, statements=[admit(ann, dan)])) is Refusal.REMOVED


def test_members_meet_before_the_host_has_heard_of_one(server):
    chain = [admit(bob, cat), admit(cat, dan)]
    with client(server, ann) as host, client(server, dan, statements=chain) as unheard:
        unheard.publish(topics(dan).everyone, b"hello")
        heard(host, b"hello")
        ticket = make_ticket(dan, GROUP, SECRET, 60)
        assert probe(login(server, Identity(os.urandom(64)), ticket)) > 0
        tell(server, roster(ann, bob, removed=[cat]))
        until(lambda: any("has not heard" in reason for reason in unheard.reasons))
    forged = admit(dan, dan)
    forged.signer = bob.device
    assert refusal(login(server, dan, statements=[forged])) is Refusal.STRANGER


@pytest.mark.parametrize("known_host", [True, False])
def test_the_longest_chain_fits_in_a_login(server, known_host):
    line = [ann, *(Identity(os.urandom(64)) for _ in range(MAX_ADMITS))]
    pairs = itertools.pairwise(line)
    name = "\U00020000" * MAX_NAME
    statements = [admit(a, b, name) for pair in pairs for a, b in (pair, pair[::-1])]
    ticketed = replace(server.local, password=make_ticket(ann, GROUP, SECRET, 60))
    host = ann.device if known_host else b""
    broker = key_login(ticketed, line[-1], GROUP, statements, host=host)
    assert len(broker.password) <= MAX_CREDENTIAL
    with Sniffer(broker):
        until(lambda: printable(line[-1].device) in server.members)


def test_a_joiner_goes_on_unbroken_once_the_host_hears(server):
    new, ticket = Identity(os.urandom(64)), make_ticket(bob, GROUP, SECRET, 600)
    with client(server, bob) as inviter:
        inviter.publish(topics(bob).greeting(bob.device), b"greeting", retain=True)
        flushed(inviter)
        with client(server, new, password=ticket) as joiner:
            joiner.publish(topics(new).outgoing(bob.device, "petition"), b"petition", retain=True)
            heard(inviter, b"petition")
            inviter.publish(topics(bob).everyone, b"members only")
            inviter.publish(topics(bob).outgoing(new.device, "verdict"), b"verdict", retain=True)
            assert {b"greeting", b"members only"}.isdisjoint(heard(joiner, b"verdict"))
            until(lambda: server.guests == {printable(new.device)})
            tell(server, roster(ann, bob, new))
            joiner.publish(topics(new).everyone, b"hello")
            heard(joiner, b"greeting")
            heard(inviter, b"hello")
            assert joiner.reasons == []


def test_a_joiner_of_whom_the_host_never_hears_is_made_to_log_in_again(server):
    new, ticket = Identity(os.urandom(64)), make_ticket(bob, GROUP, SECRET, 600)
    with client(server, bob) as inviter, client(server, new, password=ticket) as joiner:
        joiner.publish(topics(new).everyone, b"too early")
        until(lambda: joiner.reasons)
        with client(server, new, password=ticket, statements=[admit(bob, new)]) as member:
            member.publish(topics(new).everyone, b"hello")
            assert b"too early" not in heard(inviter, b"hello")


def test_what_a_device_says_while_it_pairs_is_held_until_it_is_admitted(server):
    new = Identity(os.urandom(64))
    with client(server, bob) as member, client(server, new, password=server.local.password) as one:
        one.publish(topics(new).greeting(new.device), b"held", retain=True)
        one.publish(topics(new).outgoing(bob.device, "knock"), b"knock", retain=True)
        assert b"held" not in heard(member, b"knock")
        tell(server, roster(ann, bob, new))
        heard(member, b"held")
        assert one.reasons == []
    tell(server, roster(ann, bob, pairing_password="changed"))
    assert refusal(login(server, new, server.local.password)) is Refusal.STRANGER
    assert probe(login(server, new, "changed")) > 0


def test_a_ticket_ends_by_elapsed_time_revocation_or_its_signers_removal(server):
    now = [1000.0]
    door = Doorkeeper(server.pin, "password", lambda: now[0])

    def judge(members, signer=bob, group=GROUP):
        door.follow(members, 1000.0)
        shown = login(server, cat, make_ticket(signer, group, SECRET, 60))
        verdict = door.judge(read_login(shown.password))
        return verdict if isinstance(verdict, Refusal) else verdict.role

    both, name = roster(ann, bob), invite_id(SECRET)
    assert judge(both) is Role.INVITED
    assert judge(both, signer=dan) is judge(both, group="another") is Refusal.STRANGER
    assert judge(roster(ann, removed=[bob])) is Refusal.INVITE_REVOKED
    assert judge(msgspec.structs.replace(both, revoked={name})) is Refusal.INVITE_REVOKED
    now[0] += 30
    assert judge(roster(ann, bob, invites={name: 20})) is Refusal.INVITE_EXPIRED
    assert judge(both) is Role.INVITED
    now[0] += 30
    assert judge(both) is Refusal.INVITE_EXPIRED


def test_revoking_a_ticket_throws_its_holder_off(server):
    with client(server, cat, password=make_ticket(ann, GROUP, SECRET, 600)) as joiner:
        tell(server, roster(ann, bob, revoked=frozenset({invite_id(SECRET)})))
        until(lambda: any("revoked" in reason for reason in joiner.reasons))


def test_knocks_cannot_push_out_parked_mail(tmp_path):
    door = Doorkeeper("pin", "password", lambda: 0)
    door.follow(roster(ann), 0)
    with contextlib.closing(Retained(tmp_path, pytest.fail)) as kept:
        kept.put("mail", b"x")
        gate, guest = Gate(door, kept, pytest.fail), Badge(Role.PAIRING, "", "me", b"\x80")
        for number in range(2 * MAX_REQUESTS):
            knock = BrokerMessage(f"hcom/{GROUP}/to/{number}/me/knock", b"x", True)
            assert gate.passes(Visit(None, None, guest), knock, gate.parse(knock.topic))
            kept.put(knock.topic, knock.payload)
        assert (len(kept.topics()), kept.get("mail")) == (MAX_REQUESTS + 1, b"x")


def test_the_roster_and_the_mail_outlast_a_crash_and_a_stop(tmp_path):
    server = EmbeddedBroker(tmp_path / "broker", f"{HOST}:{free_port()}")
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        server.start()
        with Sniffer(server.local) as by_password:
            tell(server, roster(ann, bob))
            until(lambda: any("own key" in reason for reason in by_password.reasons))
        with client(server, ann) as sender:
            sender.publish(topics(ann).outgoing(bob.device, 0), b"mail", retain=True)
            flushed(sender)
            os.kill(server.pid, 9)
            until(lambda: sender.ups == 2)
        assert refusal(server.local) is Refusal.NEEDS_KEY
        server.stop()
        assert (server.members, server.settle()) == (frozenset(), False)
        server.start()
        with client(server, bob) as recipient:
            heard(recipient, b"mail")
            assert tag(bob.device) in recipient.messages[0].topic


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has only one loopback address")
def test_addresses_come_and_go_without_disturbing_the_rest(server):
    def at(host):
        url = replace(parse_url(server.local.urls[0]), host=host).url
        return replace(login(server, bob), urls=(url,))

    server.listen_on(["127.0.0.2", "127.0.0.3"])
    assert server.settle()
    assert server.broker.urls == at("127.0.0.2").urls + at("127.0.0.3").urls
    with Sniffer(at("127.0.0.2")) as stays, Sniffer(at("127.0.0.3")) as goes:
        with socket.create_server(("127.0.0.4", server.port)):
            server.listen_on(["127.0.0.2", "127.0.0.4"])
            assert server.settle()
            assert server.listening == ("127.0.0.2",)
            assert isinstance(server.troubles["127.0.0.4"], PortTaken)
        until(lambda: server.listening == ("127.0.0.2", "127.0.0.4") and not server.troubles)
        until(lambda: goes.reasons)
        assert probe(at("127.0.0.4")) > 0
        flushed(stays)
        assert (stays.reasons, goes.up) == ([], False)
    server.listen_on([])
    for bad in ("0.0.0.0", "::", "example.com", "224.0.0.251"):
        with pytest.raises(BadListen):
            server.listen_on([bad])


def test_a_guest_that_sends_too_much_is_hung_up_on(server):
    with client(server, cat, password=server.local.password) as guest:
        for _ in range(10):
            guest.publish(topics(cat).everyone, bytes(60_000))
        until(lambda: guest.reasons)


def test_a_device_that_keeps_connecting_displaces_only_itself(server):
    with contextlib.ExitStack() as stack, raw(server, ann, topics(ann).will) as hers:
        oldest = raw(server, bob, topics(bob).will)
        for _ in range(4):
            stack.enter_context(client(server, bob))
        assert dropped(oldest)
        hers.sendall(b"\xc0\x00")
        assert hers.recv(2) == b"\xd0\x00"


def test_real_devices_join_pair_recover_and_hear_of_their_removal(server, tmp_path):
    """The host is `ann`, who runs no node. So no inviter is the host, and it hears late."""
    hosts, keys = {}, {}

    def start(name):
        hosts[name] = SqliteHost(tmp_path / name)
        keys[name] = Identity.load(tmp_path / name / "device.keys")
        return hosts[name].node

    def connect(name, password=""):
        hosts[name].node.connect(login(server, keys[name], password))

    def talk(sender, recipient):
        event = hosts[sender].append("chat", os.urandom(8))
        until(lambda: event in [each for _, each in hosts[recipient].read()])

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [host.close() for host in hosts.values()])
        inviter = start("inviter")
        inviter.adopt(GROUP, "inviter")
        tell(server, roster(ann, *keys.values()))
        connect("inviter")
        token = Token.parse(inviter.invite(server.local))
        start("joiner").join(token, "joiner")
        connect("joiner", make_ticket(keys["inviter"], GROUP, token.secret, token.lasts))
        until(hosts["joiner"].node.members)
        tell(server, roster(ann, *keys.values()))
        talk("joiner", "inviter")

        paired = start("paired")
        paired.adopt(GROUP, "paired")
        connect("paired", server.local.password)
        paired.trust(inviter.fingerprint)
        inviter.trust(paired.fingerprint)
        until(lambda: len(inviter.members()) == 2 and paired.members())
        tell(server, roster(ann, *keys.values()))
        until(lambda: len(paired.members()) == 2)
        talk("paired", "joiner")

        hosts.pop("joiner").close()
        for path in (tmp_path / "joiner").glob("store.db*"):
            path.unlink()
        start("joiner").reclaim(GROUP, "joiner")
        connect("joiner")
        until(lambda: len(hosts["joiner"].node.members()) == 2)
        talk("inviter", "joiner")

        tell(server, roster(ann, keys["inviter"], keys["joiner"], removed=[keys["paired"]]))
        inviter.remove(paired.fingerprint)
        until(lambda: paired.removed)
