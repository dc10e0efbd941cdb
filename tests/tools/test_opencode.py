import pytest

from hcom import tools
from hcom.tools import jsonc
from hcom.tools.install_record import InstallRecord
from hcom.tools.installing import InstallScope
from hcom.tools.opencode.options import SYNTAX, wanted

PLAIN, COMMENTED = '{"theme": "mine", "plugin": ["theirs"]}', '// Mine\n{"theme": "mine"}'


@pytest.mark.parametrize(
    ("name", "content", "written", "plugins"),
    [
        ("tui.json", COMMENTED, "tui.jsonc", []),
        ("tui.jsonc", COMMENTED, "tui.jsonc", []),
        ("tui.jsonc", PLAIN, "tui.jsonc", ["theirs"]),
    ],
)
def test_adding_hooks_keeps_the_users_terminal_settings(tmp_path, name, content, written, plugins):
    folder, environ = tmp_path / ".config" / "opencode", {"HOME": str(tmp_path)}
    folder.mkdir(parents=True)
    (folder / name).write_text(content)
    ledger, place = InstallRecord(tmp_path / "hcom"), InstallScope(None, environ, "hcom")
    ledger.add("opencode", None, environ, tools.get("opencode").installing.patches(place))
    *theirs, ours = jsonc.loads((folder / written).read_text())["plugin"]
    assert theirs == plugins and (folder / ours).exists()
    ledger.remove(tools.get("opencode").installing.patches(place))
    assert {each.name: each.read_text() for each in folder.iterdir()} == {name: content}


def test_auto_can_be_turned_off():
    given = ([], ["--auto"], ["--auto=false"])
    assert [wanted(SYNTAX.parse(each)).auto for each in given] == [False, True, False]
