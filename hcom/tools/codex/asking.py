"""The requests that Codex's app server makes of its user, and the results that answer them."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from hcom.tools import asking, forms
from hcom.tools.asking import Ask, AskKind, UserVerdict

Fields = Mapping[str, Any]

COMMAND = "item/commandExecution/requestApproval"
EDIT = "item/fileChange/requestApproval"
ACCESS = "item/permissions/requestApproval"
QUESTION = "item/tool/requestUserInput"
MCP = "mcpServer/elicitation/request"
METHODS = (COMMAND, EDIT, ACCESS, QUESTION, MCP)
# These identify a request, or only repeat its command.
_UNSHOWN = (
    *("threadId", "turnId", "itemId", "approvalId", "startedAtMs", "kind", "commandActions"),
    *("availableDecisions", "proposedExecpolicyAmendment", "proposedNetworkPolicyAmendments"),
)


def ask(method: str, params: Fields) -> Ask:
    """The courier adds `changes` to an edit's request, which names only an item."""

    def permission(tool: str, summary: str, main: str, *shown: str, **more: Any) -> Ask:
        detail = asking.described(main, params, *_UNSHOWN, *shown)
        return Ask(AskKind.PERMISSION, tool, summary or detail, detail, **more)

    if method == QUESTION:
        return asking.questions("request_user_input", params["questions"])
    if method == COMMAND:
        command = params.get("command") or ""
        return permission("Bash", command, command, "command", for_session="the same command")
    if method == EDIT:
        changes = params.get("changes") or []
        paths = ", ".join(each["path"] for each in changes)
        return permission(
            *("apply_patch", paths, "\n".join(map(_diff, changes)), "changes"),
            for_session="more edits of these files",
            incomplete="" if changes else "Codex did not give hcom the diff",
        )
    if method == ACCESS:
        return permission("request_permissions", "", "", for_session="the same access")
    if form := _form(params):
        source = asking.described("", {"server": params["serverName"]})
        return replace(form, detail=f"{form.detail}\n\n{source}")
    wants_more = params.get("mode") != "form" or params["requestedSchema"].get("required")
    return permission(
        *(params["serverName"], params["message"], params["message"], "message", "mode"),
        incomplete="it asks for more than words and choices" if wants_more else "",
    )


def _form(params: Fields) -> Ask | None:
    """One with no fields asks only for a yes, as when Codex asks whether to run an MCP tool."""
    is_form = params.get("mode") == "form"
    return forms.ask(params["message"], forms.fields_of(params)) if is_form else None


def _diff(change: Fields) -> str:
    path, kind, words = change["path"], change["kind"], change["diff"]
    match kind["type"]:
        case "add":
            return asking.diff(path, "", words)
        case "delete":
            return f"{asking.diff(path, words, '')}\n(the file is deleted)"
    return f"--- {path}\n+++ {kind.get('move_path') or path}\n{words}"


def result(method: str, params: Fields, verdict: UserVerdict) -> Fields:
    if method == QUESTION:
        pairs = zip(params["questions"], verdict.answers, strict=False)
        return {"answers": {question["id"]: {"answers": chosen} for question, chosen in pairs}}
    if method == ACCESS:
        scope = "session" if verdict.for_session else "turn"
        return {"permissions": params["permissions"] if verdict.allows else {}, "scope": scope}
    if method == MCP and (form := _form(params)):
        return forms.result(form, forms.fields_of(params), verdict)
    if method == MCP:
        return {"action": "accept", "content": {}} if verdict.allows else {"action": "decline"}
    accept = "acceptForSession" if verdict.for_session else "accept"
    return {"decision": accept if verdict.allows else "decline"}
