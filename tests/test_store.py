import sqlite3

import pytest

from hcom.errors import HcomError
from hcom.store import Store, migrations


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
