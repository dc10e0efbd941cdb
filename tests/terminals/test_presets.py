"""Presets in real terminals where these run without a desktop, and on stand-ins otherwise."""

import json
import subprocess
import sys

import msgspec
import psutil
import pytest

from hcom.terminals import Launch, Pane, TerminalError, beside, close, kitty, screens
from hcom.terminals.keys import parse_keys
from hcom.terminals.presets import PRESETS
from hcom.terminals.terminal import Window
from tests.brokers import program
from tests.devices import alive, until
from tests.systems import needs_sh


@pytest.fixture
def tmux(desk):
    """Runs a command on the desk's own server. Panes stay when they end, unless closed."""
    program("tmux")
    (desk.root / ".tmux.conf").write_text("set -g remain-on-exit on\n")
    socket = desk.sockets / f"tmux-{desk.root.stat().st_uid}" / "default"
    socket.parent.mkdir(0o700)
    yield lambda *args: desk.run("tmux", "-S", socket, *args)
    desk.run("tmux", "-S", socket, "kill-server", check=False)


def panes(tmux):
    """Pane id -> window id."""
    listed = tmux("list-panes", "-a", "-F", "#{pane_id} #{window_id}")
    return dict(line.split() for line in listed.splitlines())


def enter(desk, tmux):
    """Launch from a pane that is not the one in front."""
    where = "#{socket_path},#{pid},0 #{pane_id}"
    socket, pane = tmux("new-session", "-dP", "-F", where, "-x", "180", "cat").split()
    tmux("new-window", "cat")
    tmux("new-session", "-d", "-s", "newer", "cat")
    desk.environ |= {"TMUX": socket, "TMUX_PANE": pane}
    return pane


def test_tmux_from_outside_shares_a_session_that_holds_no_agents_variables(desk, tmux):
    first = desk.open("tmux")
    assert desk.arrived()["tty"]
    second = desk.open("tmux-split")
    desk.arrived()
    assert tmux("list-panes", "-a", "-F", "#S #D").split() == ["hcom", first.id, "hcom", second.id]
    server = tmux("show-environment", "-g")
    assert not [word for word in ("AGENT_SECRET", "PARENT_IDENTITY", "hunter2") if word in server]


def test_another_process_closes_the_pane_from_its_json(desk, tmux):
    own = enter(desk, tmux)
    before = panes(tmux)
    pane = desk.open("default")
    pid = desk.arrived()["pid"]
    assert panes(tmux)[pane.id] != before[own]
    assert tmux("display", "-p", "-t", pane.id, "#S") == tmux("display", "-p", "-t", own, "#S")
    closer = (
        "import sys, msgspec; from hcom.terminals import *;"
        "assert close(msgspec.json.decode(sys.argv[1], type=Pane))"
    )
    elsewhere = {"TMUX_TMPDIR": str(desk.bin)}
    command = [sys.executable, "-c", closer, msgspec.json.encode(pane)]
    subprocess.run(command, env=elsewhere, check=True)
    assert panes(tmux) == before
    assert not alive(pid)


def test_splits_go_beside_the_callers_pane_and_share_its_width(desk, tmux):
    own = enter(desk, tmux)
    for _ in range(3):
        pane = desk.open(beside(desk.settings, desk.environ))
        desk.arrived()
        assert panes(tmux)[pane.id] == panes(tmux)[own]
    widths = tmux("list-panes", "-t", own, "-F", "#{pane_width}").split()
    assert min(map(int, widths)) > 40


def test_a_stale_record_never_closes_a_pane_that_got_its_id(desk, tmux):
    own = enter(desk, tmux)
    pid = int(tmux("display", "-p", "-t", own, "#{pane_pid}"))
    stale = Pane("tmux", pid, "/gone/launch.sh", own, f"tmux kill-pane -t {own}", desk.environ)
    assert close(stale) is False
    assert own in panes(tmux)


@pytest.mark.parametrize(
    ("argv", "said"),
    [(["no-such-tool"], "not found"), (["sh", "-c", "echo bad flag; exit 2"], "bad flag")],
)
def test_a_failure_stays_on_screen_until_enter(desk, tmux, argv, said):
    pane = desk.open("tmux", Launch(argv, cwd=desk.cwd))
    until(lambda: "Press Enter" in tmux("capture-pane", "-p", "-t", pane.id))
    assert said in tmux("capture-pane", "-p", "-t", pane.id)
    assert pane.is_open()
    tmux("send-keys", "-t", pane.id, "Enter")
    until(lambda: not pane.is_open())


def test_ctrl_c_reaches_the_program_without_ending_its_script(desk, tmux):
    source = "trap 'echo caught' INT; echo ready; while :; do read -r x; done"
    pane = desk.open("tmux", Launch(["sh", "-c", source]))
    until(lambda: "ready" in tmux("capture-pane", "-p", "-t", pane.id))
    tmux("send-keys", "-t", pane.id, "C-c")
    until(lambda: "caught" in tmux("capture-pane", "-p", "-t", pane.id))
    assert pane.is_open()


