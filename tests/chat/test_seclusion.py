"""Mail that stays on its device."""

import shutil

import pytest
from msgspec.structs import replace

from hcom.chat.lookouts import AgentState
from hcom.chat.sending import Outgoing
from hcom.errors import HcomError
from hcom.operations import chat, folders, triggers
from hcom.operations.context import Context
from tests.board.rig import Repo
from tests.chat.people import computers, sync


@pytest.fixture
def two(tmp_path):
    with computers(tmp_path, "laptop", "server") as made:
        yield made


def mirrored(computer):
    bodies = (computer.hub.events.decode(*each[1:3]) for each in computer.log)
    return [body.text for body in bodies if body.kind == "message"]


def test_an_unshared_projects_mail_leaves_only_for_a_recipient_elsewhere(two, tmp_path):
    laptop, server = two
    (folder := tmp_path / "private").mkdir()
    laptop.connect(folder)
    laptop.enter("new")
    server.start("far"), laptop.start("near"), laptop.join("nova", folder)
    sync(*two)
    assert laptop.send("alone", "nova").recipients == []
    luna = laptop.join("luna", folder)
    laptop.send("room", "nova")
    laptop.send("named", "nova", to=["luna"])
    laptop.send("outward", "nova", to=["near"])
    asked = laptop.send("asked", to=["nova"])
    laptop.send("answered", "nova", reply_to=asked.event_id)
    assert (mirrored(laptop), laptop.mail(luna)) == ([], ["room", "named"])

    laptop.send("far", "nova", to=["far", "luna"])
    laptop.send("human", "nova", to=["bigboss"])
    laptop.send("no project", to=["near"])
    laptop.connect(folder)
    laptop.send("shared", "nova")
    assert mirrored(laptop) == ["far", "human", "no project", "shared"]


def test_what_the_human_writes_in_an_off_folder_leaves_only_if_it_is_addressed(two, tmp_path):
    laptop, server = two
    (folder := tmp_path / "private").mkdir()
    server.start("far")
    sync(*two)
    folders.switch(Context(laptop.hub, laptop.caller(folder)), True)
    for outgoing in (Outgoing("nobody"), Outgoing("named", ["far"])):
        chat.send(Context(laptop.hub, laptop.caller(folder)), [outgoing])
    assert mirrored(laptop) == ["named"]


def test_mail_for_an_agent_that_is_still_called_here_reaches_no_room(two):
    laptop, _ = two
    laptop.start("nova"), laptop.start("luna")
    with laptop.hub.store.transaction():
        laptop.hub.store.run("UPDATE agents SET name = 'here' WHERE name = 'nova'")
    with pytest.raises(HcomError, match="is called here"):
        laptop.send("secret", to=["here"])


def test_a_nested_repository_or_a_deleted_folder_lets_no_private_mail_out(two, tmp_path):
    laptop, _ = two
    repo = Repo.new(tmp_path / "private")
    laptop.connect(repo.path)
    laptop.enter("new")
    laptop.start("near")
    nested, removed = Repo.new(repo.path / "vendor"), repo.worktree(tmp_path / "apart", "apart")
    shutil.rmtree(removed.path)
    for folder in (nested.path, removed.path, tmp_path):
        chat.send(Context(laptop.hub, laptop.caller(folder)), [Outgoing(folder.name, ["near"])])
    assert mirrored(laptop) == [tmp_path.name]
    caller = laptop.caller(tmp_path)
    caller.origin = replace(caller.origin, cwd="")  # As from a shell whose folder was deleted.
    with pytest.raises(HcomError, match="was deleted"):
        chat.send(Context(laptop.hub, caller), [Outgoing("secret")])
    assert laptop.hub.board.rooms.is_hidden("")  # So is an agent that joins from there.


@pytest.mark.parametrize(
    "steps", ["rename", "disconnect", "rename disconnect", "disconnect rename", "leave-all"]
)
@pytest.mark.parametrize("kind", ["folder", "repository"])
def test_an_unshared_project_stays_so_when_renamed_or_disconnected(two, tmp_path, kind, steps):
    laptop, server = two
    folder = tmp_path / "private"
    Repo.new(folder) if kind == "repository" else folder.mkdir()
    (folder / "below").mkdir()
    laptop.connect(folder)
    laptop.enter("new")
    server.start("far")
    sync(*two)
    early = laptop.join("early", folder / "below")
    for step in steps.split():
        if step == "rename":
            folder = folder.rename(tmp_path / "renamed")
            assert folders.project(Context(laptop.hub, laptop.caller(folder / "below"))) == (
                None if steps.startswith("disconnect") else "private"
            )
        else:
            folders.disconnect(Context(laptop.hub, laptop.caller(folder)), step == "leave-all")
    laptop.join("late", folder / "below")
    laptop.send("room", "late")
    laptop.send("named", to=["late"])
    laptop.send("before", to=["early"])
    assert (mirrored(laptop), laptop.mail(early)[-1]) == ([], "before")


