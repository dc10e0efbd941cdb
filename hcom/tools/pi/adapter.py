"""Pi as a `Tool`: how it is launched, set up and read."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hcom.platform.files import write_atomic
from hcom.tools import plugged
from hcom.tools.abilities import Abilities, Can, all_but
from hcom.tools.arguments import Arguments, Syntax
from hcom.tools.installing import Installing, InstallScope, Patch
from hcom.tools.launching import Asked, Invocation, Launching, Plan
from hcom.tools.pi import PLACE_VARIABLES
from hcom.tools.pi.metering import PiMetering
from hcom.tools.profiles import Profiles
from hcom.tools.session import Session
from hcom.tools.tool import JsonLinesTool
from hcom.tools.transcripts import Turn, mail_in, said, tool_call, tool_output

_EXTENSION = Path(__file__).with_name("extension.js")
_PROFILES = Profiles(
    "PI_CODING_AGENT_DIR", ".pi/agent", "sessions", ["PI_CODING_AGENT_SESSION_DIR"]
)
_SESSION_OPTIONS = ("--session", "--session-id", "--continue", "--resume", "--fork")
_FLAGS = """
    --approve --continue --no-approve --no-builtin-tools --no-context-files --no-extensions --no-mcp
    --no-prompt-templates --no-session --no-skills --no-themes --no-tools --offline --print --resume
    --verbose
"""
_SHORT = """
    a:approve c:continue e:extension n:name na:no-approve nbt:no-builtin-tools nc:no-context-files
    ne:no-extensions np:no-prompt-templates ns:no-skills nt:no-tools p:print r:resume t:tools
    xt:exclude-tools
"""


class PiLaunching(Launching):
    profiles = _PROFILES
    syntax = Syntax(
        flags=frozenset(_FLAGS.split()),
        repeatable=("--extension", "--skill", "--prompt-template", "--append-system-prompt"),
        aliases=dict(f"-{each}".replace(":", ":--").split(":") for each in _SHORT.split()),
        subjects=lambda option: ["trust"] * option.name.endswith("-approve"),
    )
    can_move = False
    project_settings = (".pi/settings.json", ".pi/extensions/*.[jt]s", ".pi/extensions/*/*.[jt]s")

    def understand(self, arguments: Arguments) -> Asked:
        options = Arguments(arguments.options).without("--print", "--mode")
        return Asked(options, " ".join(arguments.positional), arguments.has("--print"))

    def command(self, plan: Plan) -> Invocation:
        extension = plan.files / "hcom.js"
        write_atomic(extension, plugged.source(_EXTENSION, "pi", plan.hcom).encode())
        words, session_id = plan.arguments.words, ""
        if earlier := plan.to_carry_on():
            words = plan.arguments.without(*_SESSION_OPTIONS).words
            words += ["--fork" if plan.fork else "--session", earlier.transcript]
            session_id = "" if plan.fork else earlier.session_id
        argv = ["pi", "--extension", str(extension), *words]
        if not plan.headless:
            # It takes a word that begins with @ for a file's name, though that is a whole prompt.
            prompt = f" {plan.prompt}" if plan.prompt.startswith("@") else plan.prompt
            return Invocation([*argv, "--", prompt] if prompt else argv, {}, session_id)
        first = json.dumps({"type": "prompt", "message": plan.whole_prompt})
        stdin = f"{first}\n".encode() if plan.whole_prompt else b""
        return Invocation([*argv, "--mode", "rpc"], {}, session_id, stdin)


class PiInstalling(Installing):
    place_variables = PLACE_VARIABLES

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        folder = place.project / ".pi" if place.project else _PROFILES.folder(place.environ)
        return [plugged.patch(folder / "extensions" / "hcom.js", _EXTENSION, "pi", place)]


class Pi(JsonLinesTool):
    name = "pi"
    install_hint = "npm install -g @earendil-works/pi-coding-agent"
    minimum_version = (1, 11, 0)
    abilities = Abilities("1.11.0", all_but(Can.APPROVALS, Can.QUESTIONS, Can.SUBAGENTS))
    shell_mark = "PI_CODING_AGENT"
    host_variable = "PI_HCOM_PID"  # The extension sets it.
    session_variables = (shell_mark, host_variable, "PI_SESSION_ID", "PI_SESSION_FILE")
    launching = PiLaunching()
    events = plugged.PluginEvents()
    metering = PiMetering()
    installing = PiInstalling()

    def has_mcp(self, session: Session) -> bool:
        arguments = self.launching.syntax.parse(session.args)
        off = arguments.has("--no-mcp", "--no-extensions", "--no-tools")
        return bool(session.token) and not off

    def turns_in(self, row: dict[str, Any]) -> Iterator[Turn]:
        ts = str(row.get("timestamp", ""))
        match row.get("message"):
            case {"role": "toolResult", "toolCallId": str(call), "content": list(blocks)}:
                yield tool_output(blocks, call)
                yield from (Turn("peer", mail_in(each.get("text", "")), ts) for each in blocks)
            case {"role": "user", "content": str(words)}:
                yield said(words, ts)
            case {"role": "user" | "assistant" as role, "content": list(blocks)}:
                for at, block in enumerate(blocks):
                    match block:
                        case {"type": "toolCall", "id": str(call), "name": str(name)}:
                            yield tool_call(name, block.get("arguments"), ts, call)
                        case {"text": str(words)} if role == "assistant":
                            yield Turn("assistant", words.strip(), ts)
                        case {"text": str(words)}:  # Any but the first is hcom's own.
                            yield Turn("peer", mail_in(words), ts) if at else said(words, ts)


TOOL = Pi()
