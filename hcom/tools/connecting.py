"""Setting up the coding tools for `hcom connect` and `hcom hooks`, and undoing that.

It needs no daemon, and doing it again changes nothing. A file that cannot be understood or
written is reported as a failed step, is left as it is, and stops no other tool's steps.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from hcom import plugins, text, tools
from hcom.errors import HcomError
from hcom.platform.installation import hcom_path
from hcom.platform.programs import find_program
from hcom.tools import own_command
from hcom.tools.install_record import InstalledFile, InstallRecord, is_blank, put_back
from hcom.tools.installing import InstallScope, Patch, PatchState
from hcom.tools.session import Environ
from hcom.tools.tool import Tool

# The record of everything but hooks. It is separate, as both may record a change to the same file.
LEDGER = "board-files.json"
_HOOKS = "the hooks"
_COMMAND, _LINE, _TOOLS = "the /hcom command", "the status line", "hcom's tools"


class SetupStep(msgspec.Struct, frozen=True):
    outcome: Literal["changed", "unchanged", "failed", "saved"]
    path: str
    # What the file got or lost, or why that failed.
    what: str


def installed_tools() -> list[Tool]:
    return [tool for tool in tools.every("installing") if find_program(tool.name)]


def hook_patches(
    tool: Tool, project: Path | None, environ: Environ = os.environ
) -> Sequence[Patch]:
    """A folder has none if its files are the user's own settings, as in the home folder."""
    patches = tool.installing.patches(_scope(tool, project, environ))
    if project is None:
        return patches
    users = {os.path.realpath(each.path) for each in hook_patches(tool, None, environ)}
    is_users = any(os.path.realpath(each.path) in users for each in patches)
    return () if is_users or project.resolve() == Path.home().resolve() else patches


def summary(environ: Environ, folder: str) -> dict[str, list[str]]:
    """What is set up in each tool that is installed or has anything of hcom's.

    It is for a shell with these variables in this folder, which is '' if it has been deleted.
    """
    found = {}
    for tool in tools.every("installing"):
        part, scope = tool.installing, _scope(tool, None, environ)
        groups = {
            "hooks": hook_patches(tool, None, environ),
            "hooks in this folder": hook_patches(tool, Path(folder), environ) if folder else (),
            "/hcom": part.slash_command(scope),
            "status line": part.status_line(scope),
        }
        parts = [said for name, each in groups.items() if (said := _described(name, each))]
        if parts or find_program(tool.name, path=environ.get("PATH", "")):
            found[tool.name] = parts
    return found


def _described(name: str, patches: Sequence[Patch]) -> str:
    try:
        states = {patch.state() for patch in patches}
    except HcomError:
        return f"{name} (unreadable)"
    if states <= {PatchState.ABSENT}:
        return ""
    return name if states == {PatchState.INSTALLED} else f"{name} (outdated)"


def add_hooks(home: Path, tool: Tool, project: Path | None) -> Iterator[SetupStep]:
    own_command.link(home, hcom_path())
    add = partial(InstallRecord(home).add, tool.name, project, _scope(tool).environ)
    return _steps(hook_patches(tool, project), f"hcom for {tool.title}", add)


def remove_hooks(home: Path, chosen: Sequence[Tool], project: Path | None) -> list[SetupStep]:
    return _remove(home, [patch for tool in chosen for patch in hook_patches(tool, project)])


def remove_everywhere(home: Path) -> list[SetupStep]:
    """The hooks in the user's settings, this folder, and every file that they were added to."""
    known = tools.every("installing")
    groups = [hook_patches(tool, folder) for tool in known for folder in (None, Path.cwd())]
    for path, entry in InstallRecord(home).entries().items():
        groups.append(_recorded_hooks(entry) if tools.find(entry.tool) else [_orphan(path, entry)])
    return _remove(home, list({patch.path: patch for each in groups for patch in each}.values()))


def _orphan(path: str, entry: InstalledFile) -> Patch:
    """A file of a tool whose package has gone. Only the record can undo it, if nobody edited it."""

    def remove(now: bytes) -> bytes:
        if now != entry.after and b"hcom" in now:
            raise HcomError(
                f"hcom no longer knows the tool {entry.tool}, and {path} has been edited. "
                "Install that tool's package again, or take hcom's lines out yourself."
            )
        return now

    return Patch(Path(path), lambda old: old or b"", remove)


