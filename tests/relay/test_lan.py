"""mDNS and short codes. Whatever sends a packet does so inside network namespaces."""

import asyncio
import contextlib
import itertools
import socket
import sys
from types import SimpleNamespace

import pytest

from relay import CodeDesk, FoundBroker, Scout, ShortCode, looks_like_code, redeem
from relay.errors import BadCode, CodeError
from relay.lan.beacons import BeaconReader, beacon_name
from relay.lan.desk_process import DeskService, OfferedCode
from relay.lan.exchange import HELLO, ID_SIZE
from relay.lan.orders import CodeOrder, CodeState
from relay.lan.redeem_process import SEVERAL, Inviter, try_code
from relay.lan.words import WORDS
from tests.devices import alive, until
from tests.relay.lan import Lan, NoNamespaces, Raised

GROUP, PIN = "secret-group-id", "A" * 43

HOSTING = """
import os, pathlib
from relay.protocol import Identity
me = Identity(bytes(64))
server = EmbeddedBroker(pathlib.Path(folder), "127.0.0.1:18883")
server.set_roster(BrokerRoster(group, frozenset({me.keys})))
server.listen_on(hosts)
server.start()
server.pin
"""
# Records every mDNS packet on the LAN, and can say names of its own.
STRANGER = """
import os, socket, threading
from zeroconf import DNSIncoming, DNSOutgoing, DNSPointer
ear, packets = socket.socket(type=socket.SOCK_DGRAM), []
ear.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
ear.bind(("", 5353))
own = socket.inet_aton(here[0])
ear.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("224.0.0.251") + own)
ear.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, own)
ear.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
def record():
    while True:
        data, (sender, _) = ear.recvfrom(9000)
        packets.append((sender, data))
threading.Thread(target=record, daemon=True).start()
def names(sender):
    records = [r for s, data in list(packets) if s == sender for r in DNSIncoming(data).answers()]
    return sorted({r.alias.partition(".")[0] for r in records if isinstance(r, DNSPointer)})
def say(service, names):
    out = DNSOutgoing(0x8400)
    for name in names:
        out.add_answer_at_time(DNSPointer(service, 12, 1, 4500, f"{name}.{service}"), 0)
    for packet in (*out.packets(), os.urandom(200)):
        ear.sendto(packet, ("224.0.0.251", 5353))
"""
INVITING = """
closed = []
desk = CodeDesk(lambda offer: closed.append(offer.news))
desk.move(here)
"""


@pytest.fixture
def lan():
    if sys.platform != "linux":
        pytest.skip("only Linux has namespaces")
    try:
        made = Lan()
    except NoNamespaces as error:
        pytest.skip(str(error))
    with contextlib.closing(made):
        yield made


def test_only_the_group_can_read_or_make_a_name():
    broker = FoundBroker(PIN, "192.168.1.5", 18883)
    name, again = (beacon_name(GROUP, broker) for _ in range(2))
    reader = BeaconReader(GROUP, ["B" * 43, PIN])
    assert reader.read(name) == reader.read(again.upper()) == broker
    assert not any(name[i : i + 8] in again for i in range(len(name) - 8))
    assert BeaconReader("another", [PIN]).read(name) is None
    assert BeaconReader(GROUP, ["B" * 43]).read(name) is None
    for junk in ("", name[:-1], name[::-1], "é" * len(name), "=" * len(name), name[:48] + "=" * 7):
        assert reader.read(junk) is None


def test_nothing_starts_for_loopback():
    scout, desk = Scout(), CodeDesk()
    scout.look(GROUP, [PIN], ["127.0.0.1", "::1"])
    desk.move(["127.0.0.1"])
    with pytest.raises(CodeError, match="no local network"):
        desk.offer("token", 60)
    with pytest.raises(CodeError, match="no local network"):
        redeem(ShortCode.parse("7-otter-maple"), ["127.0.0.1"])
    assert scout.pid is desk.pid is None


