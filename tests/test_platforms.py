"""What differs on Windows and macOS.

Tests of text and files run everywhere. Those of Windows' processes run there, or under Wine. For
macOS, the system's documented behaviour is injected.
"""

import errno
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from hcom import platform
from hcom.config import kinds
from hcom.errors import HcomError
from hcom.git.checkout import lineage
from hcom.operations import chat
from hcom.platform import files, network, processes
from hcom.platform.autostart import unit_for
from hcom.platform.command_lines import to_type, with_home
from hcom.platform.files import write_atomic
from hcom.platform.programs import find_program
from hcom.platform.windows_commands import bash_or_powershell_line, powershell_line, without_cmd
from hcom.tools import own_command, shell
from relay import Broker, RelayError, probe
from relay.brokers.credentials import make_certificate
from relay.transport.stream import Stream
from tests.brokers import program
from tests.devices import HCOM, PATIENCE_S, until
from tests.sessions.played import IDLER, Played
from tests.systems import WINDOWS, let_others_read, needs_sh

on_windows = pytest.mark.skipif(not WINDOWS, reason="it is about Windows' own processes")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
needs_powershell = pytest.mark.skipif(WINDOWS, reason="Wine has no PowerShell")
AWKWARD = ['fix "a&echo X&rem b"', "100% %PATH% $HOME `n", "it's \u2019; rm x; \u2018", "a\nb"]
# The ends of the scripts that npm and pnpm write.
SHIMS = {
    'endLocal & goto #_undefined_# 2>NUL || "%_prog%" --no-warnings "%dp0%\\lib\\cli.js" %*': 3,
    '  node  "%~dp0\\lib\\cli.js" %*': 2,
    '"%dp0%\\lib\\cli.exe"   %*': 1,
}


@pytest.fixture
def hcom(new_device):
    """As it is installed, behind Windows' launchers."""
    return new_device(launchers=True)


def powershell(line, env, given=""):
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    env = env | quiet | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    argv = [program("pwsh"), "-NoProfile", "-Command", line]
    return subprocess.run(argv, input=given, env=env, text=True, capture_output=True, check=True)


@pytest.mark.parametrize(("shim", "length"), SHIMS.items())
def test_npms_scripts_are_passed_by(tmp_path, shim, length):
    (tmp_path / "tool.cmd").write_text(f"@ECHO off\n{shim}\n")
    (tmp_path / ("node.exe" if WINDOWS else "node")).touch(0o755)
    argv = without_cmd([str(tmp_path / "tool.cmd"), *AWKWARD], "")
    assert argv[length:] == AWKWARD
    assert argv[length - 1].startswith(str(tmp_path / "lib" / "cli."))


@pytest.mark.parametrize("words", AWKWARD[:2])
def test_any_other_batch_file_gets_only_plain_arguments(tmp_path, words):
    (own := tmp_path / "tool.bat").write_text("@tool.exe %*")
    assert without_cmd([str(own), "fix it"], "") == [str(own), "fix it"]
    with pytest.raises(HcomError, match="batch file"):
        without_cmd([str(own), words], "")


@needs_powershell
def test_powershell_runs_a_hook_from_an_awkward_folder(hcom):
    (folder := hcom.home / "it's \u2019a\u2019 & 100% $HOME").mkdir()
    (folder / "hcom").symlink_to(HCOM)
    nova = Played(hcom).join("nova")
    hcom("send", "@nova through PowerShell")
    line = powershell_line([str(folder / "hcom"), "hook", "claude", "PostToolBatch"])
    assert own_command.arguments(line) == ["hook", "claude", "PostToolBatch"]
    assert own_command.arguments(f"{line}; mine") == []
    assert "through PowerShell" in powershell(line, hcom.env | nova.shell, nova.payload()).stdout


@needs_powershell
def test_the_status_lines_command_suits_bash_and_powershell(hcom):
    (folder := hcom.home / "it's \u2019a\u2019 \u201cb\u201d & 100% $HOME `n").mkdir()
    (folder / "hcom").symlink_to(HCOM)
    line = bash_or_powershell_line([str(folder / "hcom"), "--version"])
    assert own_command.arguments(line) == ["--version"]
    in_bash = subprocess.check_output([program("bash"), "-c", line], env=hcom.env, text=True)
    assert powershell(line, hcom.env).stdout == in_bash == hcom("--version")
    windows = bash_or_powershell_line([r"C:\Users\A B\hcom.EXE", "statusline"])
    assert windows == "C:/Users/A' 'B/hcom.EXE statusline"
    assert own_command.arguments(windows) == ["statusline"]


