"""Following git, on real repositories."""

import os
import time
from functools import partial

import pytest

from hcom.board.actions import Edits
from hcom.errors import HcomError
from hcom.operations import joining
from hcom.operations.context import Context
from tests.board.landings import (
    copies,
    fast_forward,
    merge_commit,
    rebase,
    squash,
    squash_with_more,
)
from tests.board.rig import Repo


@pytest.mark.parametrize("seen", [True, False], ids=["seen first", "unseen"])
@pytest.mark.parametrize(
    "land", [merge_commit, fast_forward, rebase, copies, squash, squash_with_more]
)
def test_work_that_reaches_the_default_branch_is_merged(repo, claim, land, seen):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit()
    repo.commit()
    if seen:
        state.tick()
        assert state() == "done"
    repo.switch("main")
    land(repo)
    repo.git("branch", "-D", "feature")
    assert state() == "merged"


def test_a_branch_with_no_commits_of_its_own_is_not_merged(repo, claim):
    repo.switch("-c", "feature")
    state = claim()
    repo.switch("main")
    repo.commit()
    repo.switch("feature")
    repo.git("merge", "main")
    assert state() == "claimed"
    repo.switch("main")
    fast_forward(repo)
    assert state() == "claimed"


def test_commits_inherited_from_another_branch_are_not_its_own(repo, claim):
    repo.switch("-c", "develop")
    repo.commit()
    repo.switch("-c", "feature")
    state = claim()
    repo.switch("main")
    repo.git("merge", "develop")
    assert state() == "claimed"


@pytest.mark.parametrize(
    ("then", "outcome"),
    [("nothing", "claimed"), ("release", "open"), ("rebase", "claimed"), ("tick", "merged")],
)
def test_commits_made_before_the_claim_count_only_after_a_tick(site, repo, claim, then, outcome):
    repo.switch("-c", "feature")
    repo.commit()
    state = claim()
    if then == "rebase":
        repo.git("rebase", "--force-rebase", "main")
    elif then != "nothing":
        getattr(site.desk(repo), then)(state.id)
    repo.switch("main")
    fast_forward(repo)
    assert state() == outcome


def test_earlier_commits_are_not_the_work_that_was_ticked_uncommitted(repo, claim):
    repo.switch("-c", "feature")
    repo.commit()
    state = claim()
    (repo.path / "README.md").write_text("the real work")
    state.tick()
    repo.switch("main")
    fast_forward(repo)
    assert state() == "done"


def test_a_commit_on_another_items_branch_waits_for_a_tick(repo, claim):
    repo.switch("-c", "feature")
    first = claim()
    repo.commit()
    first.tick()
    second = claim()
    repo.commit()
    repo.switch("main")
    fast_forward(repo)
    assert (first(), second()) == ("merged", "claimed")
    assert second.tick().state == "merged"


def test_so_does_one_on_that_branch_in_another_clone(repo, claim, tmp_path):
    repo.switch("-c", "feature")
    first = claim()
    repo.commit()
    first.tick()
    clone = repo.clone(tmp_path / "clone")
    second = claim(clone)
    clone.commit()
    repo.switch("main")
    repo.git("pull", "--ff-only", clone, "feature")
    assert (first(), second()) == ("merged", "claimed")


def test_of_two_items_held_at_once_only_the_ticked_one_is_merged(repo, claim):
    first, second = claim(), claim()
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("main")
    fast_forward(repo)
    assert (first(), second()) == ("claimed", "claimed")
    second.tick()
    assert (first(), second()) == ("claimed", "merged")


def test_an_item_finished_with_no_commits_does_not_take_the_next_ones(repo, claim):
    repo.switch("-c", "feature")
    first = claim()
    first.tick()
    second = claim()
    repo.commit()
    repo.switch("main")
    fast_forward(repo)
    assert (first(), second()) == ("done", "merged")


def test_a_quick_fix_along_the_way_is_not_the_items_work(repo, claim):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("-c", "hotfix", "main")
    repo.commit()
    repo.switch("main")
    repo.git("merge", "hotfix")
    assert state() == "claimed"
    assert state.tick().state == "done"
    repo.squash("feature")
    assert state() == "merged"


@pytest.mark.parametrize("first_part", ["merged", "built on"])
def test_a_branch_named_after_the_item_hides_no_later_one(repo, claim, first_part):
    state = claim()
    for branch in ("streak", "streak-2"):
        repo.switch("-c", branch)
        repo.commit()
    land_first = partial(repo.git, "branch", "-f", "main", "streak")
    for step in (land_first, state.tick)[:: 1 if first_part == "merged" else -1]:
        step()
    assert state() == "done"
    repo.git("branch", "-f", "main", "streak-2")
    assert state() == "merged"


