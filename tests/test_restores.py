"""Devices whose store is put back from a backup, or is lost."""

import shutil

import pytest

from tests import groups
from tests.devices import alive, until
from tests.systems import moves_open_files


@pytest.mark.parametrize("pattern", ["*", "store.db"])
def test_mail_that_was_read_is_not_handed_over_again_after_a_restore(pair, tmp_path, pattern):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    early = laptop.json("send", "@nova", "unread in the backup")["event_id"]
    until(lambda: laptop.states(early) == {"nova:desktop": "arrived"})
    desktop("relay", "invite")
    desktop("daemon", "stop")
    shutil.copytree(desktop.dir, tmp_path / "backup")
    for number in range(3):
        laptop("send", "@nova", input=f"{number} {'x' * 40_000}")
    groups.collect(desktop, "nova", 4)
    groups.settle(laptop, desktop)
    desktop("daemon", "stop")
    laptop("send", "@nova", "never read")

    for path in (tmp_path / "backup").glob(pattern):
        if path.is_file():
            shutil.copy2(path, desktop.dir)
    assert desktop.texts("nova") == ["never read"]
    assert desktop.json("relay", "invite", "--revoke") == {"revoked": 0}


def test_mail_whose_receipt_went_with_the_store_says_that_it_may_be_a_repeat(pair, tmp_path):
    laptop, desktop = pair
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    desktop("send", "@nova", "in the backup")
    desktop("daemon", "stop")
    shutil.copytree(desktop.dir, tmp_path / "backup")
    laptop("send", "@nova", "after the backup")
    until(lambda: desktop.lines("events", "--search", "after the backup"))
    desktop("relay", "off")
    assert [each["may_be_repeat"] for each in desktop.mail("nova")] == [False, False]
    desktop("daemon", "stop")

    shutil.copytree(tmp_path / "backup", desktop.dir, dirs_exist_ok=True)
    desktop("relay", "on")
    until(lambda: desktop.lines("events", "--search", "after the backup"))
    groups.settle(laptop, desktop)
    desktop("daemon", "stop")
    assert desktop("listen", "20", "--name", "nova").count("may be a repeat") == 2
    for sender in pair:
        sender("send", "@nova", "new")
        assert [each["may_be_repeat"] for each in desktop.mail("nova")] == [False]


@pytest.mark.parametrize("in_a_group", [True, False])
def test_the_human_hears_of_a_restore_that_no_member_could_show(hcom, tmp_path, in_a_group):
    groups.form({"laptop": hcom}) if in_a_group else hcom("list")
    hcom("daemon", "stop")
    shutil.copytree(hcom.dir, tmp_path / "backup")
    assert not hcom.texts(wait=0)
    hcom("daemon", "stop")
    shutil.copytree(tmp_path / "backup", hcom.dir, dirs_exist_ok=True)
    (notice,) = hcom.texts()
    assert "from a backup" in notice and "`hcom off`" in notice
    assert ("may be lost" in notice) == in_a_group


@moves_open_files
def test_a_backup_can_be_put_back_under_a_running_daemon(pair, tmp_path):
    laptop, desktop = pair
    laptop.join("luna")
    desktop.join("nova")
    groups.sees(laptop, "nova:desktop")
    groups.sees(desktop, "luna:laptop")
    laptop("send", "@nova", "unread in the backup")
    groups.settle(laptop, desktop)
    desktop("daemon", "stop")
    shutil.copytree(desktop.dir, tmp_path / "backup")
    assert desktop.texts("nova") == ["unread in the backup"]
    groups.settle(laptop, desktop)
    old = desktop.daemon_pid()

    desktop.dir.rename(tmp_path / "broken")
    shutil.copytree(tmp_path / "backup", desktop.dir)
    desktop("send", "@luna", "at once")
    laptop("send", "@nova", "new")
    assert desktop.texts("nova") == ["new"]
    assert laptop.texts("luna") == ["at once"]
    until(lambda: not alive(old))
    until(lambda: desktop.json("relay")["connected"])


@moves_open_files
def test_a_send_does_not_go_into_a_store_that_was_just_deleted(hcom):
    hcom.join("nova")
    for path in hcom.dir.glob("store.db*"):
        path.unlink()
    hcom("send", "@bigboss", "kept")
    assert "kept" in hcom("events", "--type", "message")


def test_a_subscriber_is_not_told_again_after_a_restore(pair, tmp_path):
    laptop, desktop = pair
    desktop.join("nova")
    desktop("events", "sub", "--type", "message", "--name", "nova")
    desktop("daemon", "stop")
    shutil.copytree(desktop.dir, tmp_path / "backup")
    laptop.join("luna")
    for word in ("first", "second"):
        laptop("send", "@luna", word)
        assert word in groups.collect(desktop, "nova", 1)[0]
    (project := laptop.home / "pebble").mkdir()
    laptop("connect", cwd=project)
    laptop("board", "ask", "Ship it?", "--name", "luna", cwd=project)
    until(lambda: "Ship it?" in str(desktop.texts()))
    groups.settle(laptop, desktop)
    desktop("daemon", "stop")
    laptop("send", "@luna", "third")

    shutil.copytree(tmp_path / "backup", desktop.dir, dirs_exist_ok=True)
    (notice,) = desktop.texts("nova")
    assert [word for word in ("first", "second", "third") if word in notice] == ["third"]
    assert "Ship it?" not in str(desktop.texts(wait=0))


def test_a_lost_store_is_reported_everywhere_and_then_recovered(pair):
    laptop, desktop = pair
    laptop.join("luna")
    laptop("send", "@bigboss", "--name", "luna", "read before")
    until(lambda: "read before" in desktop.texts())
    desktop.join("nova", "ended")
    desktop("stop", "ended")
    groups.sees(laptop, "nova:desktop")
    laptop("send", "@nova", "never read")
    groups.settle(laptop, desktop)
    laptop("relay", "off")
    (private := desktop.home / "private").mkdir()
    desktop("off", cwd=private)
    desktop("daemon", "stop")
    for path in desktop.dir.glob("store.db*"):
        path.unlink()

    assert desktop.json("status", cwd=private)["off"]
    assert "lost its store" in desktop("relay", "status")
    assert "lost its store" in desktop.run("doctor", code=1).stdout
    for args in (["send", "@luna hi"], ["send", "hi"], ["send", "@all hi"], ["relay", "invite"]):
        assert "lost its store" in desktop.fails(*args)

    laptop("relay", "on")
    groups.sees(desktop, "luna:laptop")
    assert desktop.json("relay")["device"] == "desktop"
    desktop("send", "@luna", "back")
    assert laptop.texts("luna") == ["back"]
    laptop("send", "@bigboss", "--name", "luna", "welcome")
    read = []
    until(lambda: read.extend(desktop.texts()) or "welcome" in read)
    assert "read before" not in read
    (notice,) = (each for each in read if "must join again: nova." in each)
    desktop.join("nova")
    assert "never read" in desktop(*notice.partition("with: hcom ")[2].split()[:-1], "nova")
