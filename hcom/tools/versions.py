"""Whether an installed tool is new enough. Asking one can take seconds, so a pass is remembered."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from hcom.errors import HcomError
from hcom.platform.files import read_or_empty, write_atomic
from hcom.platform.home import VERSION_NOTE, make_home
from hcom.platform.windows_commands import without_cmd
from hcom.tools.session import Environ
from hcom.tools.tool import Tool

PATIENCE_S = 30.0
_VERSION = re.compile(r"^[^\d\n]{0,40}?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", re.MULTILINE)


def ask(program: str, environ: Environ) -> str | None:
    """What it prints for `--version`, or None if that fails."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            without_cmd([program, "--version"], environ.get("PATH")),
            env=environ,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=PATIENCE_S,
        ).decode(errors="replace")
    return None


def complaint(tool: Tool, said: str) -> str:
    """Why the version that it printed will not do, or ''.

    A wrapper may print no version, or another program's first. A build from source is 0.0.0.
    """
    found = max((tuple(map(int, each)) for each in _VERSION.findall(said)), default=())
    if not any(found) or found >= tool.minimum_version:
        return ""
    has, needs = (".".join(map(str, each)) for each in (found, tool.minimum_version))
    return f"{tool.title} is version {has}, and hcom needs {needs} or newer"


def require(tool: Tool, program: str, environ: Environ, home: Path) -> None:
    """A refusal is not remembered: behind a version manager, an upgrade changes no file here."""
    real = os.path.realpath(program)
    found = os.stat(real)
    # npm gives every file the same date, which leaves the time of its last change of any kind.
    identity = ascii((real, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    passed, note = f"{identity} {tool.minimum_version}", home / VERSION_NOTE.format(tool.name)
    if not tool.minimum_version or read_or_empty(note) == passed:
        return
    if why := complaint(tool, ask(program, environ) or ""):
        raise HcomError(f"{why}. Update it: {tool.install_hint}")
    make_home(home)
    write_atomic(note, passed.encode())
