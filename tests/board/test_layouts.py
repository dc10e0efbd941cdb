"""Repositories that are kept, configured or reached in other ways than the usual one."""

import pytest

from hcom.agents.table import HCOM
from hcom.board.ledger import new_key
from hcom.git.checkout import branch_of
from hcom.git.remotes import public_address
from tests.board.rig import Repo
from tests.board.test_places import made_from, project_of
from tests.brokers import program

AZURE = "dev.azure.com/acme/retail/_git/shop"
CODECOMMIT = "git-codecommit.eu-west-1.amazonaws.com/v1/repos/shop"
SPELLINGS = {
    "github.com/ann/shop": [
        "git@github.com:Ann/shop.git",
        "ssh://git@ssh.github.com:443/ann/shop.git",
        "https://www.github.com/ann/shop/",
        "HTTPS://ann:made-up@GitHub.com:443/Ann/Shop.GIT/",
        "git+ssh://git@github.com:22/ann/shop.git",
        "ssh://git@github.com:/ann/shop",
        "git@github.com:/ann/shop.git",
        "[git@github.com:22]:ann/shop.git",
        "git://github.com/ann/shop.git",
    ],
    "github.com/1234/shop": ["git@github.com:1234/shop.git"],
    "gitlab.com/scm/team/shop": [
        "git@gitlab.com:scm/team/shop.git",
        "ssh://git@altssh.gitlab.com:443/scm/team/shop.git",
    ],
    "bitbucket.org/ann/shop": [
        "git@bitbucket.org:ann/shop.git",
        "https://ann@bitbucket.org/ann/shop.git",
        "ssh://git@altssh.bitbucket.org:443/ann/shop.git",
    ],
    "git.acme.example/web/shop": [
        "ssh://git@git.acme.example:7999/web/shop.git",
        "https://ann@git.acme.example/scm/WEB/shop.git",
        "https://git.acme.example:8443/bitbucket/scm/web/shop.git",
    ],
    AZURE: [
        "git@ssh.dev.azure.com:v3/acme/Retail/shop",
        "acme@vs-ssh.visualstudio.com:v3/acme/Retail/shop",
        "https://acme@dev.azure.com/acme/Retail/_git/shop",
        "https://acme.visualstudio.com/DefaultCollection/Retail/_git/shop",
        "https://acme.visualstudio.com/Retail/_git/_optimized/shop",
        "ssh://git@ssh.dev.azure.com:22/v3/acme/Retail/shop",
        "ssh://acme@acme.visualstudio.com:22/Retail/_ssh/shop",
        "ssh://acme@vs-ssh.visualstudio.com:22/DefaultCollection/Retail/_ssh/shop",
    ],
    "dev.azure.com/acme/my%20shop/_git/my%20shop": [
        "https://dev.azure.com/acme/_git/My%20Shop",
        "git@ssh.dev.azure.com:v3/acme/My%20Shop/My%20Shop",
        "git@ssh.dev.azure.com:v3/acme/My Shop/My Shop",
    ],
    CODECOMMIT: [
        f"ssh://APKAMADEUP@{CODECOMMIT}",
        "https://git-codecommit-fips.eu-west-1.amazonaws.com/v1/repos/shop",
        "codecommit::eu-west-1://work@shop",
    ],
    "git.sr.ht/~ann/shop": ["git@git.sr.ht:~ann/shop"],
    "codeberg.org/ann/shop": ["ssh://git@codeberg.org/ann/shop.git", "codeberg.org:ann/shop"],
}


@pytest.mark.parametrize("address", SPELLINGS)
def test_a_forges_spellings_of_one_remote_have_one_address(address):
    urls = [f"https://{address}", *SPELLINGS[address]]
    assert {url: public_address(url) for url in urls} == dict.fromkeys(urls, address)


SSH_CONFIG = """\
Include {folder}/more
Match exec "touch {folder}/ran"
Host work github.com-work
  HostName github.com
Host git.acme.example
  HostName 127.0.0.1
"""


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("github.com/ann/shop", "ssh://git@ssh.github.com:443/Ann/shop.git"),
        ("github.com/ann/shop", "work:ann/shop"),
        ("github.com/ann/shop", "ssh://git@github.com-work:22/ann/shop.git"),
        ("github.com/ann/shop", "mine:shop"),
        ("git.acme.example/web/shop", "git@git.acme.example:web/shop"),
        (AZURE, "azure:v3/acme/Retail/shop"),
    ],
)
def test_devices_that_spell_a_remote_differently_have_one_project(new_site, tmp_path, address, url):
    """They share no first commit, as a shallow clone does not, so only the remote can tell."""
    program("ssh")
    (folder := tmp_path / ".ssh").mkdir()
    (folder / "config").write_text(SSH_CONFIG.format(folder=folder.as_posix()))
    (folder / "more").write_text("Host azure\n  HostName ssh.dev.azure.com\n")
    (tmp_path / ".gitconfig").write_text('[url "git@work:ann/"]\n\tinsteadOf = mine:\n')
    desk, laptop = new_site("desk"), new_site("laptop")
    for site, remote in ((desk, f"https://{address}"), (laptop, url)):
        checkout = Repo.new(tmp_path / f"on-{site.name}")
        checkout.git("remote", "add", "origin", remote)
        site.connect(checkout)
        assert site.board.folders.locate(str(checkout)).address == address
    desk.hear(laptop)
    assert len(desk.board.ledger.projects()) == 1
    assert not (folder / "ran").exists()