def test_windows_finds_no_program_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "WINDOWS", True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("node.EXE", "bin/node.CMD"):
        (tmp_path / name).touch(0o755)
    assert find_program("node", os.pathsep.join(["", "."])) is None
    assert find_program("node", str(tmp_path / "bin")) == str(tmp_path / "bin" / "node.CMD")


@on_windows
def test_a_clones_own_programs_are_neither_run_nor_installed(hcom):
    (clone := hcom.home / "clone").mkdir()
    for name in ("claude", "hcom", "git", "notepad"):
        (clone / f"{name}.cmd").write_text("@echo ran > ran")
    hcom.run("doctor", cwd=clone)
    for tool in ("claude", "qwen"):
        hcom("hooks", "add", tool, cwd=clone)
    assert not (clone / "ran").exists()
    assert "hcom.cmd" not in (hcom.home / ".claude/settings.json").read_text().lower()
    hooks = json.loads((hcom.home / ".qwen/settings.json").read_text())["hooks"]
    assert hooks["Stop"][0]["hooks"][0]["shell"] == "powershell"


@on_windows
def test_an_update_is_refused_before_it_breaks_the_launcher_that_runs(hcom):
    assert "-m hcom update" in hcom.fails("update")


@needs_powershell
def test_a_mention_that_powershell_drops_is_no_broadcast(hcom):
    hcom.join("nova")
    lines = "hcom send @nova private; hcom send '@nova' named; hcom send '@here' open"
    assert "in quotes" in powershell(lines, hcom.env).stderr
    assert hcom.texts("nova") == ["named", "open"]


def test_claudes_powershell_tool_is_treated_as_a_shell(hcom):
    hcom("config", "auto_approve", "true")
    nova = Played(hcom).join("nova")

    def approved(command):
        answer = nova.fire("PreToolUse", tool_name="PowerShell", tool_input={"command": command})
        return answer.get("permissionDecision") == "allow"

    assert approved("hcom send '@bigboss done'")
    assert not approved("hcom send 'a\u2019; rm x; \u2018b'")
    assert not approved("hcom send --% %API_KEY%")
    said = "HCOM_SEND:@bigboss echoed"
    call = {"tool_input": {"command": f'echo "{said}"'}, "tool_response": said}
    nova.fire("PostToolBatch", tool_calls=[call | {"tool_name": "PowerShell"}])
    assert hcom.texts() == ["@bigboss echoed"]


def test_typographic_quotes_are_approved_only_where_they_are_text():
    assert shell.is_safe("hcom send 'a\u2019; rm x; \u2018b'") is not WINDOWS


@pytest.mark.skipif(WINDOWS, reason="its start times do not depend on the boot time")
def test_a_setting_keeps_the_backslashes_of_a_windows_path(monkeypatch):
    monkeypatch.setattr(platform, "WINDOWS", True)
    words = kinds.ARGUMENTS.parse(r"""--add-dir C:\src "\\nas\it's mine\" #1""")
    assert words == ("--add-dir", r"C:\src", "\\\\nas\\it's mine\\", "#1")
    assert kinds.ARGUMENTS.parse(kinds.ARGUMENTS.dump(words)) == words


def test_a_tilde_is_the_home_folder_where_no_shell_expands_it(monkeypatch):
    monkeypatch.setattr(platform, "WINDOWS", True)
    assert with_home("~/Downloads") == os.path.expanduser("~") + "/Downloads"
    assert with_home("~root") == "~root"
    monkeypatch.setattr(platform, "WINDOWS", False)
    assert with_home("~/Downloads") == "~/Downloads"


def test_a_command_to_type_suits_windows(monkeypatch):
    monkeypatch.setattr(platform, "WINDOWS", True)
    assert to_type([r"C:\venv\python.exe", "-m", "pip"]) == r"C:\venv\python.exe -m pip"
    assert to_type([r"C:\a b\python.exe", "pip"]) == r"& 'C:\a b\python.exe' pip"


