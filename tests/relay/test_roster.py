from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from relay.protocol.frames import Signed, encode
from relay.protocol.identity import Identity
from relay.protocol.roster import Admit, Remove, Roster

DEVICES = [Identity(Random(number).randbytes(64)) for number in range(5)]
A, B, C, D, E = DEVICES


def signed(signer, says, relay_id="group"):
    roster = Roster(signer, relay_id, [])
    roster.sign(says)
    return roster.since(0)[0]


def view(*statements):
    roster = Roster(A, "group", [signed(A, Admit(B.keys))])
    roster.merge(statements, B.device)
    return roster


def test_forged_foreign_and_unusable_statements_admit_nobody():
    good = signed(B, Admit(C.keys))
    for bad in (
        Signed(B.device, encode(Admit(D.keys)), good.signature),
        signed(B, Admit(C.keys), "another group"),
        signed(C, Admit(C.keys)),
        signed(B, Admit(C.keys[:32] + bytes(32))),
    ):
        assert list(view(bad).members) == [A.device, B.device]
    assert C.device in view(good).members


def test_a_puppet_that_removes_the_remover_takes_neither_side_to_victory():
    founders = [signed(B, Admit(C.keys)), signed(B, Admit(D.keys))]
    roster = view(
        *founders,
        signed(C, Remove(D.device, [])),
        signed(D, Admit(E.keys)),
        signed(E, Remove(C.device, [])),
    )
    assert list(roster.members) == [A.device, B.device]
    assert len(roster.contested) == 2


@settings(max_examples=60, deadline=None, database=None)
@given(st.data())
def test_the_order_of_arrival_does_not_matter(data):
    devices = st.sampled_from(DEVICES[1:])
    acts = data.draw(st.lists(st.tuples(devices, devices, st.booleans()), max_size=10))
    statements = [signed(A, Admit(B.keys))] + [
        signed(signer, Admit(other.keys) if admit else Remove(other.device, []))
        for signer, other, admit in acts
    ]
    statements = list({statement.signature: statement for statement in statements}.values())
    one = Roster(A, "group", statements)
    other = Roster(A, "group", data.draw(st.permutations(statements)))
    assert (set(one.members), one.digest) == (set(other.members), other.digest)
