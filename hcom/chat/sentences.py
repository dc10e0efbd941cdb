"""An event as one short sentence. Whatever a peer wrote in it is quoted."""

from typing import Any

from hcom import text
from hcom.chat.history import Line
from hcom.chat.short_ids import cited

MAX_QUOTED = 300
MAX_NAMED = 5
_LIFE = {
    "created": "joined",
    "stopped": "stopped",
    "renamed": "was renamed",
    "blocked": "is blocked, waiting for its user",
    "failed": "failed",
    "interrupted": "was interrupted",
    "approved": "had a request approved",
    "denied": "had a request denied",
    "answered": "had a question answered",
    "remote-control": "ran a command for another device",
}
_BOARD = {
    "add": "added",
    "note": "noted on",
    "claim": "claimed",
    "release": "released",
    "answer": "answered",
    "work": "worked on",
    "merged": "saw the merge of",
    "unmerged": "saw the merge undone of",
}
_STATES = {"open": "reopened", "done": "finished", "dropped": "dropped"}


def sentence(line: Line) -> str:
    did, words = _gist(line)
    said = f": {text.json_line(words[:MAX_QUOTED])}" if words else ""
    more = f", the rest: hcom events --id {line.id}" if words[MAX_QUOTED:] else ""
    name = cited(line.id, line.data["short_id"] if line.type == "message" else "")
    return f"{line.instance} {did}{said} ({name}{more})."


def _setting(data: dict[str, Any]) -> str:
    if "assignee" in data or "unassign" in data:
        return "assigned" if "assignee" in data else "ended the assignment of"
    if state := _STATES.get(data.get("state", "")):
        return state
    return "changed the prerequisites of" if data.keys() & {"after", "not_after"} else "changed"


def _gist(line: Line) -> tuple[str, str]:
    """What was done, in hcom's words, and the author's own words that go with it."""
    data = line.data
    match line.type:
        case "message":
            to = ["all"] if data["broadcast"] else data["to"]
            others = f" and {len(to) - MAX_NAMED} more" if to[MAX_NAMED:] else ""
            return f"wrote to {', '.join(to[:MAX_NAMED])}{others}", data["text"]
        case "life" if data["action"] in _LIFE:
            return _LIFE[data["action"]], data.get("reason", "")
        case "unanswered" if data["reason"] == "dropped":
            return "stopped without a message that its tool had dropped", ""
        case "unanswered":
            return f"{data['reason']} without answering a request", ""
        case "edit":
            return "edited a file", data["path"]
        case "board":
            did = _BOARD.get(data["action"]) or _setting(data)
            return f"{did} B-{data['item']}", data.get("text") or data.get("title", "")
        case "project":
            return "connected a project", data.get("name", "")
        case "control":
            return "asked another device to run a command", " ".join(data["argv"])
    return f"caused an event of type {line.type}", ""
