"""The command by which a tool's own settings run hcom, and how it is told from a user's.

Computers share those files through dotfiles, so the command holds no path. It runs the link that
set-up leaves in HCOM_DIR, which serves a tool whose PATH lacks hcom, or else the hcom on PATH.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

from hcom import platform
from hcom.errors import HcomError
from hcom.platform.home import PROGRAM_LINK, make_home
from hcom.platform.windows_commands import (
    bash_or_powershell_line,
    powershell_line,
    powershell_words,
)

# With no sh to look for hcom, what is installed names this installation's executable.
NAMES_A_PATH = platform.WINDOWS
# Gemini CLI would fill in `${NAME:-DEFAULT}` itself, with no quoting. It leaves `:=` to the shell.
_LINKED = f'hcom="${{HCOM_DIR:=$HOME/.hcom}}/{PROGRAM_LINK}"; [ -x "$hcom" ] || '
_REQUIRED = f'{_LINKED}hcom=hcom; exec "$hcom" "$@"'
# Where there is no hcom, it takes its input and succeeds in silence.
_OPTIONAL = f'{_LINKED}hcom=$(command -v hcom) || exec cat >/dev/null; exec "$hcom" "$@"'


def argv(hcom: str, *words: str) -> list[str]:
    """`hcom` is this installation's executable, which only Windows names, as it has no sh."""
    if NAMES_A_PATH:
        return [hcom, *words]
    # A tool waits for an MCP server's answer, so a missing one must fail at once.
    return ["sh", "-c", _REQUIRED if words == ("mcp",) else _OPTIONAL, "hcom", *words]


def line(words: Sequence[str]) -> str:
    """For a tool that gives its hooks to sh or, on Windows, to PowerShell."""
    return powershell_line(words) if platform.WINDOWS else shlex.join(words)


def line_for_either_shell(words: Sequence[str]) -> str:
    """For a tool that uses sh or, on Windows without Git Bash, PowerShell."""
    return bash_or_powershell_line(words) if platform.WINDOWS else shlex.join(words)


def arguments(command: object, args: object = None) -> list[str]:
    """hcom's arguments, if hcom wrote this command, and otherwise none.

    Without `args` it is a line for a shell. One that does anything more is the user's.
    """
    if not isinstance(command, str):
        return []
    words = [command, *map(str, args)] if isinstance(args, list) else _words(command)
    if words[:4] in (["sh", "-c", script, "hcom"] for script in (_REQUIRED, _OPTIONAL)):
        return words[4:]
    # On Windows, and up to 0.1.0, hcom is named by its full path.
    paths = [kind(word) for word in words[:1] for kind in (PurePosixPath, PureWindowsPath)]
    named = any(path.is_absolute() and path.name.lower() in ("hcom", "hcom.exe") for path in paths)
    return words[1:] if named else []


def _words(line: str) -> list[str]:
    if line.startswith("&"):
        return powershell_words(line)
    try:
        words = shlex.split(line)
    except ValueError:
        return []
    return words if line in (shlex.join(words), bash_or_powershell_line(words)) else []


def link(home: Path, hcom: str) -> None:
    """Make the command run this installation."""
    path, target = home / PROGRAM_LINK, os.path.realpath(hcom)
    if not NAMES_A_PATH and os.path.realpath(path) != target:
        if path.exists() and not path.is_symlink():
            raise HcomError(f"{path} is not hcom's, and hooks need that name. Move it away.")
        make_home(home)
        platform.make_private_dir(path.parent)
        draft = path.with_name(f".hcom.{os.getpid()}")
        draft.symlink_to(target)
        draft.replace(path)


def runs_mcp(server: Mapping[str, object]) -> bool:
    """The user's own entry for `hcom mcp`, by whatever launcher, serves as well as ours."""
    return bool(re.search(r"hcom.*\bmcp\b", f"{server.get('command')} {server.get('args')}"))