def test_a_project_linked_by_the_first_release_keeps_its_clones(new_site, repo, tmp_path):
    site, root = new_site("desk"), repo.git("rev-parse", "HEAD")

    def found(name, address):
        marks = f"url:{address}", f"root:{root}/{address.partition('/')[2]}"
        site.board.ledger.link(HCOM, new_key(), name=name, repository=marks, founded_on=marks)

    ssh = made_from(repo, tmp_path / "a", SPELLINGS[AZURE][0])
    https = made_from(repo, tmp_path / "b", SPELLINGS[AZURE][2])
    found("by-ssh", "ssh.dev.azure.com/v3/acme/retail/shop")
    assert site.board.folders.owner(site.board.folders.locate(str(https))).name == "by-ssh"
    found("by-https", AZURE)  # That release took them for two repositories.
    assert (site.connect(ssh), site.connect(https)) == ("by-ssh", "by-https")


def test_includes_and_rewrites_are_followed_as_they_change(site, repo, tmp_path):
    def address():
        return site.board.folders.locate(str(repo)).address

    repo.git("config", "include.path", "../../remotes.inc")
    assert address() == ""
    (tmp_path / "remotes.inc").write_text('[Remote "origin"]\n\tURL = "gh:ann/shop" ; mine\n')
    assert address() == "gh/ann/shop"
    (tmp_path / ".gitconfig").write_text('[url "git@github.com:"]\n\tinsteadOf = gh:\n')
    assert address() == "github.com/ann/shop"
    (tmp_path / "remotes.inc").write_text('[remote "origin"]\nurl = https://github.com/ann/blog\n')
    (tmp_path / ".gitconfig").write_text('[url "/mirror/"]\n\tinsteadOf = https://github.com/\n')
    assert address() == "github.com/ann/blog"
    repo.git("config", "--unset", "include.path")
    repo.git("config", "includeIf.onbranch:work.path", "../../remotes.inc")
    assert address() == ""
    repo.switch("-c", "work")
    assert address() == "github.com/ann/blog"


def carry_out_an_item(site, checkout, merging):
    item = site.desk(checkout).add("Streak counter").id
    site.desk(checkout).claim(item)
    checkout.switch("-c", "streak")
    assert branch_of(str(checkout)) == "streak"
    checkout.commit()
    if merging is checkout:
        checkout.switch("main")
    merging.git("merge", "streak")
    assert site.desk(checkout).show(item).state == "merged"


@pytest.mark.parametrize("bare", ["shop/.bare", "shop/.git", "shop.git"])
def test_a_bare_repository_and_its_worktrees(new_site, tmp_path, bare):
    origin = Repo.new(tmp_path / "origin", "develop")
    origin.git("branch", "master")
    site, store = new_site("desk"), origin.clone(tmp_path / bare, "--bare")
    if bare.endswith(".bare"):
        (tmp_path / "shop" / ".git").write_text("gitdir: ./.bare\n")
    store.git("worktree", "add", tmp_path / "shop" / "develop", "develop")
    default, other = Repo(tmp_path / "shop" / "develop"), store.worktree(tmp_path / "far", "far")
    assert site.connect(default) == "shop"
    assert {project_of(site, each) for each in (store, other)} == {"shop"}
    carry_out_an_item(site, other, default)
    site.board.folders.set_off(site.board.folders.locate(str(store)), True)
    assert site.board.folders.locate(str(other)).off


def test_a_git_folder_that_is_kept_elsewhere(new_site, tmp_path):
    repo = Repo.new(tmp_path / "shop", options=[f"--separate-git-dir={tmp_path}/kept"])
    site, tree = new_site("desk"), repo.worktree(tmp_path / "tree", "other")
    assert site.connect(repo) == project_of(site, tree) == "shop"
    site.board.folders.set_off(site.board.folders.locate(str(repo)), True)
    assert site.board.folders.locate(str(tree)).off


@pytest.mark.parametrize("refs", ["files", "reftable"])
def test_each_format_of_refs_is_followed_and_costs_no_git_once_known(
    new_site, repo, tmp_path, git_runs, refs
):
    if refs == "reftable":
        if "--ref-format" not in repo.git("init", "-h", check=False).replace("[no-]", ""):
            pytest.skip("reftable needs git 2.45")
        repo = Repo.new(tmp_path / "shop", options=["--ref-format=reftable"])
    site = new_site("desk")
    site.connect(repo)
    carry_out_an_item(site, repo, repo)
    assert branch_of(str(repo)) == "main"
    site.rest()
    git_runs.clear()
    site.desk(repo).overview(site.desk(repo).project(), None)
    assert (branch_of(str(repo)), git_runs) == ("main", [])
    repo.switch("--detach")
    assert branch_of(str(repo)) == repo.git("rev-parse", "HEAD")[:8]
