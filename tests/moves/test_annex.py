"""Repositories as git-annex leaves them."""

import os
from pathlib import Path

import pytest

from hcom.errors import HcomError
from hcom.git import worktrees
from tests.board.rig import Repo
from tests.moves.test_snapshots import carry, checkout, posix, write
from tests.moves.trees import everything

POINTER = "/annex/objects/SHA256E-s4--144b.bin\n"


def annexed(repo):
    repo.git("config", "annex.uuid", "cc6c07b7")
    write(repo, ".git/info/attributes", b"* filter=annex\n")
    return repo


def worktree_with_a_link(repo):
    worktrees.make(tree := worktrees.plan_own(checkout(repo), "nova", ""))
    (link := Path(tree.path, ".git")).unlink()
    link.symlink_to("../../.git/worktrees/nova")
    return tree


@pytest.mark.parametrize("side", [0, 1])
def test_a_move_is_refused_before_anything_is_touched(tmp_path, side):
    ours = Repo.new(tmp_path / "ours")
    theirs = ours.clone(tmp_path / "theirs")
    annexed((ours, theirs)[side]), ours.commit("new")
    before = everything(theirs)
    with pytest.raises(HcomError, match="uses git-annex"):
        carry(ours, theirs)
    assert everything(theirs) == before


@posix
def test_a_filter_that_makes_a_ref_of_the_index_leaves_the_clone_whole(tmp_path):
    ours = Repo.new(tmp_path / "ours")
    ours.commit(".gitattributes", "README.md filter=noting\n")
    theirs = ours.clone(tmp_path / "theirs")
    theirs.git("config", "filter.noting.smudge", "git update-ref refs/seen $(git write-tree); cat")
    write(ours, "untracked")
    assert (carry(ours, theirs).path / "untracked").exists()
    assert "README.md" in theirs.git("ls-tree", "refs/seen")
    theirs.git("fsck")


@posix
def test_a_worktree_with_a_link_is_its_clones_tells_what_it_lacks_and_is_taken_back(tmp_path):
    repo = annexed(Repo.new(tmp_path / "ours"))
    (repo.path / "locked").symlink_to(f".git{POINTER.strip()}")
    repo.git("add", "locked"), repo.commit("unlocked", POINTER)
    tree = worktree_with_a_link(repo)
    assert worktrees.checkout_around(tree.path).common_dir == checkout(repo).common_dir
    assert "content: locked, unlocked (2 in all)" in worktrees.missing_content(tree.path)
    worktrees.take_back(tree)
    assert not os.path.exists(tree.path) and not repo.git("branch", "--list", "nova")


def test_a_bundle_has_what_is_not_annexed_and_never_takes_unknown_changes_for_none(new_desk):
    desk = new_desk("laptop")
    annexed(Repo.new(desk.repo.path)).commit("unlocked", POINTER)
    tree = Repo(Path(worktree_with_a_link(desk.repo).path))
    desk.join("rex")

    def bundle():
        desk("send", "@rex", "--attach-context", cwd=tree.path)
        ((file,),) = (letter["attachments"] for letter in desk.mail("rex"))
        return Path(file["path"]).read_text()

    write(tree, "unlocked", b"large\n")
    assert "see what is left out" in bundle()
    write(tree, "README.md", b"half done\n")
    assert "+half done" in (words := bundle()) and "unlocked" in words and "+large" not in words
    write(desk.repo, ".git/refs/heads/nova", b"1" * 40 + b"\n")
    assert "Unknown: `git rev-list` failed" in bundle()