def test_a_file_saved_on_windows_is_sent_and_got_by_a_path_from_home(hcom):
    hcom.join("nova")
    hcom.enter()
    (hcom.home / "note").write_bytes("\ufeffcaf\u00e9\r\n".encode())
    sent = hcom.json("send", "@nova", "--file", "~/note" if WINDOWS else "../note", "--attach=.")
    assert hcom.texts("nova") == ["caf\u00e9"]
    hcom("get", sent["short_id"], "--out", r"~\got" if WINDOWS else "../got")
    assert (hcom.home / "got" / "pebble").is_dir()


def test_a_workflow_prints_utf8(hcom):
    (hcom.home / "flow.py").write_text('print("\\u674e")')
    assert hcom("run", "./flow.py", env={"PYTHONUTF8": "0"}) == "\u674e\n"


def test_a_corrected_clock_ends_no_process(monkeypatch):
    born = processes.birth(os.getpid())
    moved = psutil.boot_time() + 1
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: moved)
    assert born and processes.find(os.getpid(), born)


def test_an_ancestor_that_may_not_be_inspected_is_passed_over(monkeypatch):
    parent, grandparent = psutil.Process().parents()[:2]

    def cmdline(process):
        if process == parent:
            raise psutil.AccessDenied(process.pid)
        return ["claude"]

    monkeypatch.setattr(psutil.Process, "cmdline", cmdline)
    assert processes.nearest_named(os.getpid(), "claude") == grandparent.pid


def test_a_refused_local_network_is_named(monkeypatch):
    connect = socket.socket.connect

    def refuse(sock, address):
        if address[1] == 9:  # On Windows, a socket pair connects too.
            raise OSError(errno.EHOSTUNREACH, "No route to host")
        connect(sock, address)

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr("relay.transport.tcp.GUARDS_THE_LAN", True)
    with pytest.raises(RelayError, match="Local Network"):
        probe(Broker(("mqtt://127.0.0.1:9",)))


@pytest.mark.skipif(WINDOWS, reason="WSL is Linux")
def test_a_host_behind_wsls_nat_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert network.hosting_advice("linux") == ""
    (tmp_path / "wslinfo").write_text("#!/bin/sh\necho nat\n")
    (tmp_path / "wslinfo").chmod(0o755)
    assert "networkingMode=mirrored" in network.hosting_advice("linux")


def test_stopping_the_daemon_ends_waiting_commands(hcom):
    hcom.join("nova", "luna")
    listener, sender = hcom.listener("nova"), hcom.spawn("send", "@luna hi", "--wait")
    until(lambda: hcom.agents()["luna"]["unread_count"])
    hcom("daemon", "stop")
    for waiting in (listener, sender):
        assert "was stopped" in waiting.communicate(timeout=30)[1]
    assert hcom.daemon_pid() is None


@pytest.mark.parametrize("tool", ["claude", "codex", "gemini"])
def test_hooks_are_added_once_and_removed(hcom, tool):
    def written():
        return {path: path.read_text() for path in (hcom.home / f".{tool}").rglob("*.json")}

    hcom("hooks", "add", tool)
    first = written()
    hcom("hooks", "add", tool)
    assert written() == first and "SessionStart" in str(first)
    hcom("hooks", "remove", tool)
    assert "hcom" not in str(list(written().values()))


@pytest.fixture
def mac_disk(monkeypatch):
    """It ignores case, and F_GETPATH gives a descriptor's path as the disk spells it."""
    import fcntl

    opens = os.open
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(
        os, "open", lambda path, *rest, **more: opens(str(path).lower(), *rest, **more)
    )
    monkeypatch.setattr(fcntl, "F_GETPATH", 50, raising=False)
    monkeypatch.setattr(
        fcntl, "fcntl", lambda fd, _, room: os.readlink(b"/proc/self/fd/%d" % fd) + room
    )


@on_linux
def test_on_a_mac_another_case_is_the_same_folder(tmp_path, mac_disk):
    (home := tmp_path / ".hcom").mkdir()
    assert lineage(str(tmp_path / ".HCOM"))[0] == str(home)
    agent = SimpleNamespace(directory=str(tmp_path))
    ctx = SimpleNamespace(reader=agent, inside=None, hub=SimpleNamespace(home=home), **vars(agent))
    ctx.check = lambda access: None
    with pytest.raises(HcomError, match="hcom's own files"):
        chat.sendable_path(ctx, ".HCOM/device.keys")


