import os
import shutil
from pathlib import Path

import pytest

import hcom as api
from hcom.errors import HcomError
from hcom.git import workspaces as git
from hcom.git.worktrees import checkout_around
from hcom.ipc.client import Client
from hcom.operations import workspace_strays, workspaces
from hcom.operations.workspaces import Workspace
from tests import groups
from tests.board.rig import Repo
from tests.workflows.scripted import with_git


def test_commits_go_to_another_devices_worktree_and_its_work_comes_back(new_device, monkeypatch):
    laptop, desktop = new_device("laptop"), new_device("desktop")
    repo = Repo.new(laptop.enter())
    clone = repo.clone(desktop.home / "app")
    groups.form({"laptop": with_git(laptop), "desktop": with_git(desktop)})
    repo.commit("unpushed", "only on the laptop")
    head, large = repo.git("rev-parse", "HEAD"), os.urandom(3 * 2**20)
    monkeypatch.chdir(repo)
    monkeypatch.setenv("HCOM_DIR", str(laptop.dir))
    assert [(each.name, each.online) for each in api.list_devices()] == [("desktop", True)]
    with Client(str(laptop.dir), start=False) as client:
        with pytest.raises(HcomError, match="relay_control true"):
            client.call(workspaces.place, Workspace("nova", "desktop", "app"), [head])
        desktop("config", "relay_control", "true")
        with pytest.raises(HcomError, match="no connected clone"):
            client.call(workspaces.place, Workspace("nova", "desktop"), [head])
        space = client.call(workspaces.place, Workspace("nova", "desktop", "app"), [head])
        assert Path(space.folder, "unpushed").read_text() == "only on the laptop"
        Path(space.folder, "large").write_bytes(large)
        assert not client.call(workspaces.remove, space)
        Repo.new(nested := Path(space.folder, "nested"), empty=True)
        space = client.call(workspaces.save, space, "Add a large file")
        assert space.left_out == ["nested"]
        shutil.rmtree(nested)
        repo.switch(client.call(workspaces.keep, "work", space.commit))
        assert (repo.path / "large").read_bytes() == large
        assert client.call(workspaces.remove, space)
    assert sorted(os.listdir(clone)) == [".git", "README.md"]
    assert clone.git("branch", "--format=%(refname:short)") == "main"


def test_no_branch_loses_a_commit_or_moves_under_its_user(tmp_path):
    repo = Repo.new(tmp_path / "app")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    folder = git.make(clone, "nova", base)
    Path(folder, "new").write_text("work")
    commit, _ = git.commit_all(clone, folder, "Work")
    assert git.keep(clone, "main", commit) == "main-2"
    assert git.keep(clone, "main-2", base) == "main-2-2"
    assert git.keep(clone, "main-2-2", commit) == "main-2-2"
    assert git.keep(clone, "main/below", commit) == "main-below"
    assert repo.git("rev-parse", "main", "main-2").split() == [base, commit]


def test_a_change_that_is_only_a_deletion_or_only_staged_is_committed(tmp_path):
    repo = Repo.new(tmp_path / "app")
    clone = checkout_around(str(repo))
    folder = git.make(clone, "nova", repo.git("rev-parse", "HEAD"))
    Path(folder, "README.md").unlink()
    assert repo.git("ls-tree", git.commit_all(clone, folder, "Delete")[0]) == ""
    Path(folder, "new").write_text("work")
    repo.git("-C", folder, "add", "new")
    assert repo.git("show", f"{git.commit_all(clone, folder, 'Add')[0]}:new") == "work"


@pytest.mark.parametrize("name", ["README.md", "untracked"])
def test_work_left_in_a_stash_is_named_in_the_worktree_that_made_it(tmp_path, name):
    repo = Repo.new(tmp_path / "app")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")

    def stash(place, content="work"):
        (place.path / name).write_text(content)
        place.git("stash", "--include-untracked")
        return f"stash {place.git('rev-parse', 'stash')[:12]}"

    def strays(place):
        return workspace_strays.since(str(place.path), marks[place.path], base)

    nova, kiwi = (Repo(Path(git.make(clone, each, base))) for each in ("nova", "kiwi"))
    stash(nova, "from before the bookmark")
    marks = {each.path: workspace_strays.bookmark(str(each.path)) for each in (nova, kiwi)}
    os.utime(kiwi.path, (1, 1)), os.utime(kiwi.path / "README.md", (1, 1))
    stash(repo)
    assert strays(nova) == []
    left = stash(nova)
    assert (strays(nova), strays(kiwi)) == ([left], [])
    nova.git("stash", "apply"), git.commit_all(clone, str(nova.path), "Work")
    assert strays(nova) == []


