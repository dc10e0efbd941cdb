"""What a tool asks its user, and the answer, in a form that is the same for every tool.

An adapter puts an `Ask` in its BLOCKED event, and turns `Reply.verdict` into its hook's output.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum, auto

from msgspec import Struct


class AskKind(StrEnum):
    PERMISSION = auto()
    QUESTION = auto()
    PLAN = auto()
    # No tool asks this: a launch has stalled in its terminal.
    START = auto()


class Answering(Enum):
    """How a tool's requests get an answer from outside, and how hcom learns that one is over."""

    # Only by keys, if `HookEvents.dialog` can read its dialogs. Its next hook ends a request.
    IN_TERMINAL = auto()
    # The tool's own hook waits beside the dialog, and is left running if the terminal answers.
    BY_HOOK = auto()
    # A plugin or courier makes a hook call for each, and hangs up when the request is over.
    BY_COURIER = auto()


class Question(Struct, frozen=True):
    text: str
    options: Sequence[str] = ()
    # Whether several options may be chosen.
    many: bool = False
    secret: bool = False
    # A form has another name for each option, or '', and takes none of the user's own words.
    titles: Sequence[str] = ()
    only_options: bool = False


class Ask(Struct, frozen=True):
    kind: AskKind
    # Every device sees this, so it is a tool's name and never a command.
    tool: str
    # A few words for a list. They may leave things out, and `detail` may not.
    summary: str
    detail: str
    questions: Sequence[Question] = ()
    # What allowing it for the session would also allow; '' if the tool cannot do that.
    for_session: str = ""
    # Why `detail` is not all that would be allowed, if it is not. Then it can only be denied.
    incomplete: str = ""


class UserVerdict(Struct, frozen=True):
    allows: bool
    for_session: bool = False
    reason: str = ""
    # For each question, the options that were chosen or the user's own words.
    answers: Sequence[Sequence[str]] = ()

    @property
    def refusal(self) -> str:
        """A denial, in words for the model."""
        return "Your user denied this." + (f" They said: {self.reason}" if self.reason else "")


class Dialog(Struct, frozen=True):
    """A request for permission, as a terminal shows it, and the keys that answer it once."""

    text: str
    yes: str
    no: str

    def shows(self, mark: str) -> bool:
        """Whatever way its lines are broken and framed."""
        return _squeezed(mark) in _squeezed(self.text)


def _squeezed(words: str) -> str:
    return "".join(words.replace("│", "").split())


def mark(given: Mapping[str, object]) -> str:
    """What a call's dialog shows: the start of its command, or its file's name."""
    return str(given.get("command") or os.path.basename(str(given.get("file_path", ""))))[:200]


def dialog(screen: str, top: str, yes: str, no: str) -> Dialog | None:
    """From the last line that begins with `top`, if numbered options with these words follow."""
    _, found, text = f"\n{screen}".rpartition(f"\n{top}")
    keys = [re.findall(rf"(?m)^\W*(\d)\. {words}[ │]*$", text) for words in (yes, no)]
    if not found or any(len(each) != 1 for each in keys):
        return None
    # What is below the options, such as a clock, may change while it waits.
    return Dialog(text[: text.rindex(f"{keys[1][0]}. ")], keys[0][0], keys[1][0])


def questions(tool: str, given: Sequence[Mapping[str, object]], many: str = "") -> Ask:
    """From the form that tools share. `many` is the tool's key for a multiple choice."""
    asked, lines = [], []
    for each in given:
        listed = each.get("options")
        options = listed if isinstance(listed, list) else []
        words, labels = str(each["question"]), [str(option["label"]) for option in options]
        asked.append(Question(words, labels, bool(each.get(many)), bool(each.get("isSecret"))))
        lines.append(words + " (one or more, with commas)" * asked[-1].many)
        for label, option in zip(labels, options, strict=True):
            lines.append(": ".join(filter(None, (f"- {label}", option.get("description")))))
    return Ask(AskKind.QUESTION, tool, " ".join(q.text for q in asked), "\n".join(lines), asked)


def described(main: str, rest: Mapping[str, object], *but: str) -> str:
    """`main`, then each field of `rest` that has a value, so that no argument goes unseen."""
    fields = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in rest.items()
        if name not in but and value not in (None, "", [], {})
    ]
    return "\n\n".join(filter(None, (main, "\n".join(fields))))


def lines_to_compare(old: str, new: str) -> tuple[list[str], list[str]]:
    """A last line break begins no line, unless it is a difference between the two."""
    ended = all(each.endswith("\n") for each in (old, new) if each)
    before, after = (each.split("\n") if each else [] for each in (old, new))
    return (before[:-1], after[:-1]) if ended else (before, after)


def diff(path: str, old: str, new: str) -> str:
    """Every line of both texts. Only lines that they begin or end with count as unchanged."""
    before, after = lines_to_compare(old, new)
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    lines = [f"--- {path}", f"+++ {path}", *(f" {line}" for line in before[:head])]
    lines += [f"-{line}" for line in before[head : len(before) - tail]]
    lines += [f"+{line}" for line in after[head : len(after) - tail]]
    return "\n".join([*lines, *(f" {line}" for line in after[len(after) - tail :])])


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def tool_call(tool: str, given: Mapping[str, object]) -> Ask:
    """From the arguments that tools share for a command, an edit and a new file."""
    match given:
        case {"command": str(summary)}:
            detail = described(summary, given, "command")
        case {"file_path": str(summary), "old_string": str(old), "new_string": str(new)}:
            shown = "file_path", "old_string", "new_string"
            detail = described(diff(summary, old, new), given, *shown)
        case {"file_path": str(summary), "content": str(new)}:
            whole = f"{diff(summary, '', new)}\n\nThis replaces the file, if there is one."
            detail = described(whole, given, "file_path", "content")
        case _:
            detail = described("", given)
            summary = detail or tool
    return Ask(AskKind.PERMISSION, tool.rpartition("__")[2], summary, detail)