@needs_sh
def test_launchds_silent_failure_to_load_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "launchctl").write_text('#!/bin/sh\n[ "$1" = load ] || exit 113\n')
    (tmp_path / "launchctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "launchctl list local.hcom" in unit_for(tmp_path / ".hcom", "darwin").install()


def test_the_null_device_is_no_terminal():
    with open(os.devnull, "r+b") as nothing:
        assert not platform.is_terminal(nothing.fileno())


def test_a_folder_that_others_may_read_is_reported_and_closed(hcom):
    hcom.dir.mkdir()
    let_others_read(hcom.dir)
    assert not files.is_private(hcom.dir)
    assert f"other users may read {hcom.dir}" in hcom("doctor", code=1)
    assert files.is_private(hcom.dir) and hcom.daemon_pid()


@on_windows
def test_a_file_is_replaced_once_its_reader_has_finished(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("old")
    with path.open() as reader:
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        write_atomic(path, b"new")
        assert reader.closed and path.read_text() == "new"


@on_windows
def test_a_hook_sees_past_launchers_and_shells():
    finds = "import os; from hcom import platform; print(platform.parent_pid())"
    assert int(subprocess.check_output(["cmd", "/c", sys.executable, "-c", finds])) == os.getpid()


@on_windows
def test_a_headless_agent_gets_its_words_whole_through_npms_script(hcom):
    hcom.install(
        "claude",
        "import json, subprocess, sys\n"
        "'--version' in sys.argv and sys.exit()\n"
        "json.dump([sys.argv, input()], open('given.json', 'w'))\n"
        "session = json.dumps({'session_id': sys.argv[sys.argv.index('--session-id') + 1]})\n"
        "subprocess.run('hcom hook claude SessionStart', input=session, text=True)\n"
        "sys.stdin.read()\n",
    )
    words = " ".join(AWKWARD)
    hcom("claude", "--headless", "--as", "nova", "--append-system-prompt", words, words)
    try:
        argv, first = json.loads((hcom.home / "given.json").read_text())
        assert words in " ".join(argv) and json.loads(first)["message"]["content"] == words
        assert hcom.agents()["nova"]["tool"] == "claude"
    finally:
        hcom("kill", "nova")
    until(lambda: "nova" not in hcom.agents(), "it to end")


@on_windows
def test_the_daemon_starts_at_login(hcom):
    key = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run"

    def at_login():
        return subprocess.run(["reg", "query", key], capture_output=True, text=True).stdout

    hcom("daemon", "install")
    try:
        assert hcom.daemon_pid()
        hcom("daemon", "stop")
        subprocess.run(at_login().rpartition("REG_SZ")[2].strip(), env=hcom.env, check=True)
        assert hcom.daemon_pid()
    finally:
        hcom("daemon", "uninstall")
    assert "hcom" not in at_login()


@pytest.mark.parametrize("use", [Stream.flush, Stream.read])
def test_a_reset_of_one_tls_connection_does_not_fail_the_threads_next(tmp_path, use):
    """It takes OpenSSL 3.2 or later to go wrong, which Windows Python has."""
    (pem := tmp_path / "both.pem").write_text("".join(make_certificate(["127.0.0.1"])))
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    server.load_cert_chain(pem)
    server.num_tickets = 0  # Taking a ticket would clear the thread's errors.
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE

    def connected():
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
            near = pool.submit(client.wrap_socket, socket.create_connection(listener.getsockname()))
            far = server.wrap_socket(listener.accept()[0], server_side=True)
        near.result().setblocking(False)
        return near.result(), far

    (broken, gone), (sound, listening) = connected(), connected()
    with broken, sound, listening:
        gone.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH" if WINDOWS else "ii", 1, 0)
        )
        gone.close()
        stream = Stream(broken)
        with pytest.raises(OSError):
            until(lambda: stream.write(b"x") or use(stream), "the reset")
        assert Stream(sound).read() is None


def test_a_process_is_waited_for_on_a_python_without_pidfds(monkeypatch):
    # Only from hcom: psutil has looked already, and remembers.
    monkeypatch.setattr(processes, "os", SimpleNamespace(**vars(os)))
    monkeypatch.delattr(processes.os, "pidfd_open", raising=False)
    with subprocess.Popen(IDLER, stdin=subprocess.PIPE) as child, ThreadPoolExecutor() as pool:
        born = processes.birth(child.pid)
        waiting = pool.submit(processes.wait_for_end, child.pid, born)
        child.kill()
        waiting.result(PATIENCE_S)
        assert not processes.find(child.pid, born)
