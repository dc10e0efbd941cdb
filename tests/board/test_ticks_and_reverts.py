"""When a merge needs a tick, and what undoing it does, on real repositories."""

import pytest

from hcom.board.actions import Edits
from hcom.board.repository import Repository
from hcom.git.worktrees import checkout_around
from tests.board.landings import (
    copies,
    fast_forward,
    merge_commit,
    squash,
)


def commit_on_a_branch(repo, name=None):
    repo.switch("-c", "feature")
    repo.commit(name)


@pytest.mark.parametrize(("then", "outcome"), [("reuse", "done"), ("amend", "merged")])
def test_a_later_branch_of_the_same_name_is_not_the_items(repo, claim, then, outcome):
    state = claim()
    commit_on_a_branch(repo)
    state.tick()
    if then == "amend":
        repo.git("commit", "--amend", "-m", "Other words")
    else:
        repo.switch("main")
        repo.git("branch", "-D", "feature")
        commit_on_a_branch(repo)
    assert state() == "done"
    repo.switch("main")
    fast_forward(repo)
    assert state() == outcome


def test_work_that_was_given_up_is_merged_only_after_a_tick(site, repo, nova, claim):
    state = claim(by=nova)
    commit_on_a_branch(repo)
    site.desk(repo, nova).release(state.id, "Only scaffolding")
    repo.switch("main")
    fast_forward(repo)
    assert state() == "open"
    assert site.desk(repo, nova).claim(state.id).state == "claimed"
    assert state.tick().state == "merged"


@pytest.mark.parametrize(
    ("tool", "edited", "ends_first", "outcome"),
    [
        ("claude", "app.py", True, "merged"),
        ("claude", "app.py", False, "claimed"),
        ("claude", "other.py", True, "claimed"),
        ("shell", "", True, "claimed"),
    ],
)
def test_an_agents_item_needs_a_tick_unless_it_has_ended_and_the_commits_hold_its_edits(
    site, repo, nova, claim, tool, edited, ends_first, outcome
):
    site.hub.agents.set_tool(nova, tool)
    state = claim(by=nova)
    if edited:
        site.board.activity.edited(nova, f"{repo}/{edited}")
        site.rest()
    commit_on_a_branch(repo, "app.py")
    repo.switch("main")
    if not ends_first:
        fast_forward(repo)
    assert state() == "claimed"
    site.hub.agents.stop(nova)
    fast_forward(repo)
    repo.commit()
    assert state() == outcome


@pytest.mark.parametrize(
    ("branch", "goes_on", "outcome"),
    [
        ("feat/streak", False, "merged"),
        ("feat/streak", True, "claimed"),
        ("streak-2", False, "claimed"),
        ("hotfix", False, "claimed"),
    ],
)
def test_deleting_a_merged_branch_that_is_named_after_an_item_stands_for_a_tick(
    repo, nova, claim, branch, goes_on, outcome
):
    state = claim(by=nova)
    repo.switch("-c", branch)
    repo.commit()
    repo.switch("main")
    repo.git("merge", branch)
    assert state() == "claimed"
    if goes_on:
        (repo.path / "README.md").write_text("more to come")
    repo.git("branch", "-d", branch)
    assert state() == outcome


def test_a_merge_that_only_another_device_sees_is_told_to_the_holder_and_the_next(
    site, repo, nova, claim, new_site, tmp_path
):
    state = claim(by=nova)
    commit_on_a_branch(repo)
    repo.switch("main")
    assert state() == "claimed"
    site.rest()
    desktop, clone = new_site("desktop"), repo.clone(tmp_path / "elsewhere")
    desktop.hear(site)
    desktop.connect(clone)
    clone.git("merge", "origin/feature")
    (note,) = desktop.desk(clone).show(state.id).notes
    site.hear(desktop)
    (notice,) = site.mail(nova)
    assert f"hcom board tick {state.id}" in note.text and note.text in notice


