"""Setting up the coding tools for `hcom connect`, and undoing that. It needs no daemon.

Doing it again changes nothing. One file that cannot be understood is reported, is left as it is,
and stops no other step.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from hcom import text, tools
from hcom.errors import HcomError
from hcom.platform.files import write_atomic
from hcom.platform.installation import hcom_path
from hcom.tools.claude import extras
from hcom.tools.installing import Content, InstalledFile, InstallRecord, InstallScope, Patch
from hcom.tools.session import Environ
from hcom.tools.tool import Tool

# Apart from the hooks' ledger, since both record changes to Claude Code's settings.
LEDGER = "board-files.json"
CLAUDE = "claude"


class SetupStep(msgspec.Struct, frozen=True):
    outcome: Literal["changed", "unchanged", "failed"]
    path: str
    # What the file got or lost, or why that failed.
    what: str


def installed_tools() -> list[Tool]:
    return [tool for tool in tools.every("installing") if shutil.which(tool.name)]


def set_up(home: Path, tool: Tool, folder: str) -> Iterator[SetupStep]:
    """`folder` is the main worktree, under which Claude Code files all of a repository's."""
    hooks = tool.installing.patches(InstallScope(None, os.environ, hcom_path()))
    what = f"hcom for {tool.title}"
    yield from _steps(
        hooks,
        what,
        lambda: InstallRecord(home).add(
            tool.name, None, tool.installing.places_in(os.environ), hooks
        ),
    )
    if tool.name == CLAUDE:
        yield from _add(home, extras.slash_command(os.environ), "the /hcom command")
        patch = extras.project_tools(os.environ, [folder], hcom_path())
        yield from _steps(
            [patch], "hcom's tools for this folder", lambda: _rewrite(patch, patch.add)
        )


def share(home: Path, folder: str) -> Iterator[SetupStep]:
    patch = extras.shared_tools(folder)
    return _add(home, patch, "hcom's tools for everyone who clones this", Path(folder))


def status_line_on(home: Path, *, below: bool) -> Iterator[SetupStep]:
    return _add(home, extras.status_line(os.environ, hcom_path(), below=below), "the status line")


def status_line_off(home: Path) -> Iterator[SetupStep]:
    for environ in _environs(home, tools.get(CLAUDE)):
        yield from _remove(home, extras.status_line(environ, hcom_path()), "the status line")


def undo_folders(home: Path, folders: list[str] | None) -> Iterator[SetupStep]:
    """Take out what was added for these folders, or with None for any."""
    for environ in _environs(home, tools.get(CLAUDE)):
        patch = extras.project_tools(environ, folders, hcom_path())
        if patch.path.exists():
            yield from _steps([patch], "hcom's tools", partial(_rewrite, patch, patch.remove))
    # Only where this device wrote it: a teammate's .mcp.json came with the clone.
    for entry in InstallRecord(home, LEDGER).entries().values():
        if entry.project and (folders is None or entry.project in folders):
            yield from _remove(home, extras.shared_tools(entry.project), "hcom's tools")


def undo_everything(home: Path) -> list[SetupStep]:
    """Undo all that `connect` and `statusline on` did to other programs' files."""
    steps = list(undo_folders(home, None))
    environs = {tool: _environs(home, tool) for tool in tools.every("installing")}
    # Of two changes to one file, undoing the later first gives back the very bytes that it had.
    for environ in environs[tools.get(CLAUDE)]:
        if _as_we_left_it(home, line := extras.status_line(environ, hcom_path())):
            steps += _remove(home, line, "the status line")
    for environ in environs[tools.get(CLAUDE)]:
        steps += _remove(home, extras.slash_command(environ), "the /hcom command")
    for tool, known in environs.items():
        for environ in known:
            hooks = tool.installing.patches(InstallScope(None, environ, hcom_path()))
            what = f"hcom for {tool.title}"
            steps += _steps(hooks, what, partial(InstallRecord(home).remove, hooks))
    steps += status_line_off(home)
    return [step for step in dict.fromkeys(steps) if step.outcome != "unchanged"]


