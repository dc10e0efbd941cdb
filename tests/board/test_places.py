"""Which folders are one repository, and one project."""

import pytest

from hcom.git.remotes import public_address
from tests.board.rig import Repo


def project_of(site, folder):
    project = site.board.folders.locate(str(folder)).project
    return project and project.name


def test_worktrees_and_clones_are_in_the_project_and_a_namesake_is_not(site, repo, tmp_path):
    repo.git("remote", "add", "origin", "git@example.com:ann/pebble.git")
    site.desk(repo).catch_up(site.desk(repo).project())
    from_afar = Repo.new(tmp_path / "afar", empty=True)
    from_afar.git("remote", "add", "origin", "https://example.com/ann/pebble")
    for folder in (repo.worktree(tmp_path / "tree", "b"), repo.clone(tmp_path / "copy"), from_afar):
        assert project_of(site, folder) == "pebble"
    namesake = Repo.new(tmp_path / "other" / "pebble")
    assert project_of(site, namesake) is None
    assert site.connect(namesake) == "pebble-2"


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
