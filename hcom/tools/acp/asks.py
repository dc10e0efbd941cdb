"""An agent's tool calls, as hcom shows and judges them. There is no input or output."""

import contextlib
import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hcom.tools import asking, shell
from hcom.tools.asking import Ask, AskKind

_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode")
# Arguments that cannot change what a command does.
_HARMLESS = {"command", "commands", "description", "initial_wait", "timeout"}


@dataclass
class AcpToolCall:
    """All that the agent has said of one call. Each update replaces the fields that it has."""

    fields: dict[str, Any] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)

    def update(self, said: Mapping[str, Any]) -> None:
        self.fields |= {name: value for name, value in said.items() if value is not None}
        if isinstance(raw := self.fields.get("rawInput"), dict):
            self.given = {**self.given, **raw}
        elif raw:
            self.given = {"input": raw}
        elif "sessionUpdate" in said and not self.is_over:
            # Until a call is approved, Kimi Code gives its arguments only as its text.
            with contextlib.suppress(ValueError, RecursionError):
                self.given = found if isinstance(found := json.loads(self.text), dict) else {}

    @property
    def is_over(self) -> bool:
        return self.fields.get("status") in ("completed", "failed")

    @property
    def delegates(self) -> bool:
        """The protocol does not mark a subagent, but its call names the kind that is to run."""
        return "agent_type" in self.given or "subagent_type" in self.given

    @property
    def kind(self) -> str:
        """Every device sees this. A title may be a command."""
        return kind if (kind := self.fields.get("kind")) in _KINDS else "tool"

    @property
    def title(self) -> str:
        return str(self.fields.get("title", self.kind))

    @property
    def command(self) -> str:
        """Gemini CLI gives no arguments, and makes the command the title."""
        return self._stated_command() or self.title if self.kind == "execute" else ""

    def _stated_command(self) -> str:
        """Text may be the model's own, so a command found there counts only if it is repeated."""
        command = str(self.given.get("command", ""))
        return command if "rawInput" in self.fields or command in self._texts() else ""

    def _texts(self) -> list[str]:
        blocks = [each.get("content", {}) for each in self._listed("content")]
        return [str(each["text"]) for each in blocks if "text" in each]

    @property
    def text(self) -> str:
        return "\n".join(self._texts())

    @property
    def paths(self) -> list[str]:
        named = (*self._listed("locations"), *self._listed("content"))
        return list(dict.fromkeys(str(each["path"]) for each in named if "path" in each))

    def _listed(self, name: str) -> list[dict[str, Any]]:
        return [each for each in self.fields.get(name, ()) if isinstance(each, dict)]

    def approvable(self) -> dict[str, str]:
        """What `auto_approve` is to judge. A title is never taken for a command."""
        if self.kind == "execute" and set(self.given) <= _HARMLESS:
            return {"command": self._stated_command()}
        if self.kind == "read" and len(self.paths) == 1:
            return {"reads": self.paths[0]}
        return {"command": shell.of_mcp_tool(self.title)} if self.kind == "tool" else {}

    def ask(self, *, can_allow: bool) -> Ask:
        summary = self.command or self.title
        parts = [
            summary,
            self.title,
            *self._texts(),
            *(_diff(one) for one in self._listed("content")),
        ]
        rest = {"paths": self.paths, "about": self.fields.get("_meta")}
        given = {name: value for name, value in self.given.items() if value != summary}
        parts += [
            asking.described("", given),
            asking.described("", rest),
        ]
        why_not = "" if can_allow else "the agent offers no way to allow it just once"
        detail = "\n\n".join(filter(None, dict.fromkeys(parts)))
        return Ask(AskKind.PERMISSION, self.kind, summary, detail, incomplete=why_not)


def _diff(block: Mapping[str, Any]) -> str:
    if block.get("type") != "diff":
        return ""
    old, new = asking.lines_to_compare(*(str(block.get(k) or "") for k in ("oldText", "newText")))
    return "\n".join(difflib.unified_diff(old, new, block["path"], block["path"], lineterm=""))
