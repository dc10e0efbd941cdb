import threading
from contextlib import closing

import pytest

from hcom.config import keys
from hcom.daemon.wiring import assemble
from relay import Token

GROUP = "3f2b8c1e-7a54-4d09-9c6e-1b2a3c4d5e6f"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Its config has just been given a group by hand, which nothing has acted on yet."""
    with closing(assemble(tmp_path)) as made:
        monkeypatch.setattr(made.replication.node, "dial", lambda brokers: None)
        made.uplink.apply()
        made.config.update(
            {keys.RELAY: "mqtt://127.0.0.1:1", keys.RELAY_ID: GROUP, keys.RELAY_ENABLED: True}
        )
        yield made


def test_a_request_waits_for_an_edit_that_the_background_is_applying(hub, monkeypatch):
    node, begun, may_end = hub.replication.node, threading.Event(), threading.Event()
    adopt = node.adopt

    def slowly(*args):
        begun.set()
        may_end.wait(0.3)
        adopt(*args)

    monkeypatch.setattr(node, "adopt", slowly)
    background = threading.Thread(target=hub.uplink.follow_config)
    background.start()
    assert begun.wait(10)
    hub.uplink.follow_config()
    seen = node.relay_id
    may_end.set()
    background.join()
    assert seen == GROUP


def test_an_invite_follows_a_hand_edit_at_once(hub):
    assert Token.parse(hub.group.invite(60, uses=1)).relay_id == GROUP
