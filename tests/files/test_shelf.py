"""The quota, eviction and confinement, on a device in this process."""

import errno
import functools
import os
import shutil
import sys
from pathlib import Path

import pytest

from hcom.errors import BadInput, NotAllowed
from hcom.files import originals, shelf, staging
from hcom.files.records import NoRoom
from hcom.operations import chat, files
from tests.chat.people import computers

KB, MB = 1024, 1024 * 1024


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf.Shelf, "quota", 100 * KB)
    with computers(tmp_path, "desk") as (desk,):
        desk.start("nova")
        yield desk


def send(desk, size, to="@nova"):
    attachment = files.stage_bytes(desk.context(), "a.bin", os.urandom(size))
    desk.send(to, attachments=[attachment])
    return attachment


def read_mail(desk):
    ctx = desk.context("nova")
    chat.confirm(ctx, chat.take(ctx, 0).event_ids)


def kept(desk, *attachments):
    return [bool(desk.hub.files.shelf.named(each)) for each in attachments]


def test_the_longest_unused_makes_way_but_never_what_is_undelivered(desk):
    first, second = send(desk, 40 * KB), send(desk, 40 * KB)
    with pytest.raises(NoRoom, match="quota for files, 100 KB, is full"):
        send(desk, 40 * KB)
    desk.hub.files.shelf.prune(0)
    assert kept(desk, first, second) == [True, True]

    read_mail(desk)
    with pytest.raises(NoRoom):  # Evicting all would not be enough, so none is.
        send(desk, 101 * KB)
    with pytest.raises(NoRoom), desk.hub.files.shelf.room("f" * 64, 40 * KB, patient=True):
        pass  # Its reader has only just been told where they are.
    desk.hub.files.shelf.touch(first.sha256)
    third = send(desk, 40 * KB)
    assert kept(desk, first, second, third) == [True, False, True]

    desk.hub.files.shelf.prune(3600)
    assert kept(desk, first, third) == [True, True]
    desk.hub.files.shelf.prune(0)
    assert kept(desk, first, third) == [False, True]


def test_the_same_bytes_are_stored_once_and_their_mirrors_go_with_them(desk, tmp_path):
    data, store = os.urandom(40 * KB), desk.hub.files.shelf
    both = [files.stage_bytes(desk.context(), name, data) for name in ("a.txt", "../B")]
    desk.send("@nova", attachments=both)
    assert store.weights().total() == len(data)
    store.hand_out(both[0], mirror := store.own_place(both[0], 1, "m", tmp_path / "tool"))
    assert mirror.read_bytes() == data
    read_mail(desk)
    store.prune(0)
    assert not mirror.exists() and not list(store.root.iterdir())


def test_a_mirror_that_is_cut_short_is_made_again(desk, tmp_path, monkeypatch):
    def fills_the_disk(source, target):
        target.write_bytes(b"the start")
        raise OSError(errno.ENOSPC, "No space left on device")

    store, attachment = desk.hub.files.shelf, send(desk, KB)
    mirror = store.own_place(attachment, 1, "m", tmp_path / "tool")
    with monkeypatch.context() as patch, pytest.raises(NoRoom, match="the disk is full"):
        patch.setattr(shutil, "copy", fills_the_disk)
        store.hand_out(attachment, mirror)
    assert not list(mirror.parent.iterdir())
    store.hand_out(attachment, mirror)
    assert mirror.stat().st_size == KB


def given(desk, reader):
    ctx = desk.context(reader)
    taken = chat.take(ctx, 0)
    chat.confirm(ctx, taken.event_ids)
    return [Path(each.path) for each in taken.letters[-1].attachments]


