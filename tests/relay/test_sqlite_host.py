import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import relay
from relay import Notice, SqliteHost
from relay.errors import FolderInUse
from tests.brokers import free_port

PAGE = (Path(__file__).parents[2] / "docs" / "relay.md").read_text("utf-8")


@pytest.fixture
def host(tmp_path):
    with closing(SqliteHost(tmp_path / "host")) as host:
        host.node.create("one")
        yield host


def test_the_documented_example_runs_without_hcom(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    code = "import sys; sys.modules['hcom'] = None\n" + example.replace("18883", str(free_port()))
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.stdout.strip(), done.stderr, done.returncode) == (b"greeting hello", b"", 0)


def test_every_public_name_exists_and_is_documented():
    table = PAGE.partition("## Public names")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert sorted(listed) == sorted(relay.__all__)
    assert all(hasattr(relay, name) for name in listed)
    assert not hasattr(relay, "Missing")


def test_events_and_the_group_survive_a_restart(tmp_path):
    with closing(SqliteHost(tmp_path)) as host:
        relay_id = host.node.create("one")
        sent = [(host.node.fingerprint, host.append("note", body)) for body in (b"a", b"b")]
    with closing(SqliteHost(tmp_path)) as host:
        assert (host.node.relay_id, host.read(), host.read(1)) == (relay_id, sent, sent[1:])


def test_an_event_that_comes_twice_is_kept_once_and_leaves_no_gap(host):
    first = host.append("note", b"a")
    with host.transaction():
        host.apply(host.node.fingerprint, [first])
    host.append("note", b"b")
    assert [event.body for _, event in host.read()] == [b"a", b"b"]
    assert host.read(2) == []


def test_a_rollback_leaves_nothing_behind(host):
    with pytest.raises(ZeroDivisionError), host.transaction():
        host.append("note", b"undone")
        host.presence("other", b"here")
        host.notice(Notice("joined", "other", "It joined."))
        raise ZeroDivisionError
    assert (host.read(), host.presences, host.notices) == ([], {}, [])
    host.append("note", b"kept")
    assert [event.body for _, event in host.read()] == [b"kept"]


def test_a_wait_reports_that_time_ran_out(host):
    assert host.wait(host.read, timeout=0.01) is False


def test_a_nested_transaction_that_raises_is_undone_alone(host):
    with host.transaction():
        host.append("note", b"before")
        with pytest.raises(ZeroDivisionError), host.transaction():
            host.append("note", b"undone")
            host.presence("other", b"here")
            raise ZeroDivisionError
        host.append("note", b"after")
    assert ([event.body for _, event in host.read()], host.presences) == ([b"before", b"after"], {})
    assert host.db.execute("SELECT count(*) FROM relay_entries").fetchone() == (2,)


@pytest.mark.parametrize("message", [("note", "text"), (b"note", b"a"), ("note", [1])])
def test_what_no_member_could_read_is_refused(host, message):
    with pytest.raises(TypeError, match="must be"):
        host.append(*message)
    with pytest.raises(TypeError, match="must be"):
        host.node.send_direct(host.node.fingerprint, *message)
    assert host.read() == []


def test_a_folder_has_one_host_at_a_time(host, tmp_path):
    with pytest.raises(FolderInUse):
        SqliteHost(tmp_path / "host")
    event = host.append("note", b"a")
    assert host.read() == [(host.node.fingerprint, event)]
