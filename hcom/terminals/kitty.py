"""Turning on kitty's remote control, which its tabs and splits need.

Only a socket is opened. `allow_remote_control yes` would also obey whatever is printed in a
window, which includes the output of an agent's commands.
"""

import os
import re
from collections.abc import Iterator, Mapping
from glob import glob
from pathlib import Path

from hcom.platform.files import as_read, block, is_linked, read_or_empty, write_theirs
from hcom.terminals.script import TerminalError

_BEGIN, _END = "# Added by hcom, for tabs and splits", "# End of hcom's lines"
_BLOCK = re.compile(rf"(?:\r?\n|\A){_BEGIN}\r?\n(.*?){_END}(?:\r?\n|\Z)", re.DOTALL)
_OUR_LINE = re.compile(r"^(allow_remote_control socket-only|listen_on \S*hcom-kitty)\r?\n", re.M)
_OPEN_TO_SOCKETS = ("y", "yes", "true", "socket", "socket-only")


def config_path(environ: Mapping[str, str]) -> Path:
    base = environ.get("XDG_CONFIG_HOME") or Path(environ.get("HOME") or Path.home(), ".config")
    return Path(environ.get("KITTY_CONFIG_DIRECTORY") or Path(base, "kitty"), "kitty.conf")


def _options(path: Path, within: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
    """In the order that kitty reads them, so the last of a name wins."""
    for name, value in re.findall(r"^[ \t]*(\w+)[ \t]+(.*\S)", read_or_empty(path), re.MULTILINE):
        if name not in ("include", "globinclude"):
            yield name, value.split()[0]
            continue
        wanted = os.path.expanduser(os.path.expandvars(value))
        names = [wanted] if name == "include" else sorted(glob(wanted, root_dir=path.parent))
        for file in ((path.parent / each).resolve() for each in names):
            if file.is_file() and file not in within:
                yield from _options(file, (*within, file))


def set_up(environ: Mapping[str, str]) -> list[str]:
    """Add to kitty.conf what it lacks. Returns the lines added."""
    path = config_path(environ)
    old = read_or_empty(path)
    options = dict(_options(path))
    control = options.get("allow_remote_control", "no").lower()
    if control == "password":
        raise TerminalError(
            f"{path}, or a file that it includes, asks for a password for remote control, "
            "and hcom will not weaken that.\n"
            "To use tabs and splits, change that line to `allow_remote_control socket-only`."
        )
    added = []
    if control not in _OPEN_TO_SOCKETS:
        added.append("allow_remote_control socket-only")
    address = options.get("listen_on", "none")
    # Any user can reach a port or an abstract socket, so hcom turns neither on.
    if address == "none" or (added and not re.match("unix:[^@$]", address)):
        # kitty puts a relative path in the temporary folder, and adds its process id.
        folder = "${XDG_RUNTIME_DIR}/" if environ.get("XDG_RUNTIME_DIR") else ""
        added.append(f"listen_on unix:{folder}hcom-kitty")
    if added:
        write_theirs(path, as_read(old + block(_BEGIN, added, _END)))
    return added


def undo_set_up(environ: Mapping[str, str]) -> bool:
    """Take out exactly what `set_up` added. False if there was nothing."""
    path = config_path(environ)
    old = read_or_empty(path)

    def theirs(found: re.Match[str]) -> str:
        """The line break before the block is ours too, unless the user has written after it."""
        inside = _OUR_LINE.sub("", found[1])
        return f"\n{inside}" if inside or found.end() < len(old) else ""

    new = _BLOCK.sub(theirs, old)
    if old and not new and not is_linked(path):
        path.unlink()
    elif new != old:
        write_theirs(path, as_read(new))
    return new != old