def test_a_reader_with_no_room_for_a_copy_is_told_so_and_shares_nothing(desk, tmp_path):
    attachment, ctx = send(desk, 60 * KB), desk.context("nova")
    why = "the quota for files, 100 KB, is full"
    (letter,) = chat.take(ctx, 0).letters
    assert letter.attachments[0].path is None
    assert f"not copied for you, as {why}: hcom get {letter.short_id}" in letter.render()
    (saved,) = files.save(desk.context(), letter.event_id, str(tmp_path / "out"))
    assert Path(saved.path).read_bytes() == desk.hub.files.shelf.named(attachment).read_bytes()


def test_what_one_reader_changes_stays_with_it_and_reaches_no_other(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(shelf.Shelf, "quota", MB)
    desk.start("luna")
    (spec := tmp_path / "spec").mkdir()
    for path in (spec / "plan", spec / "logo", tmp_path / "note"):
        path.write_text("sent")

    def attach(to):
        staged = files.stage(desk.context(), [str(spec), str(tmp_path / "note")])
        desk.send(to, attachments=[each.attachment for each in staged])

    def texts(folder, note):
        return [each.read_text() for each in (*folder.iterdir(), note)]

    attach("@nova @luna")
    folder, note = given(desk, "nova")
    lunas = given(desk, "luna")
    (folder / "logo").unlink()
    for path in (folder / "plan", note):
        path.chmod(0o600)
        path.write_text("changed")
    assert texts(*lunas) == ["sent"] * 3
    attach("@nova @luna")
    assert texts(*given(desk, "nova")) == texts(*given(desk, "luna")) == ["sent"] * 3
    assert texts(folder, note) == ["changed"] * 2

    stem_of, nova = desk.hub.files.shelf.stem_of, desk.context("nova").me.id
    assert stem_of(str(note), [nova]) and not stem_of(str(lunas[1]), [nova])


def test_the_history_never_names_a_changed_file(desk):
    store, attachment = desk.hub.files.shelf, send(desk, KB)
    sent = (path := store.named(attachment)).read_bytes()
    path.unlink()
    path.write_bytes(bytes(KB))
    assert desk.hub.letters.local(attachment).path is None
    assert store.name(attachment).read_bytes() == sent


def test_a_full_disk_is_named(desk, monkeypatch):
    usage = shutil.disk_usage(desk.hub.home)._replace(free=KB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(NoRoom, match="the disk is full"):
        send(desk, KB)
    assert not list(desk.hub.files.shelf.root.iterdir())


@pytest.mark.parametrize("is_folder", [False, True])
def test_attaching_makes_way_on_the_disk_and_never_fills_it(desk, tmp_path, monkeypatch, is_folder):
    monkeypatch.setattr(shelf.Shelf, "quota", 100 * MB)
    store, old = desk.hub.files.shelf, send(desk, 4 * MB)
    usage, write = shutil.disk_usage(tmp_path), shelf.NewFile.write

    def used():
        found = (each for each in store.root.rglob("*") if each.is_file())
        return sum({each.stat().st_ino: each.stat().st_size for each in found}.values())

    def write_within_bounds(intake, data):
        written = write(intake, data)
        assert used() <= 8 * MB
        return written

    def disk_usage(path):
        return usage._replace(total=100 * shelf.SPARE, free=shelf.SPARE + 7 * MB - used())

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    monkeypatch.setattr(shelf.NewFile, "write", write_within_bounds)
    (path := tmp_path / "out" / "large").parent.mkdir()
    path.write_bytes(bytes(6 * MB))
    with pytest.raises(NoRoom, match="the disk is full"):
        files.stage(desk.context(), [str(path.parent if is_folder else path)])
    assert kept(desk, old) == [True]
    read_mail(desk)
    (staged,) = files.stage(desk.context(), [str(path)])
    assert kept(desk, old, staged.attachment) == [False, True]


def while_reading(monkeypatch, *changes):
    """Each change is made once more of a file has been read."""
    read, left = originals.Original.read, list(changes)

    def read_and_change(original, size):
        data = read(original, size)
        if left:
            left.pop(0)()
        return data

    monkeypatch.setattr(originals.Original, "read", read_and_change)


def write_to(path, mode, data, time=1):
    with path.open(mode) as file:
        file.write(data)
    os.utime(path, (time, time))


@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize(("mode", "size"), [("ab", 1), ("wb", 1), ("wb", 40 * KB)])
def test_a_file_that_changes_while_it_is_copied_is_never_torn(
    desk, tmp_path, monkeypatch, mode, size, is_folder
):
    monkeypatch.setattr(shelf.Shelf, "quota", MB)
    (path := tmp_path / "logs" / "log").parent.mkdir()
    path.write_bytes(old := b"o" * 40 * KB)
    while_reading(monkeypatch, lambda: write_to(path, mode, b"n" * size))
    (staged,) = files.stage(desk.context(), [str(path.parent if is_folder else path)])
    copy = desk.hub.files.shelf.named(staged.attachment)
    sent = (copy / "log" if is_folder else copy).read_bytes()
    assert sent == (old if mode == "ab" else b"n" * size)


def test_a_folder_goes_without_what_vanishes_and_names_what_never_rests(
    desk, tmp_path, monkeypatch
):
    (folder := tmp_path / "build").mkdir()
    (folder / "a.db").write_text("0"), (folder / "b.tmp").touch(), (folder / "c").mkdir()
    while_reading(monkeypatch, lambda: ((folder / "b.tmp").unlink(), (folder / "c").rmdir()))
    (staged,) = files.stage(desk.context(), [str(folder)])
    assert "b.tmp" not in os.listdir(desk.hub.files.shelf.named(staged.attachment))

    rewrite = functools.partial(write_to, folder / "a.db", "wb")
    while_reading(monkeypatch, *(functools.partial(rewrite, bytes([n]), n) for n in range(9)))
    with pytest.raises(BadInput, match=r'"a\.db" keeps changing'):
        files.stage(desk.context(), [str(folder)])


def test_what_is_too_large_or_missing_is_refused(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MAX_FILE", 10)
    (tmp_path / "big").write_bytes(bytes(11))
    for name, why in ("big", "over the limit of 10 B"), ("gone", "cannot attach .*gone"):
        with pytest.raises(BadInput, match=why):
            files.stage(desk.context(), [str(tmp_path / name)])


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_an_agent_stays_in_its_own_folder_and_its_own_mail(desk, tmp_path, monkeypatch):
    (project := tmp_path / "project" / "src").mkdir(parents=True)
    (tmp_path / "secret").write_text("key")
    (project / "out").symlink_to(tmp_path / "secret")
    (project / "main.c").write_text("int")
    (project / ".git").mkdir()
    os.mkfifo(project / "pipe")
    desk.join("luna", project.parent)
    ctx = desk.context("luna")
    ctx.inside, ctx.caller.is_in_a_tool = desk.hub.agents.named_here("luna"), True

    for path in (tmp_path / "secret", project / "out", project / ".." / ".."):
        with pytest.raises(NotAllowed, match="under its own folder"):
            files.stage(ctx, [str(path)])
    with pytest.raises(BadInput, match="not a regular file"):
        files.stage(ctx, [str(project / "pipe")])
    (staged,) = files.stage(ctx, [str(project)])
    assert staged.left_out == [".git", "out", "pipe"]
    assert os.listdir(desk.hub.files.shelf.named(staged.attachment)) == ["main.c"]

    own = desk.send("@luna", attachments=[staged.attachment]).event_id
    with pytest.raises(NotAllowed, match="under its own folder"):
        files.save(ctx, own, str(tmp_path))
    send(desk, KB)
    with pytest.raises(NotAllowed, match="other people's mail"):
        files.save(ctx, own + 1, str(project))

    def slowly(sha256):
        (project / "later").symlink_to(tmp_path)
        return True

    monkeypatch.setattr(desk.hub.files.shelf, "verify", slowly)
    with pytest.raises(NotAllowed, match="under its own folder"):
        files.save(ctx, own, str(project / "later"))
