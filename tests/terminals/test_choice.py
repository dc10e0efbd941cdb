import pytest

from hcom.terminals import TerminalError, beside, choose
from hcom.terminals.presets import PRESETS
from tests.systems import WINDOWS


@pytest.fixture
def machine(desk, monkeypatch):
    """Gives the environment of a machine that has just these programs."""

    def make(programs, platform="linux", **variables):
        monkeypatch.setattr("hcom.platform.system", lambda: platform)
        for name in programs.split():
            if name.endswith(".app"):
                (desk.root / "Applications" / name).mkdir(parents=True)
            else:
                (desk.bin / (f"{name.removesuffix('.exe')}.exe" if WINDOWS else name)).touch(0o755)
        return {"PATH": str(desk.bin), "HOME": str(desk.root), **variables}

    return make


@pytest.mark.parametrize(
    ("programs", "variables", "window", "split"),
    [
        (
            "tmux kitty",
            {"TMUX": "x", "KITTY_WINDOW_ID": "1", "DISPLAY": ":9"},
            "tmux",
            "tmux-split",
        ),
        ("zellij tmux", {"ZELLIJ": "0"}, "zellij", "zellij-split"),
        ("kitty", {"KITTY_WINDOW_ID": "1", "KITTY_LISTEN_ON": "x"}, "kitty", "kitty-split"),
        ("wezterm", {"WEZTERM_PANE": "0"}, "wezterm", "wezterm-split"),
        ("wt.exe", {"WT_SESSION": "x", "WSL_DISTRO_NAME": "Debian"}, "wt", "wt-split"),
        ("xterm konsole", {"XTERM_VERSION": "1", "DISPLAY": ":9"}, "xterm", "xterm"),
        ("xterm konsole tmux", {"DISPLAY": ":9"}, "konsole", "konsole"),
        ("kitty xterm tmux", {"KITTY_WINDOW_ID": "1"}, "tmux", "tmux"),
        ("osascript tmux kitty.app", {"platform": "darwin"}, "Terminal.app", "Terminal.app"),
        ("iTerm.app", {"platform": "darwin", "TERM_PROGRAM": "iTerm.app"}, "iTerm", "iTerm-split"),
        (
            "Ghostty.app",
            {"platform": "darwin", "TERM_PROGRAM": "ghostty"},
            "Ghostty",
            "Ghostty-split",
        ),
    ],
)
def test_detection(desk, machine, programs, variables, window, split):
    environ = machine(programs, **variables)
    assert choose(desk.settings, environ).name == window
    assert beside(desk.settings, environ).name == split


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("default", "found no terminal"),
        ("kitty", "needs the program kitty"),
        ("xterm", "needs a display"),
        ("zellij", "has ZELLIJ set"),
        ("iterm2", "does not run on this system"),
        ("kity", "Did you mean kitty"),
        ("xterm -e claude", "Add {script} or {cmd}"),
    ],
)
def test_a_terminal_that_cannot_be_used_says_why(desk, machine, value, said):
    with pytest.raises(TerminalError, match=said):
        choose(desk.settings, machine("xterm zellij"), value)


def test_the_override_wins_over_the_setting_and_a_panel_never_takes_over(desk, machine):
    environ = machine("tmux")
    desk.configure('terminal.active = "here"')
    assert choose(desk.settings, environ).name == "here"
    assert choose(desk.settings, environ, "PRINT").name == "print"
    assert beside(desk.settings, environ).name == "tmux"


def test_a_users_preset_replaces_ours_even_when_detected(desk, machine):
    desk.configure('terminal.presets.tmux.open = ["tmux", "popup", "{cmd}"]')
    assert choose(desk.settings, machine("tmux", TMUX="x")).way.open == "tmux popup '{cmd}'"


def test_a_split_that_becomes_a_window_says_how_to_get_a_split(desk, machine):
    assert "--setup" in choose(desk.settings, machine("kitty", DISPLAY=":9"), "kitty-split").note


def test_the_manual_names_every_preset(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "terminals.md").read_text("utf-8")
    assert [preset.name for preset in PRESETS if f"`{preset.name}`" not in page] == []
