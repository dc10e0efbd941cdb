import json

import pytest

from tests.systems import needs_links

THEIRS = {"type": "command", "command": "notify-send done"}


@pytest.fixture
def settings(hcom):
    return hcom.home / ".claude" / "settings.json"


def state(hcom):
    return hcom.json("hooks", "status", "claude")[0]["state"]


@needs_links
def test_a_file_gets_its_old_bytes_back_and_stays_a_link(hcom, settings):
    document = {"model": "é", "hooks": {"Stop": [{"hooks": [THEIRS]}], "Setup": []}}
    old = b"\xef\xbb\xbf" + json.dumps(document, indent="\t").replace("\n", "\r\n").encode()
    (hcom.home / "dotfile").write_bytes(old)
    settings.parent.mkdir()
    settings.symlink_to(hcom.home / "dotfile")
    hcom("hooks", "add", "claude")
    assert hcom.json("hooks", "add", "claude") == {"changed": []}
    assert json.loads(settings.read_bytes())["hooks"]["Stop"][0] == {"hooks": [THEIRS]}
    assert state(hcom) == "installed"
    hcom("hooks", "remove", "claude")
    assert (settings.read_bytes(), settings.is_symlink(), state(hcom)) == (old, True, "absent")
    assert hcom.daemon_pid() is None


def test_what_the_user_changed_since_is_kept(hcom, settings):
    hcom("hooks", "add", "claude")
    document = json.loads(settings.read_text()) | {"model": "opus"}
    document["hooks"]["Stop"][0]["hooks"].append(THEIRS)
    settings.write_text(json.dumps(document))
    assert state(hcom) == "outdated"
    hcom("cleanup", "--all")
    assert json.loads(settings.read_text()) == {
        "model": "opus",
        "hooks": {"Stop": [{"hooks": [THEIRS]}]},
    }


def test_cleanup_takes_this_folder_and_with_all_every_other(hcom, settings):
    folders = [hcom.home / name for name in ("one", "two")]
    for folder in folders:
        folder.mkdir()
        hcom("hooks", "add", "claude", "--project", cwd=folder)
    hcom("hooks", "add", "claude", env={"CLAUDE_CONFIG_DIR": str(hcom.home / "elsewhere")})
    hcom("cleanup", cwd=folders[0])
    assert [(each / ".claude").exists() for each in folders] == [False, True]
    hcom("cleanup", "--all")
    assert {path.name for path in hcom.home.iterdir()} == {".hcom", "one", "two"}
    assert not list(folders[1].iterdir())


@pytest.mark.parametrize("content", ["{broken", "[]", '{"hooks": {"Stop": 3}}'])
def test_a_file_that_is_not_understood_is_not_written(hcom, settings, content):
    settings.parent.mkdir()
    settings.write_text(content)
    assert f"cannot understand {settings}" in hcom.fails("hooks", "add", "claude")
    assert settings.read_text() == content


@pytest.mark.parametrize("scope", [(), ("--project",)])
@pytest.mark.parametrize("tool", ["gemini", "opencode"])
def test_a_tools_folders_are_left_exactly_as_they_were(hcom, tool, scope):
    project = hcom.home / "project"
    theirs = {
        ".gemini/settings.json": '// mine\n{"ui": {"theme": "Dracula"}}',
        ".config/opencode/opencode.jsonc": '{"model": "a/b", // mine\n}',
        "project/.gemini/settings.json": json.dumps(
            {"hooks": {"AfterTool": [{"hooks": [THEIRS]}]}}
        ),
    }
    for name, content in theirs.items():
        (hcom.home / name).parent.mkdir(parents=True)
        (hcom.home / name).write_text(content)

    def files():
        found = [each for each in hcom.home.rglob("*") if not each.is_relative_to(hcom.dir)]
        return {each: each.is_file() and each.read_bytes() for each in found}

    before = files()
    hcom("hooks", "add", tool, *scope, cwd=project)
    assert hcom.json("hooks", "status", tool, cwd=project)[-1]["state"] == "installed"
    hcom("hooks", "remove", tool, *scope, cwd=project)
    assert files() == before