def test_an_agent_keeps_its_item_when_a_first_commit_lands_and_is_told_once(
    site, repo, nova, claim, new_site, tmp_path
):
    state = claim(by=nova)
    commit_on_a_branch(repo)
    repo.switch("main")
    fast_forward(repo)
    assert state() == "claimed"
    repo.commit()
    assert state() == "claimed"
    (notice,) = site.mail(nova)
    assert f"hcom board tick {state.id}" in notice
    laptop, clone = new_site("laptop"), repo.clone(tmp_path / "elsewhere")
    laptop.hear(site)
    laptop.connect(clone)
    assert laptop.desk(clone).show(state.id).state == "claimed"
    repo.switch("feature")
    repo.commit()
    assert state.tick().state == "done"
    repo.switch("main")
    repo.git("merge", "feature")
    assert state() == "merged"


@pytest.mark.parametrize("sign", ["back on the branch", "uncommitted"])
def test_a_first_commit_that_lands_while_work_goes_on_is_not_the_end(repo, claim, sign):
    state = claim()
    commit_on_a_branch(repo)
    repo.git("fetch", ".", "feature:main")
    if sign == "uncommitted":
        (repo.path / "README.md").write_text("more")
    else:
        repo.switch("main")
        repo.switch("feature")
    assert state() == "claimed"
    assert state.tick().state == "merged"


@pytest.mark.parametrize("before", ["claimed", "done"])
def test_a_merge_that_is_undone_or_takes_nothing_does_not_count(repo, claim, before):
    state = claim()
    commit_on_a_branch(repo)
    if before == "done":
        state.tick()
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"
    repo.git("reset", "--hard", "HEAD^")
    assert state() == before
    repo.git("merge", "-s", "ours", "feature")
    assert state() == before
    repo.git("reset", "--hard", "feature")
    assert state() == "merged"


@pytest.mark.parametrize("land", [merge_commit, copies, squash])
def test_reverted_work_is_not_merged_until_it_is_back(repo, claim, land):
    state = claim()
    commit_on_a_branch(repo)
    state.tick()
    repo.switch("main")
    land(repo)
    landing = repo.git("rev-parse", "HEAD")
    repo.commit()
    repo.git("revert", "HEAD")
    assert state() == "merged"
    repo.git("revert", "-m1", landing)
    assert state() == "done"
    repo.git(*(("cherry-pick", "feature") if land is squash else ("revert", "HEAD")))
    assert state() == "merged"


@pytest.mark.parametrize("how", ["with another commit", "in other words", "before the first look"])
def test_one_revert_of_all_its_commits_undoes_the_merge(site, repo, claim, how):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit(), repo.commit()
    state.tick()
    repo.switch("main")
    repo.git("merge", "feature")
    assert state() == "merged"
    site.rest()
    if how == "before the first look":  # As in a store of 0.1.0.
        with site.hub.store.transaction():
            site.hub.store.run("DELETE FROM board_defaults")
    if is_wider := how == "with another commit":
        repo.commit()
    repo.git("revert", "-n", f"HEAD~{2 + is_wider}..HEAD")
    repo.git("commit", *(["-m", "Back out"] if how == "in other words" else ["--no-edit"]))
    assert state() == "done"


def merge_two_files_and_an_edit(repo, claim):
    lines = [f"shared line {number}\n" for number in range(9)]
    repo.commit("shared", "".join(lines))
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("shared", "".join([*lines, "the feature's line\n"]))
    repo.commit("code", "def count():\n    return streak\n"), repo.commit("image", "\0png")
    state.tick()
    repo.switch("main")
    repo.commit("shared", "".join(["another's line\n", *lines]))
    return state


@pytest.mark.parametrize("land", [merge_commit, squash])
@pytest.mark.parametrize("how", ["with a changelog", "in three commits"])
def test_work_that_is_backed_out_by_hand_is_not_merged(repo, claim, land, how, monkeypatch):
    monkeypatch.setattr("hcom.board.repository.MAX_DOUBTED", 0)  # As for an old item.
    state = merge_two_files_and_an_edit(repo, claim)
    land(repo)
    landed = repo.git("rev-parse", "HEAD")
    for back in range(3):
        assert state() == "merged"
        repo.git("revert", "-n", f"feature~{back}")
        if how == "in three commits":
            repo.git("commit", "-m", "Back out a part")
    repo.commit("CHANGES")
    assert state() == "done"
    repo.commit("shared", f"{(repo.path / 'shared').read_text()}a line in its place\n")
    assert state() == "done"
    repo.git("checkout", landed, "--", ".")
    repo.commit("CHANGES")
    assert state() == "merged"


