import hashlib
import re
import sqlite3
from contextlib import closing

import pytest

from hcom.agents.records import Life, Listing
from hcom.agents.table import AgentTable
from hcom.errors import HcomError
from hcom.eventlog.log import EventLog
from hcom.eventlog.records import Actor
from hcom.store import MAX_IDLE_WAL_BYTES, Store, migrations
from relay import SCHEMA

# Add a step's hash when it is released. Never change one: stores in use have already run the step.
RELEASED_STEPS = """
9bc0927a28863254 d43e2abd6f04b3ca 1cab23605e5a96b4 64caaadc0d74ba5a
ec2727adee391c35 e7e59c7dedba4a46 e640e654896e97b8 30c95794a7a82dd3
63aea305bc4175d0 e45aada56f62c2b7 a0ba1d56c8bdbcb3 cbfcaba89f6af21a
854fd409d319476d a60d26c114f15f3f 5c7f03da6879ec06 b31f82083f258149
fb78113958d3fcaf 7345e27e60fd015f
""".split()  # noqa: SIM905


def test_a_released_migration_never_changes():
    hashes = [hashlib.sha256(step.encode()).hexdigest()[:16] for step in migrations.STEPS]
    assert hashes[: len(RELEASED_STEPS)] == RELEASED_STEPS


def test_the_migrations_make_the_tables_that_the_relay_expects(tmp_path):
    query = "SELECT name, sql FROM sqlite_schema WHERE tbl_name GLOB 'relay_*' ORDER BY name"
    with closing(sqlite3.connect(":memory:")) as live, closing(Store(tmp_path)) as store:
        live.executescript(SCHEMA)
        migrated, expected = (
            [(name, re.sub("--.*", "", sql)) for name, sql in db.execute(query)]
            for db in (store.db, live)
        )
        assert migrated == expected != []
        assert live.execute(query.replace("GLOB", "NOT GLOB")).fetchall() == []


def test_a_failed_migration_changes_nothing(tmp_path, monkeypatch):
    store = Store(tmp_path)
    with store.transaction():
        store.run("INSERT INTO devices VALUES ('f', 'laptop')")
    store.close()
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "STEPS", [*migrations.STEPS, "DROP TABLE devices; SELECT oops"])
        with pytest.raises(HcomError, match="Nothing was lost"):
            Store(tmp_path)
    assert Store(tmp_path).all("SELECT name FROM devices") == [("laptop",)]


def test_a_store_from_a_newer_version_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "store.db").execute("PRAGMA user_version = 999").connection.close()
    with pytest.raises(HcomError, match="newer hcom"):
        Store(tmp_path)


def test_a_failed_transaction_runs_only_its_rollback_actions(tmp_path):
    store, ran = Store(tmp_path), []
    with pytest.raises(ZeroDivisionError), store.transaction():
        with store.transaction():
            store.run("INSERT INTO devices VALUES ('f', 'laptop')")
            store.after_commit(lambda: ran.append("commit"))
            store.after_rollback(lambda: ran.append("rollback"))
        raise ZeroDivisionError
    with store.transaction():
        assert store.all("SELECT * FROM devices") == []
    assert ran == ["rollback"]


def test_an_old_sqlite_is_named_before_a_store_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(HcomError, match=r"too old.*3\.35 or newer"):
        Store(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_sqlite_without_fts5_is_named(tmp_path, monkeypatch):
    class Bare(sqlite3.Connection):
        def executescript(self, script):
            return super().executescript(script.replace("fts5", "absent"))

    monkeypatch.setattr(sqlite3, "connect", Bare)
    with pytest.raises(HcomError, match=r"no such module.*with FTS5"):
        Store(tmp_path)


def test_the_write_ahead_log_shrinks_after_a_large_transaction(tmp_path):
    store, log = Store(tmp_path), tmp_path / "store.db-wal"
    with store.transaction():
        store.run("INSERT INTO unapplied VALUES ('', '', '', zeroblob(?))", 2 * MAX_IDLE_WAL_BYTES)
    assert log.stat().st_size > MAX_IDLE_WAL_BYTES
    with store.transaction():
        store.run("INSERT INTO devices VALUES ('f', 'laptop')")
    assert log.stat().st_size <= MAX_IDLE_WAL_BYTES


@pytest.mark.parametrize("made_by_0_1_0", [False, True])
def test_the_file_shrinks_after_rows_are_deleted(tmp_path, made_by_0_1_0):
    if made_by_0_1_0:
        with closing(sqlite3.connect(tmp_path / "store.db")) as db:
            steps = ";".join(migrations.STEPS[:4])
            db.executescript(f"PRAGMA journal_mode = WAL; {steps}; PRAGMA user_version = 4")
    with closing(Store(tmp_path)) as store:
        with store.transaction():
            store.run("INSERT INTO store_stamp VALUES (zeroblob(4000000))")
        with store.transaction():
            store.run("DELETE FROM store_stamp")
        while store.shrink():
            pass
    assert store.path.stat().st_size < 1_000_000


def test_an_event_is_on_disk_before_it_is_published_whatever_its_transaction(tmp_path):
    store, log, seen = Store(tmp_path), tmp_path / "store.db-wal", []
    events = EventLog(store, AgentTable(store).id_for)
    events.register(Life, lambda entry, body: None)

    def publish():
        seen.append(store.one("PRAGMA synchronous")[0])

    normal, full = 1, 2
    for _ in range(2):  # The second time, the pragmas come from the cache of statements.
        with store.transaction(durable=False):
            store.after_commit(publish)
        with store.transaction(durable=False):
            store.after_commit(publish)
            events.emit(Life(ts=1.0, by=Actor("luna", "luna"), action="blocked"))
    assert seen == [normal, full] * 2
    size = log.stat().st_size
    with store.transaction(durable=False):
        store.make_durable()
    assert log.stat().st_size > size, "SQLite syncs only when it has written"


def test_presence_is_written_only_when_it_differs(tmp_path):
    store, nova = Store(tmp_path), Listing("a1", "Nova", status="waiting", since=5)
    table = AgentTable(store)

    def writes(*listings):
        before = store.change_count
        with store.transaction():
            table.set_presence("laptop", listings)
        return store.change_count > before

    assert [writes(nova), writes(nova), writes(), writes(), writes(nova)] == [1, 0, 1, 0, 1]
    assert writes(Listing("a1", "Nova", status="idle", since=5))
    assert table.live_with_uid("a1").status == "idle"