def test_a_custom_tmux_command(desk, tmux):
    enter(desk, tmux)
    desk.open("tmux new-window -n hcom '{env} {cmd}'")
    assert desk.arrived()["tty"]


@pytest.mark.parametrize("terminal", ["screen", "screen -dmS hcom-$$ bash -c '{env} {cmd}'"])
def test_screen_from_outside_and_then_inside(desk, terminal):
    program("screen")
    desk.open(terminal)
    outer = desk.arrived()["env"]
    desk.environ["STY"] = outer["STY"]
    pane = desk.open("default")
    inner = desk.arrived()
    assert (inner["env"]["STY"], inner["env"]["WINDOW"]) == (outer["STY"], "1")
    assert close(pane)
    assert not alive(inner["pid"])


def test_keys_reach_a_tmux_pane_and_no_other(desk, tmux):
    own = enter(desk, tmux)
    pane, typed = desk.takes_keys("tmux-split")
    tmux("copy-mode", "-t", pane.id)
    screens.press(pane, parse_keys(["y"]))
    until(lambda: typed.read_bytes().endswith(b"y"))
    tmux("set", "-w", "-t", pane.id, "synchronize-panes", "on")
    with pytest.raises(TerminalError, match="synchronize-panes"):
        screens.press(pane, parse_keys(["n"]))
    tmux("set", "-w", "-t", pane.id, "synchronize-panes", "off")
    outside = desk.open("sh {script}")  # It inherits the variables of the caller's pane.
    tmux("respawn-pane", "-k", "-t", pane.id, "cat")
    for stale in (pane, outside):
        with pytest.raises(TerminalError, match="holds something else"):
            screens.press(stale, parse_keys(["n"]))
    assert [tmux("capture-pane", "-p", "-t", each) for each in (own, pane.id)] == ["", ""]


def test_keys_reach_a_window_of_screen_until_another_takes_its_number(desk):
    program("screen")
    pane, _ = desk.takes_keys("screen")
    session = "screen", "-S", pane.env["STY"]
    desk.run(*session, "-p", "0", "-X", "number", "5")
    desk.run(
        *session, "-X", "screen", "0", "sh", "-c", f"while kill -0 {pane.pid}; do sleep 1; done"
    )
    with pytest.raises(TerminalError, match="renumbered"):
        screens.press(pane, parse_keys(["n"]))


@pytest.mark.parametrize("name", ["xterm", "alacritty"])
def test_a_window_with_no_close_command_is_closed_too(desk, display, name):
    program(name)
    desk.environ |= {"DISPLAY": display, "TMUX": "outer"}
    pane = desk.open(name)
    seen = desk.arrived()
    window = psutil.Process(pane.pid).ppid()
    assert "TMUX" not in seen["env"]
    assert seen["tty"] and close(pane)
    until(lambda: not alive(window), f"{name} to exit")


def test_kitty_after_setup_opens_and_closes_tabs_splits_and_windows(desk, display):
    program("kitty")
    desk.environ["DISPLAY"] = display
    kitty.set_up(desk.environ)
    desk.open("kitty")
    inside = desk.arrived()["env"]
    desk.environ |= {name: inside[name] for name in ("KITTY_LISTEN_ON", "KITTY_WINDOW_ID")}
    assert inside["KITTY_LISTEN_ON"].startswith(f"unix:{desk.sockets}")

    def layout():
        windows = json.loads(desk.run("kitty", "@", "ls"))
        return [[len(tab["windows"]) for tab in window["tabs"]] for window in windows]

    for terminal in ("kitty-tab", beside(desk.settings, desk.environ), "kitty-window"):
        pane = desk.open(terminal)
        assert desk.arrived()["env"]["KITTY_WINDOW_ID"] == pane.id
    assert layout() == [[2, 1], [1]]
    desk.takes_keys("kitty-tab")
    desk.run("sh", "-c", pane.close_command)
    until(lambda: not pane.is_open())


WAYS = [(preset, way) for preset in PRESETS for way in preset.ways if way.open[:5] != "start"]


@pytest.mark.parametrize(("preset", "way"), WAYS, ids=[preset.name for preset, _ in WAYS])
@needs_sh
def test_every_command_is_valid_shell_that_hands_over_the_script(desk, preset, way):
    stand_in = 'echo 7; exec sh "$(echo "$*" | grep -o "/[^ ]*launch.sh")"'
    desk.install(way.open.split()[0], stand_in)
    pane = desk.open(Window(preset.name, desk.environ, way), desk.launch(stay=0))
    desk.arrived()
    assert pane.close_command == way.close.replace("{id}", "7")
    until(lambda: not pane.is_open())
