import re
import socket
from pathlib import Path

import pytest

import relay
from hcom.config import keys
from hcom.devices import advice
from hcom.errors import HcomError
from relay import Notice, RelayError, Token
from relay.errors import NoUsableBroker, Remedy, Unreachable, UntrustedCertificate


def test_every_remedy_has_advice():
    assert {remedy.name for remedy in advice.ADVICE} == set(Remedy.__members__)


def test_the_relay_names_no_command_or_setting():
    ours = re.compile(r"`hcom |\s--[a-z]|config key|relay_(ca|listen|token|username|enabled)|agent")
    for path in Path(relay.__file__).parent.rglob("*.py"):
        assert not ours.search(path.read_text("utf-8")), path


def test_a_cause_can_be_reworded_too():
    with pytest.raises(RelayError) as raised:
        Token.parse("hello")
    assert advice.explain(raised.value) == (
        "That is not an hcom token; one starts with hcom2_. "
        "Run `hcom relay invite` on a member and copy the whole line."
    )


def test_each_of_several_failures_gets_its_advice():
    error = NoUsableBroker([UntrustedCertificate("B {0}.", Remedy.REPLACE_CA), Unreachable("A.")])
    expected = "None of the brokers can be used:\n  A.\n  B {0}. Set relay_ca again."
    assert advice.explain(error) == expected


def test_a_notice_reads_well_with_and_without_hcom():
    notice = Notice("conflict", "", "Too late.", Remedy.REMOVE_IF_STOLEN, "pi")
    assert notice.text == "Too late. If pi is the one that was stolen, remove it."
    assert advice.notice_text(notice).endswith("stolen, run `hcom relay remove pi`.")


def test_a_login_in_the_configured_url_is_pointed_to_its_settings():
    with pytest.raises(HcomError, match="config keys relay_username and relay_token"):
        keys.RELAY.parse("mqtts://me:secret@host")


def test_a_taken_port_is_explained_across_the_broker_process(hcom):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        complaint = hcom.fails("relay", "new", "--listen", listen)
    assert "is in use. Choose another address with --listen HOST:PORT" in complaint
