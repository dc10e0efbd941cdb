"""What hooks report, and same-file warnings."""

import os
import time

import pytest

from tests.board.rig import Repo


def edit(site, agent, folder, name="README.md", parent=None):
    site.board.activity.edited(agent, f"{folder}/{name}", parent)
    site.rest()


def workers(site, repo):
    site.rest()
    return site.board.views.workers(site.desk(repo).project())


@pytest.mark.parametrize("where", ["same folder", "worktree", "clone"])
def test_two_agents_on_one_path_are_each_told_once(new_site, repo, tmp_path, where):
    site, other = new_site("unconnected"), repo
    if where != "same folder":
        other = (
            repo.clone(tmp_path / "b") if where == "clone" else repo.worktree(tmp_path / "b", "b")
        )
    nova, luna = site.join("nova", repo), site.join("luna", other)
    for _ in range(2):
        edit(site, nova, repo)
        edit(site, luna, other)
    edit(site, luna, other, "docs/README.md")
    (to_nova,), (to_luna,) = site.mail(nova), site.mail(luna)
    assert 'You and luna have both edited "README.md"' in to_nova
    assert "You and nova" in to_luna
    assert ("your folder" in to_luna) == (where == "same folder")


def test_across_devices_only_the_same_repository_collides(site, repo, nova, new_site, tmp_path):
    laptop = new_site("laptop")
    clone, unrelated = repo.clone(tmp_path / "src" / "p"), Repo.new(tmp_path / "x" / "pebble")
    luna, vega = laptop.join("luna", clone), laptop.join("vega", unrelated)
    laptop.connect(unrelated, "pebble")  # Sharing a project is not sharing a file.
    edit(site, nova, repo)
    edit(laptop, luna, clone)
    edit(laptop, vega, unrelated)
    site.hear(laptop)
    laptop.hear(site)
    assert [len(site.mail(nova)), len(laptop.mail(luna)), len(laptop.mail(vega))] == [1, 1, 0]
    assert "luna:laptop" in site.mail(nova)[0]


@pytest.mark.parametrize("years", [-1, 1])
def test_a_wrong_clock_hides_no_collision_or_question(site, new_site, repo, nova, years):
    laptop = new_site("laptop")
    luna = laptop.join("luna", repo)
    with pytest.MonkeyPatch.context() as clock:
        clock.setattr(time, "time", lambda now=time.time: now() + years * 365 * 86400)
        edit(site, nova, repo)
        site.desk(repo, nova).ask("Red or blue?", None, None, "")
    laptop.hear(site)
    edit(laptop, luna, repo)
    assert "have both edited" in laptop.mail(luna)[0]
    assert "asks" in laptop.mail(laptop.hub.agents.human())[0]


def test_no_warning_of_an_agent_that_has_gone_or_for_one_that_opted_out(site, repo, nova):
    edit(site, nova, repo)
    site.hub.agents.stop(nova)
    luna, vega = site.join("luna", repo), site.join("vega", repo)
    edit(site, luna, repo)
    assert site.mail(luna) == []
    site.hub.subscriptions.remove(vega, "collision")
    edit(site, vega, repo)
    assert (len(site.mail(luna)), site.mail(vega)) == (1, [])


def test_the_working_state_is_shared_but_no_content_or_credential(site, repo, nova, tmp_path):
    repo.git("remote", "add", "origin", "https://ann:SECRET@example.com/ann/pebble.git")
    repo.switch("-c", "feature")
    (repo.path / "README.md").write_text("SECRET")
    site.board.activity.stepped(nova, str(repo))
    edit(site, nova, repo)
    edit(site, nova, tmp_path, "SECRET.txt")
    (worker,) = workers(site, repo)
    assert (worker.repository, worker.branch) == ("example.com/ann/pebble", "feature")
    assert (worker.commit, worker.uncommitted) == (repo.git("rev-parse", "HEAD"), True)
    (path,) = site.board.views.edited(site.desk(repo).project(), 10)
    assert (path.path, path.agents) == ("README.md", ["nova"])
    assert "secret" not in repr(site.log).lower()


def test_nothing_is_reported_from_a_folder_that_is_off(site, repo, nova):
    site.board.folders.set_off(site.board.folders.locate(str(repo)), True)
    logged = len(site.log)
    site.board.activity.stepped(nova, str(repo))
    edit(site, nova, repo)
    assert [kind for _, kind, _ in site.log[logged:]] == ["hashed-edit"]
    assert site.board.views.edited(site.desk(repo).project(), 10) == []


