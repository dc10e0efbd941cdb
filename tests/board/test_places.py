"""Which folders are one repository, and one project."""

import shutil

import pytest

from hcom.errors import HcomError
from hcom.git.remotes import public_address
from hcom.operations import folders
from hcom.operations.context import Context
from hcom.platform.home import SECLUDED_FILE
from tests.board.rig import Repo


def project_of(site, folder):
    project = site.board.folders.locate(str(folder)).project
    return project and project.name


def test_worktrees_and_clones_are_in_the_project_and_a_namesake_is_not(site, repo, tmp_path):
    repo.git("remote", "add", "origin", "git@example.com:ann/pebble.git")
    site.desk(repo).catch_up(site.desk(repo).project())
    from_afar = Repo.new(tmp_path / "afar", empty=True)
    from_afar.git("remote", "add", "origin", "https://example.com/ann/pebble")
    assert project_of(site, from_afar) is None  # Its address may be only alike.
    from_afar.git("pull", repo, "main")
    for folder in (repo.worktree(tmp_path / "tree", "b"), repo.clone(tmp_path / "copy"), from_afar):
        assert project_of(site, folder) == "pebble"
    namesake = Repo.new(tmp_path / "other" / "pebble")
    assert project_of(site, namesake) is None
    assert site.connect(namesake) == "pebble-2"


def test_another_history_at_a_like_address_is_not_connected_unasked(site, repo, tmp_path):
    repo.git("remote", "add", "origin", "ann@box.example:app.git")
    site.desk(repo).catch_up(site.desk(repo).project())
    other = Repo.new(tmp_path / "other")
    other.git("remote", "add", "origin", "bob@box.example:app.git")
    assert project_of(site, other) is site.board.folders.recall(str(other)).project is None


def test_devices_that_connected_while_apart_end_with_one_project(site, repo, new_site, tmp_path):
    laptop, clone = new_site("laptop"), repo.clone(tmp_path / "checkout")
    laptop.connect(clone, "Stones")
    site.desk(repo).add("here")
    laptop.desk(clone).add("there")
    site.hear(laptop)
    laptop.hear(site)
    for each, folder in ((site, repo), (laptop, clone)):
        (project,) = each.board.ledger.projects()
        assert project.name == project_of(each, folder) == "Stones"
        assert [row.title for row in each.board.views.ready(project, 9)] == ["here", "there"]


def test_moving_a_repository_leaves_the_old_projects_items_there(site, repo):
    site.desk(repo).add("old")
    assert site.connect(repo, "Fresh") == project_of(site, repo) == "Fresh"
    assert site.board.views.tally(site.desk(repo).project()).ready == 0
    assert site.connect(repo, "PEBBLE") == "pebble"
    assert site.board.views.tally(site.desk(repo).project()).ready == 1


def test_a_home_folder_in_git_does_not_swallow_the_folders_in_it(site, tmp_path):
    Repo.new(tmp_path)
    for name in ("notes", "taxes"):
        (tmp_path / name).mkdir()
    assert site.connect(tmp_path / "notes") == "notes"
    assert project_of(site, tmp_path / "taxes") is None


def test_off_outlasts_disconnecting_and_covers_only_what_is_below(site, repo, tmp_path):
    places, inner = site.board.folders, tmp_path / "private" / "inner"
    inner.mkdir(parents=True)
    for folder in (repo, inner.parent):
        places.set_off(places.locate(str(folder)), True)
    places.disconnect(None)
    assert [places.locate(str(each)).off for each in (repo, inner, tmp_path)] == [True, True, False]
    assert site.connect(inner) == "inner"
    assert places.locate(str(inner)).off


def switch(site, folder, off):
    return folders.switch(Context(site.hub, site.caller(folder)), off)


def is_off(site, folder):
    return site.board.folders.locate(str(folder)).off


def test_what_was_kept_from_the_group_is_off_once_the_store_is_lost(site, repo, new_site, tmp_path):
    shared, off, on_again = (Repo.new(tmp_path / name) for name in ("shared", "off", "on-again"))
    site.enter("office")
    site.connect(shared)
    for folder in (off, on_again):
        switch(site, folder, True)
    switch(site, on_again, False)
    fresh, homes = new_site("fresh"), tmp_path / "devices"
    shutil.copy(homes / "desk" / SECLUDED_FILE, homes / "fresh")
    for each in (site, fresh):
        each.board.rooms.secluded.restore()
    assert [each for each in (repo, shared, off, on_again) if is_off(site, each)] == [off]
    assert [each for each in (repo, shared, off, on_again) if is_off(fresh, each)] == [repo, off]
    switch(fresh, repo, False)
    fresh.board.rooms.secluded.restore()
    assert not is_off(fresh, repo)


@pytest.mark.parametrize("remote", [True, False], ids=["remote", "no remote"])
def test_off_follows_a_repository_that_is_renamed_or_cloned(site, repo, tmp_path, remote):
    if remote:
        repo.git("remote", "add", "origin", "git@example.com:ann/pebble.git")
    (repo.path / "sub").mkdir()
    assert switch(site, repo.path / "sub", True) == (str(repo), True)
    clone = repo.clone(tmp_path / "clone")
    moved = repo.path.rename(tmp_path / "moved")
    switch(site, Repo.new(repo.path), False)  # Another one, in its place.
    assert [is_off(site, each) for each in (moved, clone, repo)] == [True, True, False]
    switch(site, moved, False)
    assert (is_off(site, moved), is_off(site, clone)) == (False, False)
    assert project_of(site, moved) == "pebble"