def refresh(home: Path) -> list[SetupStep]:
    """Bring up to date what is installed, and add nothing that is not."""
    steps: list[SetupStep] = []
    hcom, ledger = hcom_path(), InstallRecord(home, LEDGER)
    environs = _environs(home, tools.get(CLAUDE))
    # The status line is lifted off the hooks and put back, so both can still be undone exactly.
    lines = [(each, extras.status_line(each, hcom, below=True)) for each in environs]
    lifted = {line.path: line.read() for _, line in lines if _as_we_left_it(home, line)}
    try:
        ledger.remove([line for _, line in lines if line.path in lifted])
        steps += _refresh_hooks(home)
    finally:
        for environ, line in lines:
            renew = partial(_renew, ledger, environ, line, lifted)
            steps += _steps([line], "the status line", renew)
    for environ in environs:
        command = extras.slash_command(environ)
        if _as_we_left_it(home, command) and command.state() != "installed":
            ledger.remove([command])
            steps += _steps(
                [command],
                "the /hcom command",
                partial(ledger.add, CLAUDE, None, dict(environ), [command]),
            )
        servers = extras.project_tools(environ, None, hcom)
        steps += _steps([servers], "hcom's tools", partial(_rewrite, servers, servers.add))
    return [step for step in dict.fromkeys(steps) if step.outcome != "unchanged"]


def _refresh_hooks(home: Path) -> Iterator[SetupStep]:
    ledger = InstallRecord(home)

    def renew(entry: InstalledFile, folder: Path | None, patch: Patch) -> list[Path]:
        stale = [patch] if patch.state() == "outdated" else []
        return ledger.add(entry.tool, folder, entry.environ, stale)

    for path, entry in ledger.entries().items():
        if entry.tool in tools.ADAPTERS:
            folder = Path(entry.project) if entry.project else None
            for patch in tools.get(entry.tool).installing.patches(
                InstallScope(folder, entry.environ, hcom_path())
            ):
                if str(patch.path) == path:
                    yield from _steps([patch], "the hooks", partial(renew, entry, folder, patch))


def _renew(
    ledger: InstallRecord, environ: Environ, line: Patch, lifted: dict[Path, Content]
) -> list[Path]:
    if line.path not in lifted and line.state() != "outdated":
        return []
    changed = ledger.add(CLAUDE, None, dict(environ), [line])
    return [] if line.read() == lifted.get(line.path) else changed


def _as_we_left_it(home: Path, patch: Patch) -> bool:
    known = InstallRecord(home, LEDGER).entries().get(str(patch.path))
    return bool(known and os.access(patch.path, os.R_OK) and known.after == patch.read())


def _environs(home: Path, tool: Tool) -> list[Environ]:
    """The variables that say where the tool's files are: now, and whenever some were changed."""
    entries = [
        *InstallRecord(home).entries().values(),
        *InstallRecord(home, LEDGER).entries().values(),
    ]
    found = [
        tool.installing.places_in(os.environ),
        *(each.environ for each in entries if each.tool == tool.name),
    ]
    return [each for index, each in enumerate(found) if each not in found[:index]]


def _add(home: Path, patch: Patch, what: str, folder: Path | None = None) -> Iterator[SetupStep]:
    ledger, places = InstallRecord(home, LEDGER), tools.get(CLAUDE).installing.places_in(os.environ)
    return _steps([patch], what, lambda: ledger.add(CLAUDE, folder, places, [patch]))


def _remove(home: Path, patch: Patch, what: str) -> Iterator[SetupStep]:
    return _steps([patch], what, lambda: InstallRecord(home, LEDGER).remove([patch]))


def _rewrite(patch: Patch, change: Callable[[bytes], bytes | None]) -> list[Path]:
    """With no ledger: Claude Code rewrites this file all the time, and it can hold secrets."""
    with patch.explained():
        now = patch.read() or b""
        after = change(now) or b""
    if after == now:
        return []
    if now.strip():  # It ends as it did: Claude Code writes no last newline.
        after = after.rstrip() + now[len(now.rstrip()) :]
    if after.strip() == b"{}" and not patch.path.is_symlink():  # It held only our entry.
        patch.path.unlink()
    else:
        write_atomic(patch.path, after, mode=None)
    return [patch.path]


def _steps(
    patches: Sequence[Patch], what: str, act: Callable[[], list[Path]]
) -> Iterator[SetupStep]:
    try:
        changed = act()
    except (HcomError, OSError) as error:
        yield SetupStep("failed", text.repaired(str(patches[0].path)), text.repaired(str(error)))
        return
    for patch in patches:
        outcome: Literal["changed", "unchanged"] = (
            "changed" if patch.path in changed else "unchanged"
        )
        yield SetupStep(outcome, text.repaired(str(patch.path)), what)