@pytest.mark.parametrize("work", ["uncommitted", "in a worktree"])
def test_a_merged_quick_fix_is_not_taken_for_work_with_no_commit_here(
    site, repo, claim, tmp_path, work
):
    site.join("stranger", Repo.new(tmp_path / "another project", "daily"))
    state = claim()
    repo.switch("-c", "hotfix")
    repo.commit()
    repo.git("branch", "-f", "main", "hotfix")
    if work == "uncommitted":
        repo.switch("-c", "daily")
        (repo.path / "feature").write_text("begun")
        assert state.tick().state == "done"
        repo.commit("feature")
    else:
        apart = repo.worktree(tmp_path / "apart", "daily")
        (apart.path / "feature").write_text("begun")
        assert state() == "claimed"
        apart.commit("feature")
        state.tick()
    assert state() == "done"
    repo.git("branch", "-f", "main", "daily")
    assert state() == "merged"


def test_a_quick_fix_is_not_the_work_that_is_uncommitted_on_the_default_branch(repo, claim):
    state = claim()
    repo.switch("-c", "hotfix")
    repo.commit()
    repo.switch("main")
    repo.git("merge", "hotfix")
    (repo.path / "app.py").write_text("the real work")
    assert state.tick().state == state() == "done"
    repo.commit("app.py")
    assert state() == "merged"


def test_the_branch_that_a_claim_began_on_is_not_work_done_on_the_default_branch(site, repo, claim):
    before = repo.git("rev-parse", "HEAD")
    repo.switch("-c", "experiment")
    repo.commit()
    state = claim()
    later = site.desk(repo).add("Later", after=[state.id]).id
    repo.switch("main")
    repo.commit()
    state.tick()
    assert site.desk(repo).work_before(later, before) == [repo.git("rev-parse", "HEAD")]
    repo.git("merge", "experiment")
    assert state() == "done"


@pytest.mark.parametrize("doubt", ["two branches", "absent"])
def test_nothing_is_built_on_an_item_whose_commits_are_in_doubt(site, repo, claim, doubt):
    state, desk, base = claim(), partial(site.desk, repo), repo.git("rev-parse", "HEAD")
    later = desk().add("Later", after=[state.id]).id
    for branch in ("api", "page"):
        repo.switch("-c", branch, "main")
        repo.commit()
    state.tick()
    if doubt == "absent":
        desk().set(state.id, Edits(branch="elsewhere"))
    with pytest.raises(HcomError, match=f"which commits are the work of {state.id}"):
        desk().work_before(later, base)
    for branch, commits in (("page", [repo.git("rev-parse", "page")]), ("main", [])):
        desk().set(state.id, Edits(branch=branch))
        assert desk().work_before(later, base) == commits


@pytest.mark.parametrize(("branch", "outcome"), [("streak", "merged"), ("wip", "done")])
def test_work_in_a_worktree_that_the_claim_never_saw_is_not_passed_over(
    site, repo, claim, tmp_path, branch, outcome
):
    apart = repo.worktree(tmp_path / "apart", branch)
    state, base = claim(), repo.git("rev-parse", "HEAD")
    before = partial(site.desk(repo).work_before, site.desk(repo).add("Later", after=[state.id]).id)
    apart.commit("app.py")
    state.tick()
    if outcome == "merged":
        assert before(base) == [repo.git("rev-parse", branch)]
    else:
        with pytest.raises(HcomError, match="may be on the branch wip"):
            before(base)
    repo.git("merge", branch)
    assert state() == outcome


@pytest.mark.parametrize("kind", ["worktree", "detached", "clone"])
def test_a_tick_in_another_checkout_takes_its_new_commits(site, repo, tmp_path, kind):
    place = tmp_path / "apart"
    apart = repo.clone(place) if kind == "clone" else repo.worktree(place, "old")
    apart.switch(*(["--detach"] if kind == "detached" else ["-c", "wip"]))
    base, item = repo.git("rev-parse", "HEAD"), site.desk(repo).add("Streak").id
    later = site.desk(repo).add("Later", after=[item]).id
    site.desk(repo).claim(item)
    apart.commit()
    site.desk(apart).set(item, Edits(state="done"))
    assert site.desk(apart).work_before(later, base) == [apart.git("rev-parse", "HEAD")]