def test_ignored_files_keep_a_worktree_and_one_that_leads_elsewhere_is_refused(tmp_path):
    repo, other = Repo.new(tmp_path / "app"), Repo.new(tmp_path / "other")
    repo.commit(".gitignore", "*.log\n")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    folder = git.make(clone, "nova", base)
    Path(folder, "report.log").write_text("findings")
    assert git.commit_all(clone, folder, "Nothing") == (base, [])
    assert not git.remove(clone, folder, base)
    Path(folder, ".git").unlink()
    Path(folder, ".git").write_text(f"gitdir: {other}/.git\n")
    for place in (folder, str(repo)):
        with pytest.raises(HcomError, match="no longer a worktree"):
            git.commit_all(clone, place, "Work")


def test_work_in_a_submodule_is_named_and_no_commit_points_to_it(tmp_path):
    repo, library = Repo.new(tmp_path / "app"), Repo.new(tmp_path / "library")
    submodule = "-c", "protocol.file.allow=always", "submodule"
    repo.git(*submodule, "add", library, "lib")
    repo.commit()
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    folder = git.make(clone, "nova", base)
    outer, inner = Repo(Path(folder)), Repo(Path(folder, "lib"))

    def save():
        return git.commit_all(clone, folder, "Work", base)

    (inner.path / "unseen").write_text("by git")
    assert save() == (base, ["lib"]) and not git.remove(clone, folder, base)
    (inner.path / "unseen").unlink()
    outer.git(*submodule, "update", "--init")
    assert save() == (base, []) and git.can_switch(clone, folder, base, [base])
    (inner.path / "README.md").write_text("fixed")
    assert save() == (base, ["lib"]) and not git.can_switch(clone, folder, base, [base])
    inner.git("commit", "-am", "Fix")
    outer.git("commit", "-am", "Use the fix")
    commit, left_out = save()
    assert left_out == ["lib"] and not repo.git("diff", base, commit)
    inner.git("push", "origin", "HEAD:refs/heads/fix")
    commit, left_out = save()
    assert not left_out and repo.git("diff", "--name-only", base, commit) == "lib"
    assert not git.can_switch(clone, folder, commit, [base])


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_overlooks_is_named_and_keeps_its_worktree(tmp_path, mark):
    repo = Repo.new(tmp_path / "app")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    folder = git.make(clone, "nova", base)
    repo.git("-C", folder, "update-index", mark, "README.md")
    assert git.commit_all(clone, folder, "Nothing", base) == (base, [])
    Path(folder, "README.md").write_text("work")
    assert git.commit_all(clone, folder, "Work", base) == (base, ["README.md"])
    assert not git.can_switch(clone, folder, base, [base]) and not git.remove(clone, folder, base)


def test_edits_are_committed_though_git_is_set_to_mark_every_file(tmp_path):
    repo = Repo.new(tmp_path / "app")
    repo.git("config", "core.ignoreStat", "true")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    folder = git.make(clone, "nova", base)
    for content in ("work", "more work"):
        Path(folder, "README.md").write_text(content)
        commit, left_out = git.commit_all(clone, folder, "Work", base)
        assert (repo.git("show", f"{commit}:README.md"), left_out) == (content, [])
    assert git.remove(clone, folder, commit)


def test_an_unfinished_rebase_is_named_and_keeps_its_worktree(tmp_path):
    repo = Repo.new(tmp_path / "app")
    clone, base = checkout_around(str(repo)), repo.git("rev-parse", "HEAD")
    inside = Repo(Path(folder := git.make(clone, "nova", base)))
    inside.commit("first"), inside.commit("second")
    inside.git("rebase", "--exec", "false", base, check=False)
    commit, left_out = git.commit_all(clone, folder, "Work", base)
    assert left_out == ["an unfinished rebase"] and not git.remove(clone, folder, commit)
