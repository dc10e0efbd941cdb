"""What a session may do by now, as options for the process that carries it on.

Shift-Tab fires no hook, and reaches the transcript only at the next prompt or as the process ends.
Until then only the screen shows it.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from hcom.errors import HcomError
from hcom.tools.arguments import Arguments
from hcom.tools.claude import hook_switches, rule_paths
from hcom.tools.claude.installing import config_dir
from hcom.tools.events import UNREADABLE
from hcom.tools.session import Environ, Session
from hcom.tools.transcripts import last_lines

MODE, SKIP = "--permission-mode", "--dangerously-skip-permissions"
# hcom's own option, so that no --settings of the user's overrides the rules.
RULES = "--kept-rules"
# Each mode's words under the input box. The narrowest comes first.
_SHOWN = {
    "plan": "plan mode",
    "dontAsk": "don't ask",
    "default": "manual mode",
    "acceptEdits": "accept edits",
    "auto": "auto mode",
    "bypassPermissions": "bypass permissions",
}
_MODES = list(_SHOWN)
_MANUAL, _BYPASS = "default", "bypassPermissions"
_TAIL_BYTES = 64 * 1024


class Rules(msgspec.Struct, omit_defaults=True):
    """Those that restrict. No other setting is read, so none can travel."""

    deny: list[str] = []
    ask: list[str] = []


def present_mode(session: Session, arguments: Arguments, screen: str | None) -> list[str]:
    """The option for the mode that it is in, unless its own are right or narrower."""
    launched = _BYPASS if arguments.has(SKIP) else arguments.value(MODE).replace("manual", _MANUAL)
    # With no keyboard, every change of mode is within a turn, and a hook follows it.
    known = [session.mode, "" if session.headless and session.mode else _written(session)]
    if screen is not None:
        known = [shown] if (shown := _on_screen(screen)) else [*known, _MANUAL]
    mode = min((each for each in known if each in _MODES), key=_MODES.index, default=launched)
    # What was granted since the launch ends with the process.
    is_granted = launched in _MODES and _width(mode) > _width(launched)
    return [] if mode in (launched, _BYPASS) or is_granted else [f"{MODE}={mode}"]


def _width(mode: str) -> int:
    """Of the three that grant nothing, each refuses something that another lets through."""
    return max(_MODES.index(mode), _MODES.index(_MANUAL)) if mode in _MODES else 0


def _on_screen(screen: str) -> str:
    footer = screen.rpartition("─" * 20)[2]
    shown = re.findall(r"(?m)^\s*[⏸⏵]\W*([a-z' ]+?) on\b", footer)
    return next((mode for mode, words in _SHOWN.items() if words in shown), "")


def _written(session: Session) -> str:
    with contextlib.suppress(*UNREADABLE):
        for line in last_lines(session.transcript, _TAIL_BYTES):
            if b'"permissionMode"' in line and (mode := json.loads(line).get("permissionMode")):
                return str(mode)
    return ""


def rules_to_keep(arguments: Arguments, environ: Environ, folders: Sequence[Path]) -> list[str]:
    """The option for the rules that held in these folders, the first of which it worked in."""
    own, home = config_dir(environ), Path(environ.get("HOME") or Path.home())
    found: list[tuple[Rules, Path | None]] = [(_kept(arguments), None)]
    for folder in folders:
        for where, settings in hook_switches.own(own, folder, arguments):
            try:
                rules = msgspec.convert(settings.get("permissions") or {}, Rules)
            except msgspec.ValidationError as error:
                raise HcomError(f"the permissions in {where} cannot be read: {error}.") from None
            beside = Path(where).parent
            is_of_project = beside == folder / ".claude" != own or where == "--settings"
            found.append((rules, folder if is_of_project else beside))

    def joined(kind: str) -> list[str]:
        given = ((rule, root) for rules, root in found for rule in getattr(rules, kind))
        forms = (form for each in given for form in rule_paths.portable(*each, folders, home))
        return list(dict.fromkeys(forms))

    rules = Rules(joined("deny"), joined("ask"))
    return [f"{RULES}={msgspec.json.encode(rules).decode()}"] if rules.deny or rules.ask else []


def _kept(arguments: Arguments) -> Rules:
    try:
        return msgspec.json.decode(arguments.value(RULES) or "{}", type=Rules)
    except ValueError as error:
        raise HcomError(f"{RULES} takes JSON with the lists deny and ask: {error}.") from None


def enforcing(arguments: Arguments, folder: Path) -> list[str]:
    """Claude Code's options for the kept rules. It takes one --settings, and has none for `ask`."""
    kept = _kept(arguments)
    rules = Rules(rule_paths.rooted(kept.deny, folder), rule_paths.rooted(kept.ask, folder))
    if arguments.has("--settings"):
        return [f"--disallowedTools={each}" for each in (*rules.deny, *rules.ask)]
    settings = msgspec.json.encode({"permissions": rules}).decode()
    return ["--settings", settings] if rules.deny or rules.ask else []