def test_members_find_each_other_after_all_have_moved_and_a_stranger_learns_nothing(lan, tmp_path):
    host, member, stranger = (lan.machine() for _ in range(3))
    stranger(STRANGER)
    pin = host(HOSTING, folder=str(tmp_path / "broker"), group=GROUP, hosts=["127.0.0.1"])
    assert host("'zeroconf' in open(f'/proc/{server.pid}/maps').read()") is False
    host("server.listen_on(here)")
    member("scout = Scout(); scout.look(group, [pin], here)", group=GROUP, pin=pin)

    def found():
        return member("[each.url for each in scout.found]")

    assert until(found) == [f"mqtts://{host.address}:18883#pin={pin}"]
    (before,) = until(lambda: stranger("names('10.1.0.1')"))
    for number, machine in enumerate((host, member, stranger), 1):
        machine.move(f"10.2.0.{number}")
    member("scout.look(group, [pin], here)")
    forged = [beacon_name("guess", FoundBroker(pin, "10.2.0.3", port)) for port in range(1, 3000)]
    stranger("ear.setsockopt(0, socket.IP_MULTICAST_IF, socket.inet_aton(here[0]))")
    stranger("say('_hcom._tcp.local.', forged)", forged=forged)
    host("server.listen_on(here)")
    assert until(found) == [f"mqtts://10.2.0.1:18883#pin={pin}"]
    code = "probe(key_login(Broker((url,)), Identity(bytes(64)), group))"
    assert member(f"from relay.protocol import Identity\n{code}", url=found()[0]) > 0

    assert before not in until(lambda: stranger("names('10.2.0.1')"))
    said = bytes.fromhex(stranger("b''.join(data for _, data in packets).hex()"))
    addresses = (socket.inet_aton(each) for each in ("10.1.0.1", "10.2.0.1"))
    for telling in (GROUP.encode(), pin.encode(), *addresses):
        assert telling not in said
    for machine in (host, member):
        assert machine("import sys; {'zeroconf', 'asyncio'} & set(sys.modules) or None") is None
    pid = member("scout.pid")
    member("scout.stop()")
    assert not alive(pid)


@pytest.mark.parametrize(
    "text", ["7-otter-maple", " 7 Otter  MAPLE\n", "'07_otter.maple'", "7otter\u2013maple"]
)
def test_typing_a_code_is_forgiving(text):
    assert looks_like_code(text)
    assert str(ShortCode.parse(text)) == "7-otter-maple"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("7-oter-maple", "Did you mean 'otter'"),
        ("7-otter-mapel", "Did you mean 'maple'"),
        ("7-otter-qqqq", "No code has the word 'qqqq'. Type"),
        *((text, "a number and two words") for text in ("", "7-otter", "otter-maple-7")),
        *((f"{number}-otter-maple", "a number and two") for number in ("0", "1000", "9" * 200)),
    ],
)
def test_a_mistyped_code_is_caught_here(text, complaint):
    with pytest.raises(BadCode, match=complaint):
        ShortCode.parse(text)


def test_no_single_slip_turns_one_word_into_another():
    def shortened(word):
        return {word[:i] + word[i + 1 :] for i in range(len(word))}

    assert len(set(WORDS)) == len(WORDS) == 400
    listed = set(WORDS)
    for word in WORDS:
        places = range(len(word))
        changed = {word[:i] + chr(c) + word[i + 1 :] for i in places for c in range(97, 123)}
        swapped = {word[:i] + word[i : i + 2][::-1] + word[i + 2 :] for i in places}
        assert set(itertools.chain(changed, swapped, shortened(word))) & listed == {word}


def offer(inviter, token="token", lasts=600, uses=1):
    return inviter("str(desk.offer(*terms))", terms=(token, lasts, uses))


def join(joiner, code, timeout=30):
    return joiner("redeem(ShortCode.parse(code), here, timeout)", code=code, timeout=timeout)


def test_a_code_carries_its_token_once_whatever_junk_comes_first(lan):
    inviter, joiner = lan.machine(), lan.machine()
    inviter(INVITING)
    token = "hcom2_" + "x" * 60_000
    code = offer(inviter, token)
    inviter.move("10.1.0.99")
    inviter("desk.move(here)")
    junk = """
import os, socket, time
from relay.lan.exchange import HELLO, KeyExchange
def call():
    for _ in range(600):
        try:
            return socket.create_connection(("10.1.0.99", 18882))
        except OSError:
            time.sleep(0.05)
hello = HELLO + ShortCode.parse(code).number.to_bytes(2)
begun = hello + KeyExchange(ShortCode(1, ()), b"", inviting=False).message
for data in (b"", b"GET / HTTP/1.0\\r\\n\\r\\n", os.urandom(999), hello + bytes(99), begun):
    with call() as sock:
        sock.sendall(data)
idle = [call() for _ in range(50)]
"""
    joiner(junk, code=code)
    assert join(joiner, code.upper().replace("-", " ")) == token
    assert until(lambda: inviter("closed")) == [f"The code {code} has been used from 10.1.0.2."]
    with pytest.raises(Raised, match="ClosedCode: The code has been used"):
        join(joiner, code)
    assert joiner("import sys; 'zeroconf' in sys.modules") is False
    pid = inviter("desk.pid")
    inviter("desk.close()")
    assert not alive(pid)


