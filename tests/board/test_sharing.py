"""Which projects a group gets, and how much of their past."""

import msgspec
import pytest

from hcom.board import sharing
from hcom.board.actions import Edits
from hcom.daemon.wiring import assemble
from tests.board.rig import Repo


@pytest.fixture
def peer(new_site):
    made = new_site("peer")
    made.enter("new")
    return made


def is_shared(site, folder):
    return site.board.ledger.is_shared(site.desk(folder).project())


def share(site, folder):
    site.connect(folder)
    site.rest()


def test_a_project_and_its_changes_stay_behind(site, repo, nova):
    item = site.desk(repo).add("Secret").id
    site.enter("new")
    assert not site.desk(repo, nova).claim(item).provisional
    site.desk(repo).add("Another")
    repo.git("remote", "add", "origin", "git@forge.example:ann/pebble")
    repo.switch("-c", "feature")
    repo.commit()
    site.board.activity.stepped(nova, str(repo))
    site.desk(repo, nova).tick(item, "Done")
    site.rest()
    assert (site.log, is_shared(site, repo)) == ([], False)


def test_connecting_shares_the_items_as_they_are_now(site, repo, nova, peer, new_site):
    item = site.desk(repo).add("Rotate OLDKEY", summary="OLDPLAN").id
    site.desk(repo).set(item, Edits(title="Rotate OLDKEY now", note="Mind the cache"))
    site.desk(repo).set(item, Edits(title="Rotate", summary="Soon", heading="Now"))
    site.desk(repo, nova).claim(item)
    question = site.desk(repo, nova).ask("Which?", None, item, "").id
    dropped = site.desk(repo).set(site.desk(repo).add("No").id, Edits(state="dropped")).id
    theirs = site.desk(repo).add("Theirs").id
    colleague = new_site("colleague")
    colleague.hear(site)
    colleague.connect(repo)
    colleague.desk(repo).note(theirs, "OLDFRIEND")
    colleague.desk(repo).claim(theirs)
    site.hear(colleague)
    repo.switch("-c", "feature")
    repo.commit()
    before = [site.desk(repo).show(each) for each in (item, dropped, theirs)]

    site.enter("new")
    share(site, repo)
    peer.hear(site)
    assert is_shared(site, repo)
    assert "OLD" not in repr(site.log)
    for old in before:
        assert msgspec.structs.replace(site.desk(repo).show(old.id), changed=old.changed) == old
    copy = peer.desk(repo).show(item)
    assert (copy.title, copy.summary, copy.heading) == ("Rotate", "Soon", "Now")
    assert (copy.claimed_by, copy.branch, copy.added) == ("nova:desk", "feature", before[0].added)
    assert [note.text for note in copy.notes] == ["Mind the cache"]
    assert [peer.desk(repo).show(each).state for each in (dropped, theirs)] == ["dropped", "open"]

    peer.desk(repo).answer(question, "Both")
    peer.desk(repo).claim(theirs)
    site.hear(peer)
    assert "Both" in site.mail(nova)[-1]
    assert site.desk(repo).show(theirs).claimed_by == "bigboss:peer"
    repo.commit()
    repo.switch("main")
    repo.squash("feature")
    assert site.desk(repo, nova).tick(item).state == "merged"
    peer.hear(site)
    assert peer.desk(repo).show(item).state == "merged"


def test_a_namesake_in_the_group_does_not_draw_a_project_out(new_site, repo, peer, tmp_path):
    peer.connect(elsewhere := Repo.new(tmp_path / "elsewhere"), "backend")
    theirs = peer.desk(elsewhere).add("Theirs").id
    site = new_site("desk")
    site.connect(repo, "backend")
    site.desk(repo).add("SECRET")
    site.enter("new")
    site.hear(peer)
    site.desk(repo).add("SECRET too")
    site.desk(repo).note(theirs, "Seen")
    site.rest()
    assert "SECRET" not in repr(site.log)
    peer.hear(site)
    assert peer.desk(elsewhere).show(theirs).note_count == 1


def test_a_group_that_is_rejoined_gets_what_it_missed_and_no_more(site, repo, peer):
    item = site.desk(repo).add("OLD").id
    site.desk(repo).set(item, Edits(title="Title"))
    site.enter("new")
    share(site, repo)
    peer.hear(site)
    site.enter("another")
    site.desk(repo).set(item, Edits(heading="Ours"))
    later = site.desk(repo).add("Later").id
    peer.desk(repo).set(item, Edits(title="Theirs"))
    assert site.log == []
    site.enter("new")
    peer.hear(site)
    site.hear(peer)
    assert "OLD" not in repr(site.log)
    for each in (site, peer):
        shown = each.desk(repo).show(item)
        assert (shown.title, shown.heading) == ("Theirs", "Ours")
        assert each.desk(repo).show(later).title == "Later"


def test_a_group_that_is_rejoined_gets_nothing_of_one_in_between(site, repo, peer):
    site.enter("new")
    share(site, repo)
    peer.hear(site)
    site.enter("another")
    share(site, repo)
    item = site.desk(repo).add("SECRET").id
    site.enter("new")
    site.hear(peer)
    site.rest()
    assert "SECRET" not in repr(site.log) and not is_shared(site, repo)
    share(site, repo)
    peer.hear(site)
    assert peer.desk(repo).show(item).title == "SECRET"


def test_a_board_goes_in_short_batches_that_outlast_a_restart(site, repo, peer, monkeypatch):
    monkeypatch.setattr(sharing, "BATCH_S", 0)
    items = [site.desk(repo).add(f"Item {number}").id for number in range(3)]
    for number in range(40):
        site.desk(repo).note(items[-1], f"note {number}")
    site.enter("new")
    site.board.sharing.close()
    share(site, repo)
    for _ in range(2):
        sent = len(site.log)
        assert site.board.sharing._send_batch()
        assert len(site.log) - sent <= sharing.STEP_CHANGES

    site.hub.close()
    site.hub = assemble(site.hub.home)
    site.board = site.hub.board
    site.hub.events.made.connect(
        lambda uid, body, data, *_: site.log.append((uid, body.kind, data))
    )
    site.hub.replication.start()
    site.rest()
    peer.hear(site)
    assert [peer.desk(repo).show(each).note_count for each in items] == [0, 0, 40]


def test_a_merge_undone_after_sharing_leaves_one_state_and_no_false_tick(site, repo, peer):
    item = site.desk(repo).claim(site.desk(repo).add("Never ticked").id).id
    repo.switch("-c", "feature")
    repo.commit()
    repo.switch("main")
    repo.squash("feature")
    assert site.desk(repo).show(item).state == "merged"
    site.enter("new")
    share(site, repo)
    repo.git("reset", "--hard", "HEAD^")
    assert site.desk(repo).show(item).state == "open"
    peer.hear(site)
    assert peer.desk(repo).show(item).state == "open"