def _remove(home: Path, patches: Sequence[Patch]) -> list[SetupStep]:
    remove = InstallRecord(home).remove
    return [step for patch in reversed(patches) for step in _steps([patch], _HOOKS, remove)]


def set_up(home: Path, tool: Tool, folder: str) -> Iterator[SetupStep]:
    """`folder` is the repository's main worktree."""
    scope = _scope(tool)
    yield from add_hooks(home, tool, None)
    yield from _add(home, tool, scope, tool.installing.slash_command(scope), _COMMAND)
    yield from _steps(
        tool.installing.folder_tools(scope, [folder]), f"{_TOOLS} for this folder", _rewrite
    )


def share(home: Path, folder: str) -> Iterator[SetupStep]:
    for tool in tools.every("installing"):
        scope, patches = _scope(tool, Path(folder)), tool.installing.shared_tools(folder)
        yield from _add(home, tool, scope, patches, f"{_TOOLS} for everyone who clones this")


def status_line_on(home: Path, *, below: bool) -> Iterator[SetupStep]:
    tool = tools.get(plugins.status_line_tool())
    scope = _scope(tool)
    own_command.link(home, scope.hcom)
    return _add(home, tool, scope, tool.installing.status_line(scope, below=below), _LINE)


def status_line_off(home: Path) -> Iterator[SetupStep]:
    for tool, scope in _known_scopes(home):
        yield from _steps(
            tool.installing.status_line(scope), _LINE, InstallRecord(home, LEDGER).remove
        )


def follow_moves(home: Path, hints: Sequence[Path]) -> list[Path]:
    """Before undoing: find the files of projects that have moved. Returns those not found."""
    files: dict[InstallRecord, Callable[[Tool, Path], Sequence[Patch]]] = {
        InstallRecord(home): hook_patches,
        InstallRecord(home, LEDGER): lambda tool, at: tool.installing.shared_tools(str(at)),
    }
    missing = set()
    for record, of in files.items():
        for old, new in record.lost(hints).items():
            if new:
                record.follow(new, [p for tool in tools.every("installing") for p in of(tool, new)])
            else:
                missing.add(old)
    return sorted(missing)


def undo_folders(home: Path, folders: list[str] | None) -> Iterator[SetupStep]:
    """Take out what was added for these folders, or with None for any."""
    for tool, scope in _known_scopes(home):
        patches = [
            each for each in tool.installing.folder_tools(scope, folders) if each.may_hold_ours()
        ]
        yield from _steps(patches, _TOOLS, partial(_rewrite, remove=True))
    # Only where this device wrote the shared file: a teammate's came with the clone.
    record = InstallRecord(home, LEDGER)
    for path, entry in record.entries().items():
        if entry.project and (folders is None or entry.project in folders):
            if owner := tools.find(entry.tool):
                shared = owner.installing.shared_tools(entry.project)
            else:
                shared = [_orphan(path, entry)]
            yield from _steps(shared, _TOOLS, record.remove)


def undo_everything(home: Path) -> list[SetupStep]:
    """Undo all that `connect` and `statusline on` did to other programs' files."""
    steps, record = list(undo_folders(home, None)), InstallRecord(home, LEDGER)
    for tool, scope in _known_scopes(home):
        part, what = tool.installing, f"hcom for {tool.title}"
        # Of two changes to one file, undoing the later first gives back the very bytes that it had.
        steps += _steps(record.untouched(part.status_line(scope)), _LINE, record.remove)
        steps += _steps(part.slash_command(scope), _COMMAND, record.remove)
        steps += _steps(part.patches(scope), what, InstallRecord(home).remove)
        steps += _steps(part.status_line(scope), _LINE, record.remove)
    return [step for step in dict.fromkeys(steps) if step.outcome != "unchanged"]