def test_only_an_edit_from_before_the_tick_is_work_that_is_uncommitted(site, repo, claim):
    state, base = claim(), repo.git("rev-parse", "HEAD")
    before = partial(site.desk(repo).work_before, site.desk(repo).add("Later", after=[state.id]).id)
    repo.switch("-c", "feature")
    repo.commit()
    (stray := repo.path / "stray").write_text("the rest")
    state.tick()
    with pytest.raises(HcomError, match="uncommitted edits"):
        before(base)
    os.utime(stray, (time.time() + 1,) * 2)
    assert before(base) == [repo.git("rev-parse", "HEAD")]
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"


def test_a_branch_named_after_an_item_that_nobody_claimed_is_not_passed_over(site, repo):
    desk, base = partial(site.desk, repo), repo.git("rev-parse", "HEAD")
    streak = desk().add("Streak").id
    later = desk().add("Later", after=[streak]).id
    desk().set(streak, Edits(state="done"))
    assert desk().work_before(later, base) == []
    repo.switch("-c", "streak")
    repo.commit()
    with pytest.raises(HcomError, match="may be on the branch streak"):
        desk().work_before(later, base)


def test_a_sign_off_on_another_items_branch_holds_up_nothing(site, repo, claim):
    work, base = claim(), repo.git("rev-parse", "HEAD")
    repo.switch("-c", "feature")
    repo.commit()
    work.tick()
    (sign_off := claim()).tick()
    later = site.desk(repo).add("Later", after=[work.id, sign_off.id]).id
    assert site.desk(repo).work_before(later, base) == [repo.git("rev-parse", "HEAD")]


def test_a_bots_claim_takes_no_branch_of_the_folder_that_it_runs_in(site, repo, claim):
    repo.switch("-c", "the-humans")
    repo.commit()
    bot = joining.join(Context(site.hub, site.caller(repo)), joining.Joiner.BOT, "workflow")
    state = claim(by=bot)
    repo.commit()
    assert state.tick().branch is None


@pytest.mark.parametrize("moves_on", [False, True], ids=["at once", "after another claim"])
def test_a_tick_does_not_choose_between_two_unmerged_branches(site, repo, claim, moves_on):
    state = claim()
    for branch in ("feature", "hotfix"):
        repo.switch("-c", branch, "main")
        repo.commit()
    if moves_on:
        claim()
    assert f"{state.id} --branch NAME" in state.tick().remark
    repo.switch("main")
    repo.git("merge", "hotfix")
    assert state() == "done"
    site.desk(repo).set(state.id, Edits(branch="feature"))
    repo.squash("feature")
    assert state() == "merged"


@pytest.mark.parametrize("other", ["built on", "deleted", "merged"])
def test_a_tick_chooses_the_one_branch_that_can_have_the_work(repo, claim, other):
    state = claim()
    repo.switch("-c", "other")
    repo.commit()
    repo.switch("-c", "feature", "other" if other == "built on" else "main")
    repo.commit()
    if other == "deleted":
        repo.git("branch", "-D", "other")
    elif other == "merged":
        repo.switch("other")
        repo.git("branch", "-f", "main", "other")
    ticked = state.tick()
    assert (ticked.state, ticked.branch, ticked.remark) == ("done", "feature", "")
    repo.switch("main")
    repo.squash("feature")
    assert state() == "merged"


@pytest.mark.parametrize("seen", [True, False], ids=["seen first", "unseen"])
@pytest.mark.parametrize("how", ["empty", "undone", "reset"])
def test_a_branch_that_brings_none_of_the_work_is_not_its_merge(repo, claim, how, seen):
    repo.switch("-c", "other")
    repo.commit()
    repo.switch("-c", "feature", "main")
    state = claim()
    if how == "empty":
        repo.git("commit", "--allow-empty", "-m", "Start")
    else:
        repo.commit()
    assert not seen or state() == "claimed"
    if how != "empty":
        repo.git(*(("revert", "HEAD") if how == "undone" else ("reset", "--hard", "other")))
    repo.switch("main")
    fast_forward(repo)
    assert state() == "claimed"