@pytest.mark.parametrize(
    "how", ["renamed", "moved into another file", "rewritten", "copied first", "edited too"]
)
def test_work_that_is_moved_or_rewritten_stays_merged(repo, claim, how):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("code", "\0png" if how == "renamed" else "def count(days):\n    return len(days)\n")
    state.tick()
    repo.switch("main")
    merge_commit(repo)
    assert state() == "merged"
    if how == "renamed":
        repo.git("mv", "code", "elsewhere")
    elif how == "rewritten":
        repo.commit("code", "count = None\n")
    elif how == "edited too":
        repo.git("rm", "code")
        repo.commit("lib", "def count(dates):\n    return len(dates)\n")
    else:
        repo.commit("README.md", "class Habit:\n    def count(days):\n        return len(days)\n")
        repo.git("rm", "code")
    if how == "copied first":
        repo.git("commit", "-m", "Remove the old copy")
    repo.commit()
    assert state() == "merged"


@pytest.mark.parametrize("land", [copies, squash])
def test_a_clone_that_never_had_the_branch_knows_its_backout(repo, tmp_path, land):
    repo.switch("-c", "feature")
    repo.commit(), repo.commit()
    work = Repository(checkout_around(str(repo.path))).describe((), "", repo.git("rev-parse", "@"))
    repo.switch("main")
    before = repo.commit() or repo.git("rev-parse", "@")
    land(repo)
    clone = repo.clone(tmp_path / "clone", "--single-branch")
    assert Repository(checkout_around(str(clone.path))).has_landed(work)
    clone.git("revert", "-n", f"{before}..")
    clone.git("commit", "-m", "Back out")
    seen = Repository(checkout_around(str(clone.path)))
    assert not seen.has_commit(work.tip) and seen.is_reverted(work)


def test_merging_a_reverted_branch_again_does_not_bring_its_work(repo, claim):
    state = claim()
    commit_on_a_branch(repo)
    state.tick()
    repo.switch("main")
    merge_commit(repo)
    repo.git("revert", "-m1", "HEAD")
    revert = repo.git("rev-parse", "HEAD")
    repo.switch("feature")
    repo.commit()
    repo.switch("main")
    merge_commit(repo)
    assert state() == "done"
    repo.git("revert", revert)
    assert state() == "merged"


@pytest.mark.parametrize("undo", [("reset", "--hard", "HEAD^"), ("revert", "HEAD")])
def test_a_device_that_is_behind_does_not_bring_a_merge_back(
    site, repo, claim, new_site, tmp_path, undo
):
    state = claim()
    commit_on_a_branch(repo)
    state.tick()
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"
    laptop, clone = new_site("laptop"), repo.clone(tmp_path / "elsewhere")
    laptop.hear(site)
    laptop.connect(clone)
    repo.git(*undo)
    assert state() == "done"
    laptop.hear(site)
    clone.commit()
    assert laptop.desk(clone).show(state.id).state == "done"


def test_a_tick_keeps_its_branch_though_the_claim_was_taken_meanwhile(site, repo, claim, new_site):
    state, server = claim(), new_site("server")
    server.hear(site)
    server.desk(repo).claim(state.id, force=True)
    commit_on_a_branch(repo)
    state.tick()
    site.hear(server)
    server.hear(site)
    assert server.desk(repo).show(state.id).branch == "feature"
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"


def test_a_tick_that_follows_the_merge_outlasts_its_undoing(repo, claim):
    state = claim()
    commit_on_a_branch(repo)
    repo.switch("main")
    fast_forward(repo)
    assert state.tick().state == "merged"
    repo.git("reset", "--hard", "HEAD^")
    assert state() == "done"


def test_naming_a_branch_that_is_not_here_says_so(site, repo):
    item = site.desk(repo).add("By hand").id
    repo.git("branch", "feature")
    nosuch, default, real = (
        site.desk(repo).set(item, Edits(branch=name)).remark
        for name in ("nosuch", "main", "feature")
    )
    assert ("no branch nosuch here" in nosuch, "default branch" in default, real) == (
        True,
        True,
        "",
    )
