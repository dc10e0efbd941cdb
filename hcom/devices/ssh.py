"""Running hcom on another machine, through the user's own `ssh`.

- The far login shell may be sh, fish, csh, cmd or PowerShell, so it is given only a fixed line that
  they all read alike. The real command reaches `sh` on its standard input, or PowerShell encoded.
- A secret goes on standard input, never among the arguments, which other users can list.
- Start-up files may print anything, so only what follows a mark is read.
"""

import base64
import contextlib
import re
import shlex
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from hcom.errors import BadInput, HcomError
from hcom.platform import installation
from hcom.platform.windows_commands import powershell_line
from relay.address import SshDestination, parse_destination
from relay.errors import SshDenied
from relay.transport.ssh import FAILED, SshProcess, has_shared_connection

TIMEOUT_S = 60.0
MAX_OUTPUT = 1024 * 1024
_MARK = "--hcom-mark--"
# Another program is called hcom too. Its `relay` lacks this command.
_OURS = "broker-config"
_READ_A_LINE = """sh -c 'read -r line; eval "$line"'"""
# Where uv, pipx, pip and Homebrew put programs, and last what the user's own shell would find.
_FIND_IN_SH = rf"""
for p in "$(command -v hcom)" "$HOME/.local/bin/hcom" "$UV_TOOL_BIN_DIR/hcom" "$PIPX_BIN_DIR/hcom"
  "$XDG_BIN_HOME/hcom" "$HOME/.hcom/tools/hcom" "$HOME/bin/hcom"
  "$HOME/.local/share/uv/tools/hcom/bin/hcom" "$HOME/.local/share/pipx/venvs/hcom/bin/hcom"
  "$HOME/.local/pipx/venvs/hcom/bin/hcom" "$HOME"/Library/Python/*/bin/hcom
  /opt/homebrew/bin/hcom /usr/local/bin/hcom -lc -ic; do
  case $p in -*) p=$("$SHELL" $p 'command -v hcom' </dev/null 2>/dev/null | tail -n 1);; esac;
  [ -f "$p" ] && [ -x "$p" ] || continue;
  said=$("$p" relay --help </dev/null 2>/dev/null);
  printf '%s\n' {_MARK} "$p" "$said";
  case $said in *"  $needs "*) break;; esac;
done
""".replace("\n", " ")
_FIND_IN_POWERSHELL = f"""
$found = @(Get-Command hcom -CommandType Application -ErrorAction Ignore | % Source)
$usual = Resolve-Path -ErrorAction Ignore ~/.local/bin/hcom.exe,
  ~/AppData/Roaming/Python/*/Scripts/hcom.exe, ~/AppData/Local/Programs/Python/*/Scripts/hcom.exe
foreach ($p in $found + @($usual | % Path)) {{ '{_MARK}'; $p; & $p relay --help }}
"""


class FarShell(Enum):
    SH = "sh"
    POWERSHELL = "PowerShell"


@dataclass(frozen=True)
class FarResult:
    code: int
    output: str
    errors: str  # The last lines only.


@dataclass(frozen=True)
class FarHcom:
    destination: SshDestination
    shell: FarShell
    path: str

    def run(
        self, arguments: Sequence[str], secret: str = "", timeout: float = TIMEOUT_S
    ) -> FarResult:
        """`secret` is its standard input. Raises SshFailed, or HcomError if it does not end."""
        argv = [self.path, *arguments]
        # Windows PowerShell drops the double quotes in a program's arguments.
        if not all(word.isprintable() and '"' not in word for word in arguments):
            raise BadInput("an argument for another machine holds a control character or a quote.")
        script = f"exec {shlex.join(argv)}"
        if self.shell is FarShell.POWERSHELL:
            script = f"{powershell_line(argv)}; exit $LASTEXITCODE"
        result = _run(self.destination, self.shell, script, secret, timeout)
        if result is None:
            raise _no_shell(self.destination)
        return result