@pytest.mark.parametrize(
    ("landed", "outcome"),
    [
        ({"first": "both", "last": "new one\nnew two"}, "merged"),
        ({"first": "both", "message": None}, "merged"),
        ({"last": "new one\nnew two"}, "done"),
        ({"first": "both"}, "done"),
        ({"message": None}, "done"),
    ],
    ids=["by its content", "by git's message", "only the easy part", "only a rival's edit", "none"],
)
def test_a_squash_whose_conflict_was_resolved_by_hand(repo, claim, landed, outcome):
    def source(first, last="end"):
        return f"{first}\nb\nc\nd\n{last}\n"

    repo.commit("app.py", source("a"))
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("app.py", source("ours", "new one\nnew two"))
    state.tick()
    repo.switch("main")
    repo.commit("app.py", source("theirs"))
    repo.git("merge", "--squash", "feature", check=False)
    resolved = source(landed.get("first", "theirs"), landed.get("last", "end"))
    (repo.path / "app.py").write_text(resolved)
    words = ["--no-edit"] if "message" in landed else ["-m", "My own words"]
    repo.git("commit", "-a", "--allow-empty", *words)
    repo.git("branch", "-D", "feature")
    assert state() == outcome


def test_a_watch_that_the_first_release_began_carries_on(site, repo, claim):
    state = claim()
    line = (repo.path / ".git/logs/HEAD").read_bytes().splitlines()[-1]
    with site.hub.store.transaction():
        site.hub.store.run("UPDATE board_watches SET bookmark = ?", line)
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"


def test_a_branch_that_was_squashed_before_the_claim_proves_nothing(repo, claim):
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("main")
    repo.squash("feature")
    repo.switch("feature")
    assert claim()() == "claimed"


@pytest.mark.parametrize("up_front", [True, False])
def test_the_next_item_does_not_ride_on_the_last_ones_branch(repo, claim, up_front):
    first = claim()
    second = claim() if up_front else None
    repo.switch("-c", "feature")
    repo.commit()
    assert first() == "claimed"
    first.tick()
    second = second or claim()
    repo.switch("main")
    fast_forward(repo)
    assert (first(), second()) == ("merged", "claimed")
    repo.switch("-c", "next")
    repo.commit()
    repo.switch("main")
    repo.squash("next")
    assert second() == "merged"


def test_abandoned_reverted_and_partly_copied_work_is_not_merged(repo, claim):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit()
    repo.commit()
    repo.switch("main")
    repo.commit()
    repo.git("cherry-pick", "feature")
    assert state() == "claimed"
    repo.switch("feature")
    repo.git("reset", "--hard", "main")
    assert state() == "claimed"
    repo.commit()
    repo.git("revert", "HEAD")
    assert state() == "claimed"


def test_a_rebase_that_resolves_a_conflict_is_followed(repo, claim):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("README.md", "ours\n")
    state.tick()
    repo.switch("main")
    repo.commit("README.md", "theirs\n")
    repo.git("rebase", "main", "feature", check=False)
    assert state() == "done"
    (repo.path / "README.md").write_text("both\n")
    repo.git("add", ".")
    repo.git("rebase", "--continue")
    repo.switch("main")
    fast_forward(repo)
    assert state() == "merged"


def test_work_on_the_default_branch_waits_for_a_tick(repo, claim):
    state = claim()
    repo.commit()
    assert state() == "claimed"
    state.tick()
    repo.switch("-c", "unrelated")
    repo.commit()
    repo.switch("main")
    repo.git("merge", "unrelated")
    assert state() == "done"


def test_a_detached_head(repo, claim):
    repo.switch("--detach")
    state = claim()
    assert state() == "claimed"
    repo.commit()
    commit = repo.git("rev-parse", "HEAD")
    assert state.tick().branch == commit[:8]
    repo.switch("main")
    assert state() == "done"
    repo.git("merge", commit)
    assert state() == "merged"


def test_an_agent_that_moves_to_a_worktree_is_followed_there(site, repo, nova, claim, tmp_path):
    state = claim(by=nova)
    tree = repo.worktree(tmp_path / "tree", "feature")
    site.board.activity.stepped(nova, str(tree))
    tree.commit()
    assert state() == "claimed"
    repo.git("worktree", "remove", tree)
    repo.squash("feature")
    assert state.tick().state == "merged"


def test_a_branch_named_by_hand(site, repo):
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("main")
    item = site.desk(repo).add("By hand").id
    assert site.desk(repo).set(item, Edits(branch="feature")).branch == "feature"
    repo.squash("feature")
    assert site.desk(repo).show(item).state == "merged"
    assert site.desk(repo).set(item, Edits(state="open")).state == "open"


