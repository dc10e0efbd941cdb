import os

import pytest

from hcom.platform.files import write_atomic
from tests.systems import needs_links, needs_modes


def mode(path):
    return path.stat().st_mode & 0o777


@needs_links
def test_a_link_stays_a_link_even_when_it_dangles(tmp_path):
    link, target = tmp_path / "link", tmp_path / "dotfiles" / "settings"
    link.symlink_to(target)
    write_atomic(link, b"one")
    write_atomic(link, b"two")
    assert link.is_symlink()
    assert target.read_bytes() == b"two"


@needs_modes
def test_files_are_private_unless_told_to_keep_their_mode(tmp_path):
    path = tmp_path / "file"
    write_atomic(path, b"", mode=None)
    assert mode(path) == 0o600
    path.chmod(0o644)
    write_atomic(path, b"", mode=None)
    assert mode(path) == 0o644
    write_atomic(path, b"")
    assert mode(path) == 0o600


def test_a_full_disk_leaves_the_old_content_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomic(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