def test_one_wrong_try_spends_a_code_and_both_sides_say_so(lan):
    inviter, joiner = lan.machine(), lan.machine()
    inviter(INVITING)
    code = offer(inviter)
    right = ShortCode.parse(code)
    other = next(word for word in WORDS if word not in right.words)
    with pytest.raises(Raised, match=r"WrongCode: .* one wrong try spends it"):
        join(joiner, str(right._replace(words=(right.words[0], other))))
    spent = f"The code {code} was spent by a wrong try from 10.1.0.2."
    assert until(lambda: inviter("closed")) == [spent]
    with pytest.raises(Raised, match="ClosedCode: The code was spent"):
        join(joiner, code)

    brief, revoked, lost = offer(inviter, lasts=0), offer(inviter, "second"), offer(inviter)
    inviter("desk.revoke('second')")
    until(lambda: len(inviter("closed")) == 3)
    inviter("import os; os.kill(desk.pid, 9)")
    until(lambda: len(inviter("closed")) == 4)
    assert inviter("closed")[1:] == [
        f"The code {brief} has expired.",
        f"The code {revoked} was revoked.",
        f"The code {lost} is no longer offered.",
    ]
    with pytest.raises(Raised, match="CodeNotFound"):
        join(joiner, lost, timeout=0.2)


# Runs the joiner's own code in the machine's process, which has been told of two inviters. Hearing
# both within the time allowed is what a loaded machine cannot promise.
BOTH_HEARD = """
import asyncio
from relay.lan import redeem_process
from relay.lan.exchange import Doorway
from relay.lan.inviting import _failure
from relay.lan.orders import RedeemOrders
code = ShortCode.parse(code)
class Told(redeem_process.InviterSearch):
    async def run(self, timeout):
        for host in ("10.1.0.1", "10.1.0.2", "10.9.9.9"):
            self._heard(Doorway(code.number, host, 18882).name())
        assert len(self._calls) == 2  # The third is no neighbour.
        await asyncio.wait(self._calls.values())
        return self._inviters
redeem_process.InviterSearch, redeem_process.CALL_TIMEOUT = Told, 60
report = asyncio.run(redeem_process._redeem(RedeemOrders(str(code), tuple(here), 60)))
raise _failure(code, report)
"""
# An inviter that chose this number on another network.
ARRIVING = """
import subprocess, sys, msgspec
from relay.lan.orders import CodeOrder, DeskOrders
script = f'''
import asyncio
from relay.lan.desk_process import DeskService
DeskService._free_number = lambda *_: {number}
asyncio.run(DeskService().run())
'''
child = subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1)
orders = DeskOrders(tuple(here), 0, {0: CodeOrder(("otter", "maple"), "other", 1e12, 1)})
child.stdin.write(msgspec.json.encode(orders) + b"\\n")
child.stdin.flush()
child.stdout.readline().decode()
"""


def test_two_inviters_with_one_number_spend_nothing(lan):
    first, second, joiner = (lan.machine() for _ in range(3))
    first(INVITING)
    code = offer(first)
    assert '"state":0' in second(ARRIVING, number=ShortCode.parse(code).number)
    with pytest.raises(Raised, match="AmbiguousCode"):
        joiner(BOTH_HEARD, code=code)
    second("child.kill(); child.wait()")
    assert join(joiner, code) == "token"


@pytest.mark.parametrize("same_inviter", [True, False])
def test_two_addresses_with_one_offer_id_are_tried_only_if_they_are_one_inviter(
    same_inviter, monkeypatch
):
    parent = SimpleNamespace(first=None, reports=SimpleNamespace(send=lambda report: None))
    monkeypatch.setattr("relay.lan.desk_process.ParentProcess", lambda _: parent)
    code, offer_id = ShortCode.parse("7-otter-maple"), bytes(ID_SIZE)

    def desk(words):
        made, order = DeskService(), CodeOrder(words, "token", 1e12, 1)
        made._offers[0] = OfferedCode(order, ShortCode(7, words), 1, id=offer_id)
        return made

    async def attempt(desks):
        inviters, answering = [], []
        for each in desks:
            here, there = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
            answering.append(asyncio.create_task(each._answer(*there)))
            here[1].write(HELLO + code.number.to_bytes(2))
            await here[0].readexactly(1 + ID_SIZE)
            inviters.append(Inviter(CodeState.OPEN, offer_id, *here))
        report = await try_code(code, inviters)
        for each in inviters:
            each.writer.close()
        await asyncio.gather(*answering)
        return report

    real = desk(code.words)
    first = real if same_inviter else desk(("maple", "otter"))
    report = asyncio.run(attempt([first, real]))
    assert report.token == "token" if same_inviter else report == SEVERAL
    assert first._offers[0].state is (CodeState.USED if same_inviter else CodeState.OPEN)