def test_a_merge_on_the_remote_counts_only_once_someone_fetches(site, repo, claim, tmp_path):
    clone = repo.clone(tmp_path / "clone")
    state = claim(clone)
    clone.switch("-c", "feature")
    clone.commit()
    state.tick()
    forge = repo.clone(tmp_path / "forge")
    forge.git("fetch", clone, "feature:feature")
    forge.squash("feature")
    clone.git("remote", "set-url", "origin", forge)
    assert site.desk(clone).show(state.id).state == "done"
    clone.git("fetch")
    assert site.desk(clone).show(state.id).state == "merged"


def test_a_device_that_never_had_the_commits_sees_their_squash(
    site, repo, claim, new_site, tmp_path
):
    laptop, clone = new_site("laptop"), repo.clone(tmp_path / "elsewhere")
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("a", "a\n")
    repo.commit("b", "b\n")
    state.tick()
    (clone.path / "a").write_text("a\n")
    clone.git("add", "a")
    clone.commit("b", "b\n")
    laptop.hear(site)
    laptop.connect(clone)
    assert laptop.desk(clone).show(state.id).state == "merged"
    site.hear(laptop)
    assert state() == "merged"


@pytest.mark.parametrize("default", ["master", "production"])
def test_an_empty_repository_grows_into_one_that_is_followed(site, tmp_path, default):
    empty = Repo.new(tmp_path / "empty", default, empty=True)
    assert site.connect(empty) == "empty"
    agent = site.join("luna", empty)
    item = site.desk(empty).add("First").id
    assert site.desk(empty, agent).claim(item).state == "claimed"
    empty.commit()
    assert site.desk(empty).show(item).state == "claimed"
    empty.switch("-c", "feature")
    empty.commit()
    assert site.desk(empty).show(item).branch == "feature"
    empty.switch(default)
    empty.git("merge", "feature")
    assert site.desk(empty, agent).tick(item).state == "merged"


def test_a_folder_with_no_git_has_a_board(site, tmp_path):
    (folder := tmp_path / "notes" / "deep").mkdir(parents=True)
    site.connect(folder.parent)
    agent = site.join("luna", folder)
    item = site.desk(folder).add("Plain").id
    site.desk(folder, agent).claim(item)
    done = site.desk(folder, agent).tick(item)
    assert (done.project, done.state, done.branch) == ("notes", "done", None)


def test_merges_are_not_checked_while_off(site, repo, claim):
    state = claim()
    repo.switch("-c", "feature")
    repo.commit()
    state.tick()
    place = site.board.folders.locate(str(repo))
    site.board.folders.set_off(place, True)
    repo.switch("main")
    fast_forward(repo)
    assert state() == "done"
    site.board.folders.set_off(place, False)
    assert state() == "merged"


def test_a_worktree_in_a_folder_that_is_off_is_not_followed(site, repo, claim, tmp_path):
    tree = repo.worktree(tmp_path / "private" / "tree", "feature")
    state = claim(tree)
    site.board.folders.set_off(site.board.folders.locate(str(tmp_path / "private")), True)
    tree.switch("-c", "surprise")
    tree.commit()
    assert state() == "claimed"
    assert "surprise" not in repr(site.log)


def test_the_same_small_edit_at_another_place_is_not_its_merge(repo, claim):
    def source(*cached):
        return "".join(f"{'@cache' * (f in cached)}\ndef {f}():\n    pass\n\n" for f in "abc")

    repo.commit("app.py", source())
    state = claim()
    repo.switch("-c", "feature")
    repo.commit("app.py", source("a"))
    repo.switch("main")
    repo.commit("app.py", source("c"))
    assert state() == "claimed"
    repo.squash("feature")
    assert state() == "merged"


def test_later_items_build_on_work_that_was_done_on_the_default_branch(site, repo, claim, tmp_path):
    behind, before = repo.clone(tmp_path / "behind"), repo.git("rev-parse", "HEAD")
    state = claim()
    later = site.desk(repo).add("Later", after=[state.id]).id
    repo.commit()
    made = repo.git("rev-parse", "HEAD")
    assert state.tick().state == "done"
    assert site.desk(repo).work_before(later, before) == [made]
    repo.commit()
    assert (site.desk(repo).work_before(later, made), state()) == ([], "done")
    with pytest.raises(HcomError, match="lacks the work of"):
        site.desk(behind).work_before(later, before)
    behind.commit()
    behind.git("fetch", "-q")
    behind.git("cherry-pick", made)
    assert site.desk(behind).work_before(later, behind.git("rev-parse", "HEAD")) == []