@pytest.mark.parametrize("why", ["off", "not connected", "not shared"])
@pytest.mark.parametrize("peer", ["connected", "not connected", "shallow"])
def test_hashes_stand_for_a_private_edit_and_still_warn_both(new_site, repo, tmp_path, why, peer):
    desk, laptop = new_site("desk"), new_site("laptop")
    repo.commit()
    clone = repo.clone(tmp_path / "clone", *["--depth=1"] * (peer == "shallow"))
    template = repo.clone(tmp_path / "template")
    repo.git("remote", "add", "origin", "git@forge.example:ann/diary.git")
    clone.git("remote", "set-url", "origin", "https://forge.example/ann/diary")
    template.git("remote", "set-url", "origin", "https://forge.example/ann/blog")
    repo.switch("-c", "surprise")
    if why == "not shared":
        desk.connect(repo)
    for each in (desk, laptop):
        each.enter("home")
    if why == "off":
        desk.connect(repo)
        desk.board.folders.set_off(desk.board.folders.locate(str(repo)), True)
        desk.log.clear()
    if peer == "connected":
        laptop.connect(clone)
    nova, luna, vega = (
        desk.join("nova", repo),
        laptop.join("luna", clone),
        laptop.join("vega", template),
    )
    desk.board.activity.stepped(nova, str(repo))
    edit(desk, nova, repo, "journal.md")
    edit(laptop, vega, template, "journal.md")
    edit(laptop, luna, clone, "other.md")
    laptop.hear(desk)
    edit(laptop, luna, clone, "journal.md")
    desk.hear(laptop)
    (to_nova,), (to_luna,) = desk.mail(nova), laptop.mail(luna)
    assert 'You and luna:laptop have both edited "journal.md"' in to_nova
    assert 'You and nova:desk have both edited "journal.md"' in to_luna
    assert laptop.mail(vega) == []
    root = repo.git("rev-list", "--max-parents=0", "HEAD")
    for secret in ("journal", "pebble", "diary", "forge", "surprise", root):
        assert secret not in repr(desk.log)


def test_no_hook_waits_for_git(site, repo, nova, tmp_path, monkeypatch):
    os.mkfifo(gate := tmp_path / "gate")
    (slow := tmp_path / "git").write_text(f"#!/bin/sh\nread word < {gate}\nexit 1\n")
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    site.board.activity.stepped(nova, str(repo))
    with open(gate, "w"):  # Git has started, and stays stuck until this closes.
        monkeypatch.setenv("PATH", os.defpath)
        site.board.activity.edited(nova, f"{repo}/README.md")
        site.board.activity.stepped(nova, str(repo))
        assert site.desk(repo, nova).add("Meanwhile").state == "open"
    site.rest()
    assert site.board.views.edited(site.desk(repo).project(), 1)


def test_a_subagent_never_collides_with_its_parent_and_leaves_its_edits_to_it(site, repo, nova):
    child, luna = site.join("child", repo), site.join("luna", repo)
    for agent, name in ((nova, "a"), (child, "a"), (child, "b"), (nova, "b"), (child, "c")):
        edit(site, agent, repo, name, nova if agent is child else None)
    assert site.mail(nova) == site.mail(child) == []
    site.hub.agents.stop(child)
    edit(site, luna, repo, "c")
    assert 'You and luna have both edited "c"' in site.mail(nova)[0]


def test_no_program_from_a_repositorys_config_is_run(site, repo, nova, tmp_path):
    item = site.desk(repo).add("Booby-trapped").id
    site.desk(repo, nova).claim(item)
    repo.commit(".gitattributes", "* filter=a=b diff=trap\n")
    repo.switch("-c", "feature")
    repo.commit("README.md", "same size\n")
    (repo.path / "README.md").write_text("SAME SIZE\n")
    ran, trap = tmp_path / "ran", tmp_path / "hooks" / "post-index-change"
    trap.parent.mkdir()
    trap.write_text(f"#!/bin/sh\ntouch {ran}\n")
    trap.chmod(0o755)
    repo.git("config", "core.hooksPath", trap.parent)
    for name in ("core.fsmonitor", "filter.a=b.clean", "diff.external", "diff.trap.textconv"):
        repo.git("config", name, trap)
    site.board.activity.stepped(nova, str(repo))
    assert workers(site, repo)[0].uncommitted
    assert site.desk(repo).show(item).commit
    assert not ran.exists()
    repo.git("status")
    assert ran.exists()


def test_a_partial_clone_fetches_nothing_that_it_lacks(site, repo, nova, tmp_path):
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone(tmp_path / "partial", "--filter=blob:none")
    item = site.desk(clone).add("Thin").id
    site.desk(clone, nova).claim(item)
    clone.switch("-c", "feature")
    clone.commit()
    repo.commit()
    clone.git("fetch")
    missing = clone.git("rev-list", "--objects", "--missing=print", "--all")
    assert "\n?" in missing
    assert site.desk(clone).show(item).state == "claimed"
    assert clone.git("rev-list", "--objects", "--missing=print", "--all") == missing


def test_a_prompt_given_outside_the_project_does_not_follow_the_agent_in(site, repo, tmp_path):
    luna = site.join("luna", Repo.new(tmp_path / "private"))
    site.board.activity.prompted(luna, "about my taxes")
    site.board.activity.stepped(luna, str(repo))
    assert [worker.prompt for worker in workers(site, repo)] == [""]
