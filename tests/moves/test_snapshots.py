import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest

from hcom.errors import HcomError
from hcom.git import snapshots, workspaces, worktrees
from tests.board.rig import Repo
from tests.devices import WINDOWS
from tests.moves.trees import everything, files, work

PACKS = snapshots.PACK, snapshots.UNSTAGED
posix = pytest.mark.skipif(WINDOWS, reason="needs links, modes or a shell")


@pytest.fixture
def ours(tmp_path):
    return Repo.new(tmp_path / "ours")


@pytest.fixture
def theirs(ours, tmp_path):
    return ours.clone(tmp_path / "theirs")


def checkout(repo):
    return worktrees.checkout_around(str(repo.path))


def carry(source, target, tamper=lambda snapshot: snapshot):
    """The new worktree, and the size of the pack. The source must be left exactly as it was."""
    before = files(Repo(Path(checkout(source).common_dir))), files(source)
    scratch = Path(tempfile.mkdtemp(";é" if WINDOWS else ":é", dir=source.path.parent))
    held = snapshots.held(checkout(target), snapshots.landmarks(checkout(source)))
    snapshot = tamper(snapshots.take(checkout(source), held, scratch))
    assert (files(Repo(Path(checkout(source).common_dir))), files(source)) == before
    snapshots.take_in(checkout(target), snapshot, scratch)
    tree = worktrees.plan_copy(checkout(target), "nova", snapshot.branch, snapshot.head or "")
    snapshots.restore(tree, snapshot, scratch)
    copy = Repo(Path(tree.path))
    copy.tree, copy.size = tree, sum((scratch / name).stat().st_size for name in PACKS)
    return copy


