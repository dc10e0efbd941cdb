import pytest

from hcom.terminals import TerminalError, kitty


@pytest.fixture
def environ(tmp_path):
    return {"KITTY_CONFIG_DIRECTORY": str(tmp_path)}


@pytest.mark.parametrize(
    ("old", "count"),
    [
        (b"font_size 12", 2),
        (b"# caf\xe9\r\n# allow_remote_control yes\r\n", 2),
        (b"allow_remote_control yes\n", 1),
        (b"allow_remote_control socket\nlisten_on unix:mine\n", 0),
        (b"listen_on unix:mine\n", 1),
        (b"listen_on unix:@mine\n", 2),
        (b"listen_on unix:${ANYTHING}\n", 2),
        (b"listen_on tcp:localhost:7000\n", 2),
    ],
)
def test_setup_adds_only_what_is_missing_once_and_can_be_undone(environ, old, count):
    path = kitty.config_path(environ)
    path.write_bytes(old)
    assert len(kitty.set_up(environ)) == count
    assert kitty.set_up(environ) == []
    assert kitty.undo_set_up(environ) == bool(count)
    assert path.read_bytes() == old


def test_undoing_keeps_lines_written_since(environ):
    path = kitty.config_path(environ)
    path.write_text("font_size 12")
    kitty.set_up(environ)
    path.write_text(path.read_text() + "bold_font auto\n")
    kitty.undo_set_up(environ)
    assert path.read_text() == "font_size 12\nbold_font auto\n"


@pytest.mark.parametrize(
    "line", ["allow_remote_control password", "include my own.conf", "globinclude my*.conf"]
)
def test_a_password_is_not_weakened(environ, line):
    kitty.config_path(environ).write_text(f"{line}\n")
    own = kitty.config_path(environ).with_name("my own.conf")
    own.write_text("include kitty.conf\nallow_remote_control password\n")
    with pytest.raises(TerminalError, match="password"):
        kitty.set_up(environ)