def refresh(home: Path) -> list[SetupStep]:
    """Bring up to date what is installed, and add nothing that is not."""
    steps: list[SetupStep] = []
    record, scopes = InstallRecord(home, LEDGER), _known_scopes(home)
    if home.exists():
        own_command.link(home, hcom_path())
    # The status line shares a file with the hooks. It is taken out while they are rewritten, so
    # that both can still be undone byte for byte.
    lines = [line for tool, scope in scopes for line in tool.installing.status_line(scope)]
    taken_out = {line.path: line.read() for line in record.untouched(lines)}

    def restore(tool: Tool, scope: InstallScope, lines: Sequence[Patch]) -> list[Path]:
        due = [each for each in lines if each.path in taken_out or _is_outdated(each)]
        changed = record.add(tool.name, None, scope.environ, due)
        return [
            each.path
            for each in due
            if each.path in changed and each.read() != taken_out.get(each.path)
        ]

    try:
        out = [line for line in lines if line.path in taken_out]
        steps += [step for step in _steps(out, _LINE, record.remove) if step.outcome == "failed"]
        steps += _refresh_hooks(InstallRecord(home))
    finally:
        for tool, scope in scopes:
            line = tool.installing.status_line(scope, below=True)
            steps += _steps(line, _LINE, partial(restore, tool, scope))
    for tool, scope in scopes:
        commands = record.untouched(tool.installing.slash_command(scope))
        if stale := [each for each in commands if each.state() is not PatchState.INSTALLED]:
            steps += _steps(stale, _COMMAND, partial(_write_anew, record, tool, scope))
        servers = [at for at in tool.installing.folder_tools(scope, None) if at.may_hold_ours()]
        steps += _steps(servers, _TOOLS, _rewrite)
    return [step for step in dict.fromkeys(steps) if step.outcome != "unchanged"]


def _write_anew(
    record: InstallRecord, tool: Tool, scope: InstallScope, patches: Sequence[Patch]
) -> list[Path]:
    (patch,) = patches
    anew = replace(patch, add=lambda _: patch.add(None))
    return record.add(tool.name, None, scope.environ, [anew])


def _refresh_hooks(record: InstallRecord) -> Iterator[SetupStep]:
    def renew(entry: InstalledFile, patches: Sequence[Patch]) -> list[Path]:
        return record.add(entry.tool, entry.folder, entry.environ, [*filter(_is_outdated, patches)])

    for path, entry in record.entries().items():
        if entry.tool in tools.ADAPTERS:
            patches = [each for each in _recorded_hooks(entry) if str(each.path) == path]
            yield from _steps(patches, _HOOKS, partial(renew, entry))


def _is_outdated(patch: Patch) -> bool:
    return patch.state() is PatchState.OUTDATED


def _recorded_hooks(entry: InstalledFile) -> Sequence[Patch]:
    scope = InstallScope(entry.folder, entry.environ, hcom_path())
    return tools.get(entry.tool).installing.patches(scope)


def _scope(tool: Tool, project: Path | None = None, environ: Environ = os.environ) -> InstallScope:
    return InstallScope(project, tool.installing.places_in(environ), hcom_path(environ))


def _known_scopes(home: Path) -> list[tuple[Tool, InstallScope]]:
    """Where each tool's user settings are now, and where they were whenever hcom changed some."""
    records = InstallRecord(home), InstallRecord(home, LEDGER)
    entries = [entry for record in records for entry in record.entries().values()]
    found = []
    for tool in tools.every("installing"):
        earlier = [
            InstallScope(None, e.environ, hcom_path()) for e in entries if e.tool == tool.name
        ]
        found += [(tool, scope) for scope in (_scope(tool), *earlier)]
    return [each for index, each in enumerate(found) if each not in found[:index]]


def _add(
    home: Path, tool: Tool, scope: InstallScope, patches: Sequence[Patch], what: str
) -> Iterator[SetupStep]:
    add = partial(InstallRecord(home, LEDGER).add, tool.name, scope.project, scope.environ)
    return _steps(patches, what, add)


def _rewrite(patches: Sequence[Patch], *, remove: bool = False) -> list[Path]:
    """Keeps no record: the tool rewrites such a file all the time, and it can hold secrets."""
    (patch,) = patches
    with patch.explained():
        now = patch.read() or b""
        after = (patch.remove if remove else patch.add)(now) or b""
        if after == now:
            return []
        put_back(patch, None if is_blank(after) else after)  # Blank if it held only our entry.
    return [patch.path]


def _steps(
    patches: Sequence[Patch], what: str, act: Callable[[Sequence[Patch]], list[Path]]
) -> Iterator[SetupStep]:
    try:
        changed = act(patches) if patches else []
    except (HcomError, OSError) as error:
        yield SetupStep("failed", text.repaired(str(patches[0].path)), text.repaired(str(error)))
        return
    for patch in patches:
        path = text.repaired(str(patch.path))
        yield SetupStep("changed" if patch.path in changed else "unchanged", path, what)
    for copy in set(changed) - {patch.path for patch in patches}:
        yield SetupStep("saved", text.repaired(str(copy)), "your edited copy of hcom's file")
