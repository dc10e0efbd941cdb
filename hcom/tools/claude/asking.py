"""Claude Code's permission requests, questions, plans and forms, and what answers them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from hcom.tools import asking, forms, shell
from hcom.tools.asking import Ask, AskKind, Dialog, UserVerdict
from hcom.tools.transcripts import is_after, last_lines

Fields = Mapping[str, Any]
# Enough of a transcript's end to hold most calls together with their results.
TAIL_BYTES = 256 * 1024


def ask(tool: str, given: Fields, suggestions: Sequence[Fields]) -> Ask:
    match tool, given:
        case "AskUserQuestion", {"questions": list(questions)}:
            return asking.questions(tool, questions, "multiSelect")
        case "ExitPlanMode", _:
            plan = str(given.get("plan", ""))
            detail = asking.described(plan, given, "plan")
            return Ask(AskKind.PLAN, tool, plan.strip().partition("\n")[0], detail)
        case "Bash" | "PowerShell", {"command": str(command)}:
            given = {**given, "command": shell.without_subagent_comment(command)}
    also = ", ".join(map(_worded, _for_session(suggestions)))
    return replace(asking.tool_call(tool, given), for_session=also)


def form(server: str, message: str, fields: Fields, url: str) -> Ask:
    """An MCP server's. One with no fields asks only for a yes."""
    source = asking.described("", {"server": server, "url": url})
    if not url and (asked := forms.ask(message, fields)):
        return replace(asked, detail=f"{asked.detail}\n\n{source}")
    why_not = "it is a form with more than words and choices" if fields else ""
    why_not = "it is a page to open" if url else why_not
    return Ask(AskKind.PERMISSION, server, message, f"{message}\n\n{source}", incomplete=why_not)


def mended(suggestions: Sequence[Fields], given: Fields) -> list[Fields]:
    """Claude Code makes its rule from a command's first line, which for a subagent is our comment.

    A rule for that very command takes its place, if no part of that could be read as a pattern.
    """
    command = shell.without_subagent_comment(str(given.get("command", "")))
    exact = [] if re.search(r"[*\n]", command) else [{"toolName": "Bash", "ruleContent": command}]

    def mend(rule: Fields) -> Sequence[Fields]:
        return exact if str(rule.get("ruleContent")).startswith("# hcom") else [rule]

    found = [
        {**each, "rules": [new for rule in each["rules"] for new in mend(rule)]}
        if each.get("type") == "addRules"
        else each
        for each in suggestions
    ]
    # With no rule left, what remains would allow something else than was offered.
    return [] if any(each.get("rules") == [] for each in found) else found


def _for_session(suggestions: Sequence[Fields]) -> list[Fields]:
    """What its own dialog offers: the rules alone if there are any, and never saved to a file."""
    rules = [each for each in suggestions if each.get("type") == "addRules"]
    return [{**each, "destination": "session"} for each in rules or suggestions]


def _worded(update: Fields) -> str:
    match update:
        case {"type": "addRules", "rules": list(rules)}:
            return ", ".join(f"{r['toolName']}({r.get('ruleContent') or '*'})" for r in rules)
        case {"type": "addDirectories", "directories": list(folders)}:
            return f"working in {', '.join(folders)}"
        case {"type": "setMode", "mode": mode}:
            return f"the mode {mode}"
    return asking.described("", update, "destination")


def decision(
    asked: Ask, given: Fields, suggestions: Sequence[Fields], verdict: UserVerdict
) -> Fields:
    if not verdict.allows:
        return {"behavior": "deny", "message": verdict.refusal}
    if asked.kind is AskKind.PERMISSION:
        updates = {"updatedPermissions": _for_session(suggestions)} if verdict.for_session else {}
        return {"behavior": "allow", **updates}
    # A question or a plan takes no bare allow.
    pairs = zip(asked.questions, verdict.answers, strict=True)
    answers = {question.text: ", ".join(chosen) for question, chosen in pairs}
    return {
        "behavior": "allow",
        "updatedInput": {**given, "answers": answers} if answers else given,
    }


def dialog(screen: str) -> Dialog | None:
    return asking.dialog(screen, "─" * 20, "Yes", "No")


def has_result(transcript: str, given: Fields, since: float) -> bool:
    """Whether the newest call with these arguments has ended, after the time `since`."""
    if os.stat(transcript).st_mtime <= since:
        return False
    ended = set()
    for line in last_lines(transcript, TAIL_BYTES):
        row = json.loads(line) if b'"tool_use' in line else {}
        for block in row.get("message", {}).get("content", ()):
            match block:
                case {"tool_use_id": call} if is_after(row["timestamp"], since):
                    ended.add(call)
                case {"type": "tool_use", "id": call, "input": arguments} if arguments == given:
                    return call in ended
    return False
