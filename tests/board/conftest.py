import pytest

from tests.board.rig import Repo, Site


@pytest.fixture
def new_site(tmp_path, caplog):
    made = []

    def make(name):
        made.append(Site(tmp_path / "devices" / name))
        return made[-1]

    yield make
    for site in made:
        site.close()
    assert not [each for each in caplog.get_records("call") if each.levelname == "ERROR"]


@pytest.fixture
def repo(tmp_path):
    return Repo.new(tmp_path / "pebble")


@pytest.fixture
def site(new_site, repo):
    """A device on which `repo` is connected."""
    made = new_site("desk")
    made.connect(repo)
    return made


@pytest.fixture
def nova(site, repo):
    return site.join("nova", repo)
