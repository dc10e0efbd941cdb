import os
import subprocess
import sys
from dataclasses import replace

import pytest

from hcom.platform.files import is_private
from hcom.terminals import Launch, TerminalError, choose, close, script, terminal
from hcom.terminals.terminal import Printed
from tests.devices import Device, alive, until
from tests.systems import WINDOWS, WINE, needs_sh
from tests.tmux import Tmux

# Each stand-in runs its argument the way the real program does.
STAND_INS = {
    "my-terminal": 'shift; exec "$@"',
    "alacritty": 'shift; exec "$@"',
    "kitty": 'shift; exec "$@"',
    "osascript": """exec $(echo "$2" | sed 's/.*command "//; s/"$//')""",
    "wt": 'exec sh -ec "$4"',
}


@pytest.mark.parametrize(
    "command",
    [
        "my-terminal -e bash {script}",
        "my-terminal -e {script}",
        'osascript -e \'tell app "iTerm" to create window with default profile command '
        '"{env} {cmd}"\'',
        "alacritty -e bash -c '{env} {cmd}'",
        "kitty -e bash -c '{env} {cmd}'",
        'wt new-tab cmd /k "{env} & {cmd}"',
        """sh -c "cd '{cwd}' && sh -c 'export {env}; echo {title}; {cmd}'" """,
    ],
)
@needs_sh
def test_text_stays_text_inside_any_quoting(desk, command):
    for name, source in STAND_INS.items():
        desk.install(name, source)
    desk.open(command)
    desk.arrived()


@needs_sh
def test_a_printed_script_stays_where_old_ones_expire(tmp_path):
    scripts, said = tmp_path / "it's mine", []
    Printed("print", {}).open(Launch(["echo", "ran"]), scripts, said.append)
    assert len(list(scripts.iterdir())) == 1
    assert subprocess.check_output(said[-1], shell=True) == b"ran\n"
    assert not list(scripts.iterdir())


def test_a_folder_for_scripts_with_an_awkward_name(desk):
    desk.scripts = desk.cwd / "scripts"
    pane = desk.open("cmd /c {cmd}" if WINDOWS else "sh -c '{cmd}'")
    desk.arrived()
    assert not os.path.exists(pane.script if WINE else os.path.dirname(pane.script))


@pytest.mark.parametrize(
    ("printed", "closed"), [("w42", "kill --id w42\n"), ("; touch hacked", "")]
)
@needs_sh
def test_a_users_preset_is_closed_by_the_id_it_printed_if_that_is_plain(desk, printed, closed):
    log = desk.root / "log"
    log.touch()
    desk.install(
        "myterm", f'[ $1 = kill ] && exec echo "$@" > {log}; shift 2; "$@" & echo "{printed}"'
    )
    desk.configure(
        '[terminal.presets.myterm]\nopen = "myterm spawn -- bash {script}"\n'
        'close = "myterm kill --id {id}"\nbinary = "myterm"'
    )
    pane = desk.open("myterm")
    pid = desk.arrived()["pid"]
    assert close(pane)
    assert log.read_text() == closed
    assert not alive(pid)
    assert close(pane) is False


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("no-such-terminal {script}", "status 127.*not found"),
        ("echo cannot open display >&2; exit 3 # {script}", "status 3: cannot open display"),
        ("true {script}", "did not start the program"),
    ],
)
@needs_sh
def test_a_terminal_that_fails_is_reported_and_leaves_no_script(desk, monkeypatch, command, said):
    if command.startswith("true"):
        monkeypatch.setattr(terminal, "START_WAIT_S", 0.05)
    with pytest.raises(TerminalError, match=said):
        desk.open(command)
    assert not list(desk.scripts.iterdir())


def test_bad_launches_are_refused_before_anything_opens(desk):
    with pytest.raises(TerminalError, match="no folder"):
        desk.open("print", Launch(["true"], cwd=desk.root / "gone"))
    with pytest.raises(TerminalError, match="environment variable"):
        Launch(["true"], {"A;touch hacked": ""})
    with pytest.raises(TerminalError, match="NUL"):
        Launch(["a\0b"])


def test_print_runs_nothing_shows_no_variable_and_can_be_pasted(desk):
    lines = []
    launch = desk.launch(stay=0)
    launch = replace(launch, env={**launch.env, "API_KEY": "hunter3"})
    printer = choose(desk.settings, desk.environ, "print")
    assert not printer.open(launch, desk.scripts, lines.append).pid
    (path,) = desk.scripts.glob("*/*")
    assert is_private(path)
    assert not desk.report.exists()
    assert "hunter3" not in str(lines)
    desk.run(*(["cmd", "/c", lines[-1]] if WINDOWS else ["sh", "-c", "\n".join(lines)]))
    desk.arrived()


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_suspended_program_goes_on_each_time(desk, shell):
    launch = Launch(["sed", "s/^/heard /"], {"KEY": "hunter3"})
    made = script.Script(launch, desk.scripts, in_window=True)
    with Tmux(Device(desk.root), shell, made.path) as pane:
        for turn in (1, 2, 3):
            pane.enter(f"line {turn}")
            pane.sees(f"heard line {turn}")
            pane.press("C-z")
            until(lambda: pane.screen().count("Press Enter to go on") == turn)  # noqa: B023
            pane.enter("fg")
        assert "hunter3" not in pane.screen("%0", "-J", "-S", "-")


def test_here_becomes_the_program(desk):
    launch = desk.launch(stay=0)
    fields = (launch.argv, launch.env, launch.unset, launch.folder)
    source = (
        "import os; from hcom.config import Settings; from hcom.terminals import *;"
        f"choose(Settings(), os.environ, 'same_terminal').open(Launch(*{fields!r}), None)"
    )
    with subprocess.Popen([sys.executable, "-c", source], env=desk.environ) as process:
        assert desk.arrived()["pid"] == process.pid or WINDOWS  # There it can only be a child.


def test_the_python_half_of_the_windows_script(desk):
    path, receipt = desk.root / "launch.cmd", desk.root / "receipt"
    path.write_text(script.batch_source(desk.launch(stay=0), path, receipt), "utf-8")
    desk.run(sys.executable, "-I", "-x", path)
    desk.arrived()
    assert receipt.read_text().isdigit()
    assert not path.exists()