def find_hcom(destination: str, needs: str = _OURS, timeout: float = TIMEOUT_S) -> FarHcom:
    """The first hcom there that has the command `relay NEEDS`.

    Raises BadDestination, SshFailed, or an HcomError that says how to install it.
    """
    where = parse_destination(destination)
    scripts = {
        FarShell.SH: f"needs={shlex.quote(needs)}; {_FIND_IN_SH}",
        FarShell.POWERSHELL: _FIND_IN_POWERSHELL,
    }
    for shell, script in scripts.items():
        if result := _run(where, shell, script, "", timeout):
            reports = (each.partition("\n") for each in result.output.split(f"{_MARK}\n")[1:])
            commands = {path: re.findall(r"^  (\S+) ", said, re.M) for path, _, said in reports}
            return FarHcom(where, shell, _choose(where, commands, needs))
    raise _no_shell(where)


def _choose(where: SshDestination, commands: dict[str, list[str]], needs: str) -> str:
    paths = [path for path in commands if path.isprintable()]
    ours = [path for path in paths if _OURS in commands[path]]
    if fit := [path for path in ours if needs in commands[path]]:
        return fit[0]
    if ours:
        raise HcomError(
            f"hcom on {where} is too old. Run `{ours[0]} update` there, then try again."
        )
    other = f": {paths[0]} is another program, or is broken" if paths else ""
    raise HcomError(f"hcom is not installed on {where}{other}.\n{_how_to_install()}")


def _how_to_install() -> str:
    with contextlib.suppress(HcomError):
        source = installation.source()[-1]
        # A folder here is of no use there, and a URL's login is not to be printed.
        if re.match(r"(git\+)?(https://[^@/]+/|ssh://)", source):
            word = shlex.quote(source)
            return f"There, run `uv tool install {word}` or `pipx install {word}`, then try again."
    return (
        "Copy or clone hcom's repository there, and in it run `uv tool install .` or "
        "`pipx install .`. The name hcom on PyPI is another program's."
    )


def _no_shell(where: SshDestination) -> HcomError:
    return HcomError(
        f"{where} accepts the login, but runs neither sh nor PowerShell for it. "
        f"Check that `{where.command} echo ok` prints ok."
    )


def _run(
    where: SshDestination, shell: FarShell, script: str, secret: str, timeout: float
) -> FarResult | None:
    """None if that shell did not start."""
    command, given = _READ_A_LINE, f"echo {_MARK}; {script}\n{secret}"
    if shell is FarShell.POWERSHELL:
        # Otherwise it reports progress as XML, and writes paths in the console's code page.
        quiet = "$ProgressPreference = 'SilentlyContinue'"
        utf8 = "[Console]::OutputEncoding = [Text.UTF8Encoding]::new()"
        encoded = base64.b64encode(f"{quiet}; {utf8}; '{_MARK}'; {script}".encode("utf-16-le"))
        options = "-NoProfile -NonInteractive -InputFormat None -OutputFormat Text"
        command, given = f"powershell {options} -EncodedCommand {encoded.decode()}", secret
    try:
        return _converse(SshProcess(where, command=command), given, timeout)
    except SshDenied:
        if not has_shared_connection(where):
            raise
        return _converse(SshProcess(where, command=command, shared=True), given, timeout)


def _converse(ssh: SshProcess, given: str, timeout: float) -> FarResult | None:
    output = bytearray()

    def write() -> None:
        with contextlib.suppress(OSError), ssh.stdin:
            rest = memoryview(given.encode())
            while rest:
                rest = rest[ssh.stdin.write(rest) :]

    def read() -> None:
        with ssh.stdout:
            while len(output) <= MAX_OUTPUT and (data := ssh.stdout.read(MAX_OUTPUT)):
                output.extend(data)
        if len(output) > MAX_OUTPUT:
            ssh.end()

    reader = threading.Thread(target=read, daemon=True)
    try:
        threading.Thread(target=write, daemon=True).start()
        reader.start()
        code = ssh.wait(timeout)
    finally:
        ssh.end()
    if code is None:
        raise HcomError(
            f"{ssh.destination} did not finish within {timeout:g} s. "
            f"Check that `{ssh.destination.command}` asks for nothing."
        )
    reader.join(timeout)
    if len(output) > MAX_OUTPUT:
        raise HcomError(
            f"{ssh.destination} printed over {MAX_OUTPUT // 1024} KiB, and was cut off."
        )
    if code == FAILED:
        raise ssh.failure()
    text = output.decode(errors="replace").replace("\r\n", "\n")
    _, marked, rest = text.partition(f"{_MARK}\n")
    return FarResult(code, rest, "\n".join(ssh.said())) if marked else None