@pytest.mark.parametrize("began", ["empty", "with a commit"])
@pytest.mark.parametrize("how", ["copied", "cloned from a new remote"])
def test_another_checkout_of_an_unshared_project_is_in_it_at_once(two, tmp_path, how, began):
    laptop, _ = two
    repo, second = Repo.new(tmp_path / "private", empty=began == "empty"), tmp_path / "second"
    laptop.connect(repo)
    laptop.enter("new")
    repo.commit()
    if how == "copied":
        shutil.copytree(repo, second)
    else:
        repo.git("clone", "-q", "--bare", repo, remote := tmp_path / "remote.git")
        repo.git("remote", "add", "origin", remote)
        repo.git("clone", "-q", remote, second)
    laptop.join("nova", second)
    laptop.send("secret", to=["nova"])
    assert mirrored(laptop) == []
    assert folders.project(Context(laptop.hub, laptop.caller(second))) == "private"


def test_a_project_that_was_disconnected_before_joining_is_kept_from_the_group(two, tmp_path):
    laptop, _ = two
    repo = Repo.new(tmp_path / "private")
    repo.git(
        "-c", "protocol.file.allow=always", "submodule", "add", Repo.new(tmp_path / "l"), "lib"
    )
    laptop.connect(repo)
    folders.disconnect(Context(laptop.hub, laptop.caller(repo)), False)
    laptop.join("nova", repo), laptop.join("luna", repo.path / "lib"), laptop.start("near")
    laptop.enter("new")
    for name in ("nova", "luna", "near"):
        laptop.send(name, to=[name])
    assert mirrored(laptop) == ["near"]


def test_a_message_to_the_room_does_not_leave_a_folder_that_is_off(two, tmp_path):
    laptop, server = two
    (folder := tmp_path / "off").mkdir()
    folders.switch(Context(laptop.hub, laptop.caller(folder)), off=True)
    server.start("far"), laptop.join("nova", folder)
    near = laptop.start("near")
    sync(*two)
    assert laptop.send("room", "nova").left_out == 1
    laptop.send("everyone", "nova", to=["all"])
    assert (mirrored(laptop), laptop.mail(near)) == (["everyone"], ["room", "everyone"])


@pytest.mark.parametrize(
    "kind",
    ["off", "off later", "renamed, off", "unshared", "unshared later", "connected, unshared"],
)
def test_a_triggers_text_leaves_only_as_a_message_from_its_folder_would(two, tmp_path, kind):
    laptop, server = two
    (folder := tmp_path / "private").mkdir()
    if kind == "off":
        folders.switch(Context(laptop.hub, laptop.caller(folder)), off=True)
    elif kind.startswith("unshared"):
        laptop.connect(folder)
    if kind == "unshared":
        laptop.enter("new")
    server.start("far")
    near, watched = laptop.start("near"), laptop.start("watched")
    sync(*two)
    for words in ("@near secret", "reminder", "@far named"):
        ctx = Context(laptop.hub, laptop.caller(folder))
        triggers.add(ctx, "watched", AgentState.STOPPED, words)
    if kind == "renamed, off":
        folder = folder.rename(tmp_path / "renamed")
    if kind in ("off later", "renamed, off"):
        folders.switch(Context(laptop.hub, laptop.caller(folder)), off=True)
    if kind == "connected, unshared":
        laptop.connect(folder)
    if kind in ("unshared later", "connected, unshared"):
        laptop.enter("new")
        sync(*two)
    laptop.hub.agents.stop(watched, "done")
    assert (mirrored(laptop), laptop.mail(near)) == (["@far named"], ["@near secret"])


def test_turning_a_repository_off_keeps_back_the_triggers_of_its_clones_only(two, tmp_path):
    laptop, _ = two
    repo, other = Repo.new(tmp_path / "private"), Repo.new(tmp_path / "public")
    repo.git("remote", "add", "origin", "https://example.invalid/private")
    clone = shutil.copytree(repo, tmp_path / "clone")
    watched = laptop.start("watched")
    for folder, words in ((other, "twice"), (clone, "twice"), (clone, "secret"), (other, "open")):
        ctx = Context(laptop.hub, laptop.caller(folder))
        triggers.add(ctx, "watched", AgentState.STOPPED, words)
    folders.switch(Context(laptop.hub, laptop.caller(repo)), off=True)
    laptop.hub.agents.stop(watched, "done")
    assert mirrored(laptop) == ["open"]


def test_mail_that_is_held_for_an_agent_stays_if_its_folder_was_turned_off_since(two, tmp_path):
    laptop, _ = two
    laptop.hub.mail.held.can_resume = lambda _: True
    for name in ("nova", "luna"):
        (tmp_path / name).mkdir()
        laptop.hub.agents.set_tool(agent := laptop.join(name, tmp_path / name), "claude")
        laptop.hub.agents.stop(agent, "done")
    folders.switch(Context(laptop.hub, laptop.caller(tmp_path / "nova")), off=True)
    for name in ("nova", "luna"):
        laptop.send(name, to=[name], hold=True)
    assert mirrored(laptop) == ["luna"]


def test_an_agents_mail_stays_if_its_folder_is_renamed_and_then_turned_off(two, tmp_path):
    laptop, _ = two
    (folder := tmp_path / "private").mkdir()
    laptop.join("nova", folder)
    folders.switch(Context(laptop.hub, laptop.caller(folder.rename(tmp_path / "new"))), off=True)
    laptop.send("secret", to=["nova"])
    assert mirrored(laptop) == []