def test_off_follows_a_plain_folder_that_is_renamed_but_not_deleted(site, repo, tmp_path):
    repo.clone(tmp_path / "private" / "clone")
    switch(site, tmp_path / "private", True)
    moved = (tmp_path / "private").rename(tmp_path / "moved")
    (tmp_path / "private").mkdir()
    switch(site, tmp_path / "private", False)
    assert (is_off(site, moved / "clone"), is_off(site, repo)) == (True, False)
    shutil.rmtree(moved)
    moved.mkdir()
    assert not is_off(site, moved)


@pytest.mark.parametrize("other", ["repository", "shallow", "folder"])
def test_what_takes_a_connected_repositorys_place_is_not_connected(site, repo, tmp_path, other):
    moved = repo.path.rename(tmp_path / "moved")
    if other == "folder":
        repo.path.mkdir()
    else:
        Repo.new(tmp_path / "client").clone(repo.path, *["--depth=1"] * (other == "shallow"))
        repo.git("remote", "set-url", "origin", "git@example.com:acme/client")
    assert project_of(site, repo) is None
    assert other == "folder" or site.connect(repo) == "pebble-2"
    site.board.follower.refresh(None, site.board.folders.locate(str(moved)))
    site.rest()
    assert project_of(site, moved) == "pebble"


def test_connecting_takes_in_submodules_and_names_the_repositories_left_out(site, repo, tmp_path):
    library, nested = Repo.new(tmp_path / "work/lib"), Repo.new(repo.path / "private/client")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    for folder, left_out in ((repo, nested), (tmp_path / "work", library)):
        link = folders.connect(Context(site.hub, site.caller(folder)), None)
        assert (link.left_out, project_of(site, left_out)) == ([str(left_out)], None)
    assert project_of(site, repo.path / "lib") == "pebble"


def test_the_home_folder_is_no_project(site, tmp_path, monkeypatch):
    (home := tmp_path / "users" / "ann").mkdir(parents=True)
    site.connect(home)  # As the first release allowed.
    monkeypatch.setenv("HOME", str(home))
    for folder in (home, home.parent):
        with pytest.raises(HcomError, match="whole home folder"):
            site.connect(folder)
    assert (project_of(site, home), project_of(site, home / "taxes")) == (None, None)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("git@Example.com:ann/pebble.git", "example.com/ann/pebble"),
        ("ssh://git@example.com:2222/ann/pebble.git/", "example.com/ann/pebble"),
        ("https://ann:SECRET@example.com/ann/pebble", "example.com/ann/pebble"),
        ("https://SECRET@example.com/ann/pebble.git", "example.com/ann/pebble"),
        ("https://ann:SE/CR@ET#@example.com/ann/pebble", "example.com/ann/pebble"),
        ("https://example.com/ann/pebble?token=SECRET", "example.com/ann/pebble"),
        ("https://example.com/ann/pebble?as=ann@SECRET/x", ""),
        ("ext::helper --password SECRET", ""),
        ("/srv/git/pebble.git", ""),
        ("../pebble", ""),
    ],
)
def test_a_remotes_address_has_no_credentials(url, address):
    assert public_address(url) == address


def made_from(template, path, url):
    made = template.clone(path)
    made.git("remote", "set-url", "origin", url)
    return made


@pytest.mark.parametrize("remotes", ["example.com:ann", "/srv/git"])
def test_projects_made_from_one_template_stay_apart(new_site, repo, tmp_path, remotes):
    shop, blog = (made_from(repo, tmp_path / n, f"{remotes}/{n}.git") for n in ("shop", "blog"))
    desk, laptop = new_site("desk"), new_site("laptop")
    assert (desk.connect(shop), laptop.connect(blog)) == ("shop", "blog")
    nova, luna = desk.join("nova", shop), desk.join("luna", blog)
    for agent, folder in ((nova, shop), (luna, blog)):
        desk.board.activity.edited(agent, f"{folder}/README.md")
        desk.rest()
    assert desk.mail(nova) == []
    assert project_of(desk, blog) is None
    desk.hear(laptop)
    assert [each.name for each in desk.board.ledger.projects()] == ["shop", "blog"]
    assert desk.connect(blog) == "blog"
    assert desk.connect(made_from(repo, tmp_path / "alias", "work:ann/shop")) == "shop"


def test_a_clone_with_no_remote_is_no_bridge_between_two_projects(site, repo, new_site, tmp_path):
    shop, blog = (made_from(repo, tmp_path / n, f"host:ann/{n}") for n in ("shop", "blog"))
    laptop, server = new_site("laptop"), new_site("server")
    laptop.connect(shop)
    server.connect(blog)
    server.desk(blog).add("Write a post")
    for other, names in ((site, ["pebble"]), (laptop, ["pebble", "blog"])):
        server.hear(other)
        assert [each.name for each in server.board.ledger.projects()] == names
        assert server.board.views.tally(server.desk(blog).project()).ready == 1
    assert (site.connect(shop), site.connect(blog)) == ("pebble", "blog")