def write(repo, name, content=b"x"):
    (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
    (repo.path / name).write_bytes(content)


def test_every_kind_of_change_arrives_and_can_be_taken_back(ours, theirs):
    ours.switch("-c", "feature")
    for name in ("staged", "both", "deleted", "removed", "renamed", "to-folder"):
        ours.commit(name)
    ours.commit(".gitignore", "*.log\n")
    for name in ("staged", "both", "forced.log"):
        write(ours, name, b"staged\n")
        ours.git("add", "-f", name)
    (ours.path / "deleted").unlink(), (ours.path / "to-folder").unlink()
    ours.git("rm", "-q", "--cached", "removed"), ours.git("mv", "renamed", "new name")
    for name in ("both", "to-folder/inner", "deep/er/ünï", "-dash", "intended", "[a]"):
        write(ours, name, bytes(range(256)) + b"\r\n")
    ours.git("add", "-N", "intended")
    write(theirs, "README.md"), theirs.git("stash"), write(theirs, "README.md", b"theirs")
    expected, before = work(ours), everything(theirs)
    write(ours, "secret.log")

    copy = carry(ours, theirs)
    assert work(copy) == expected
    assert copy.git("branch", "--show-current") == "feature"
    assert work(theirs) == before[0]
    worktrees.take_back(copy.tree)
    assert everything(theirs) == before


def test_edits_arrive_though_git_is_set_to_mark_every_file(ours, theirs):
    ours.git("config", "core.ignoreStat", "true")
    ours.commit("marked")
    write(ours, "marked", b"edited")
    assert (carry(ours, theirs).path / "marked").read_bytes() == b"edited"


@posix
def test_links_and_modes_arrive_and_no_link_is_followed(ours, theirs, tmp_path):
    write(ours, "folder/inner"), ours.commit("folder/inner"), ours.commit("script")
    write(Repo(tmp_path), "outside/inner", b"private")
    shutil.rmtree(ours.path / "folder")
    (ours.path / "folder").symlink_to(tmp_path / "outside")
    (ours.path / "dangling").symlink_to("nowhere")
    (ours.path / "script").chmod(0o755)
    write(ours, "two\nlines")
    assert work(carry(ours, theirs)) == work(ours)
    assert files(Repo(tmp_path / "outside")) == {"inner": (b"private", False)}


def test_what_the_users_own_settings_ignore_stays(ours, theirs, tmp_path, monkeypatch):
    (ignored := tmp_path / "ignored").write_text(".env\n")
    ours.git("config", "--file", str(tmp_path / "settings"), "core.excludesFile", str(ignored))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    write(ours, ".env"), write(ours, "new")
    copy = carry(ours, theirs)
    assert (copy.path / "new").exists() and not (copy.path / ".env").exists()


def test_line_endings_follow_each_side(ours, theirs):
    ours.git("config", "core.autocrlf", "true"), theirs.git("config", "core.autocrlf", "false")
    write(ours, "README.md", b"one\r\ntwo\r\n")
    assert (carry(ours, theirs).path / "README.md").read_bytes() == b"one\ntwo\n"


def test_only_what_the_target_lacks_travels_even_if_it_is_ahead_and_shallow(ours, tmp_path):
    ours.commit("large", os.urandom(100_000).hex()), ours.commit()
    theirs = ours.clone(tmp_path / "theirs", "--depth=1")
    theirs.commit(), ours.commit()
    copy = carry(ours, theirs)
    assert work(copy) == work(ours) and copy.size < 2000


def test_a_shallow_source_whose_history_the_target_lacks_is_refused(ours, theirs, tmp_path):
    ours.commit(), ours.commit()
    with pytest.raises(HcomError, match="shallow"):
        carry(ours.clone(tmp_path / "shallow", "--depth=1"), theirs)


def test_commits_are_taken_in_while_another_worktree_is_half_made(ours, theirs, tmp_path):
    theirs.git("worktree", "add", "--detach", tmp_path / "half")
    write(theirs, ".git/worktrees/half/commondir", b""), ours.commit()
    snapshot = snapshots.take(checkout(ours), [], tmp_path)
    snapshots.take_in(checkout(theirs), snapshot, tmp_path)
    assert snapshots.held(checkout(theirs), [snapshot.head]) == [snapshot.head]


def test_no_branch_of_the_target_moves(ours, theirs):
    ours.commit()
    was = theirs.git("rev-parse", "main")
    first = carry(ours, theirs)
    assert (first.tree.branch, carry(first, ours).tree.branch) == ("main-nova", "main-nova")
    assert carry(first, ours).tree.branch == "main-nova-2"
    assert theirs.git("rev-parse", "main") == was
    ours.switch("-c", "topic/sub"), theirs.git("branch", "topic")
    assert carry(ours, theirs).tree.branch == "topic-sub-nova"


def test_detached_and_unborn_heads_stay_so(ours, theirs, tmp_path):
    ours.switch("--detach"), ours.commit()
    copy = carry(ours, theirs)
    assert work(copy) == work(ours) and not copy.git("branch", "--show-current")
    new, empty = (Repo.new(tmp_path / name, empty=True) for name in ("new", "empty"))
    write(new, "staged"), new.git("add", "staged"), write(new, "untracked")
    before, copy = everything(empty), carry(new, empty)
    assert work(copy) == work(new)
    worktrees.take_back(copy.tree)
    assert everything(empty) == before


def test_what_a_snapshot_cannot_hold_is_refused(ours, theirs, monkeypatch):
    ours.switch("-c", "side"), ours.commit("README.md", "side\n")
    ours.switch("main"), ours.commit("README.md", "main\n")
    for verb in ("rebase", "merge", "cherry-pick"):
        ours.git(verb, "side", check=False)
        with pytest.raises(HcomError, match=f"a {verb} is under way"):
            carry(ours, theirs)
        ours.git(verb, "--abort")
    monkeypatch.setattr(snapshots, "MAX_CHANGED_BYTES", 10)
    write(ours, "dump.sql", b"x" * 11)
    with pytest.raises(HcomError, match=r"the largest is dump\.sql"):
        carry(ours, theirs)
    with pytest.raises(HcomError, match="the largest is"):  # Before any of it is copied.
        snapshots.fingerprint(str(ours.path), scratch := ours.path.parent / "scratch")
    assert os.listdir(scratch / "objects") == ["info"]


def test_a_repository_made_inside_a_worktree_counts_as_a_change(ours, tmp_path):
    before = snapshots.fingerprint(str(ours.path), tmp_path / "before")
    assert snapshots.fingerprint(str(ours.path), tmp_path / "same") == before
    Repo.new(ours.path / "inner")
    assert snapshots.fingerprint(str(ours.path), tmp_path / "after") != before


def test_a_submodule_stays_behind_only_if_it_holds_no_work(ours, theirs, tmp_path):
    library = Repo.new(tmp_path / "library")
    ours.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    ours.git("commit", "-m", "lib"), Repo.new(ours.path / "inner", empty=True)
    seen = []
    copy = carry(ours, theirs, lambda snapshot: seen.append(snapshot) or snapshot)
    assert seen[0].left_out == [b"lib", b"inner"] and not copy.git("status", "--porcelain")
    for leave_work in (lambda lib: write(lib, "new"), lambda lib: lib.commit("new")):
        leave_work(Repo(ours.path / "lib"))
        with pytest.raises(HcomError, match="submodule lib has work"):
            carry(ours, theirs)


@posix
def test_content_that_a_filter_keeps_outside_git_arrives_and_no_hook_runs(ours, theirs, tmp_path):
    """As LFS does, the filter stores content in the clone and gives git only its hash."""
    script = tmp_path / "filter"
    script.write_text(
        'd=$(git rev-parse --git-common-dir)/big; mkdir -p "$d"; cat > "$d/$$"\n'
        'if [ $1 = clean ]; then h=$(cksum < "$d/$$"); mv "$d/$$" "$d/$h"; echo "$h"\n'
        'else cat "$d/$(cat "$d/$$")"; fi\n'
    )
    for repo in (ours, theirs):
        for way in ("clean", "smudge"):
            repo.git("config", f"filter.big.{way}", f"sh {script} {way}")
    ours.commit(".gitattributes", "*.big filter=big\n"), ours.commit("shared.big", "shared\n")
    shutil.copytree(ours.path / ".git/big", theirs.path / ".git/big")
    theirs.git("pull", "-q")
    ours.commit("committed.big", "committed\n")
    write(ours, "staged.big", b"staged\n"), ours.git("add", "staged.big"), write(ours, "new.big")
    for name in ("shared.big", "committed.big", "staged.big"):
        os.utime(ours.path / name, (1, 1))  # So that git trusts its index, and reads none again.
    ours.git("status")
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write(theirs, f".git/hooks/{hook}", f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode())
        (theirs.path / ".git/hooks" / hook).chmod(0o755)
    assert files(carry(ours, theirs)) == files(ours)
    assert not (tmp_path / "ran").exists()


def test_every_version_that_lfs_keeps_travels_with_its_pointer(ours, theirs, tmp_path):
    def stage(content):
        name = hashlib.sha256(content).hexdigest()
        write(ours, f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}", content)
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize 2\n"
        write(ours, "a.bin", pointer.encode()), ours.git("add", "a.bin")

    def kept(repo):
        return sorted(content for content, _ in files(Repo(repo.path / ".git/lfs")).values())

    stage(b"V0"), ours.git("commit", "-m", "shared"), theirs.git("pull", "-q")
    for version in (b"V1", b"V2"):
        stage(version), ours.git("commit", "-m", "unpushed")
    stage(b"V3"), write(ours, "a.bin", b"V4")
    with pytest.raises(HcomError, match="git lfs install"):
        carry(ours, theirs)
    theirs.git("config", "filter.lfs.clean", "cat")
    assert work(carry(ours, theirs)) == work(ours) and kept(theirs) == [b"V1", b"V2", b"V3"]

    was = ours.git("rev-parse", "HEAD")
    stage(b"V5"), ours.git("commit", "-m", "of a workflow")
    workspaces.pack(checkout(ours), [ours.git("rev-parse", "HEAD")], [was], pack := tmp_path / "p")
    (damaged := tmp_path / "damaged").write_bytes(pack.read_bytes().replace(b"V5", b"V6", 1))
    with pytest.raises(HcomError, match="is damaged"):
        workspaces.unpack(checkout(theirs), damaged)
    workspaces.unpack(checkout(theirs), pack)
    assert kept(theirs) == [b"V1", b"V2", b"V3", b"V5"]


@posix
def test_a_new_worktree_has_the_clones_git_crypt_keys(ours, theirs):
    """As git-crypt does, the filter looks in the git folder of the worktree that it is run in."""
    ours.commit(".gitattributes", "*.enc filter=crypt\n"), ours.commit("a.enc", "secret\n")
    theirs.git("pull", "-q"), write(theirs, key := ".git/git-crypt/keys/default")
    for way in ("clean", "smudge"):
        needing = 'test -f "$(git rev-parse --git-dir)/git-crypt/keys/default" && cat'
        theirs.git("config", f"filter.crypt.{way}", needing)
    theirs.git("config", "filter.crypt.required", "true")
    copy = carry(ours, theirs)
    assert work(copy) == work(ours)
    own = workspaces.make(checkout(theirs), "kiwi", ours.git("rev-parse", "HEAD"))
    assert work(Repo(Path(own))) == work(ours)
    worktrees.take_back(copy.tree)
    assert (theirs.path / key).exists()


@posix
def test_plain_text_goes_only_to_a_clone_whose_filter_would_hide_it(ours, theirs):
    def set_up(repo):
        repo.git("config", "filter.up.clean", "tr a-z A-Z")
        repo.git("config", "filter.up.smudge", "tr A-Z a-z")

    set_up(ours), ours.commit(".gitattributes", "*.enc filter=up\n")
    ours.commit("a.enc", "secret\n")
    with pytest.raises(HcomError, match=r"lacks the git filter up for a\.enc"):
        carry(ours, theirs)
    assert not list(theirs.path.rglob("a.enc"))
    set_up(theirs)
    copy = carry(ours, theirs)
    assert work(copy) == work(ours)
    plain = ours.git("hash-object", "--no-filters", "a.enc")
    assert not theirs.git("cat-file", "-t", plain, check=False)
    write(ours, ".git/info/attributes", b"*.key filter=up\n"), write(ours, "b.key")
    with pytest.raises(HcomError, match=r"lacks the git filter up for b\.key"):
        carry(ours, theirs)


@posix
def test_a_diff_has_no_plain_text_that_a_filter_or_textconv_stands_for(ours, tmp_path):
    ours.git("config", "filter.up.clean", "tr a-z A-Z")
    ours.git("config", "diff.up.textconv", "tr A-Z a-z <")
    ours.commit(".gitattributes", "*.enc filter=up diff=up\n*.vault diff=up\n")
    ours.commit("edited.enc", "secret\n"), ours.commit("renamed.enc", "secret too\n")
    theirs = ours.clone(tmp_path / "theirs")
    write(ours, "edited.enc", b"new secret\n"), write(ours, "in/a new.enc", b"secret\n")
    (ours.path / "renamed.enc").rename(ours.path / "moved.enc")
    write(ours, "a.vault", b"SECRET\n"), write(ours, "plain", b"for all\n")
    Repo.new(ours.path / "inner")
    patch, before = tmp_path / "patch", ours.git("ls-files", "--stage")
    made = snapshots.write_diff(checkout(ours), str(ours.path), tmp_path / "scratch", patch)
    assert made.inner == ["inner"]
    assert len(made.commits) == int(ours.git("rev-list", "--count", "HEAD"))  # It has no remote.
    assert made.left_out == ["edited.enc", "in/a new.enc", "moved.enc", "renamed.enc"]
    assert "secret" not in patch.read_text() and ours.git("ls-files", "--stage") == before
    theirs.git("apply", str(patch))
    assert theirs.git("status", "--porcelain").split() == ["??", "a.vault", "??", "plain"]


@posix
def test_private_files_and_folders_stay_private(ours, theirs, monkeypatch):
    modes = {".": 0o755, "README.md": 0o600, "key.pem": 0o600, "run": 0o700, "open": 0o644}
    modes |= {"keys": 0o700, "keys/inner/key": 0o644}
    for name in ("key.pem", "run", "open", "keys/inner/key"):
        write(ours, name, b"pelican")
    for name, mode in modes.items():
        (ours.path / name).chmod(mode)
    theirs.path.chmod(0o755)

    def arriving():
        copy = carry(ours, theirs)
        return {name: (copy.path / name).stat().st_mode & 0o777 for name in modes}

    assert arriving() == modes
    assert not theirs.git("cat-file", "-t", ours.git("hash-object", "key.pem"), check=False)
    monkeypatch.setattr(snapshots, "MAX_LISTED", 2)
    assert arriving() == {name: mode & 0o700 for name, mode in modes.items()}


@pytest.mark.parametrize("name", ["..", ".git", ".GIT"])
def test_a_tree_with_a_bad_name_in_it_writes_nothing(ours, theirs, name):
    inner = theirs.git("rev-parse", "HEAD^{tree}")
    write(theirs, "entry", b"40000 %s\0%s" % (name.encode(), bytes.fromhex(inner)))
    bad = theirs.git("hash-object", "-t", "tree", "-w", "--literally", "entry")
    with pytest.raises(HcomError, match="invalid path"):
        carry(ours, theirs, lambda snapshot: msgspec.structs.replace(snapshot, files=bad))
    assert not list((theirs.path / worktrees.FOLDER).rglob("README.md"))


def test_a_bad_branch_name_is_replaced(ours, theirs):
    for bad in ("--force", "../x", "a b", "HEAD"):
        copy = carry(ours, theirs, lambda s, bad=bad: msgspec.structs.replace(s, branch=bad))
        assert copy.git("branch", "--show-current").startswith("nova")
