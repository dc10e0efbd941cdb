"""An ACP agent as a `Tool`: how it is launched and read, and what the client's hooks mean."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from hcom import text
from hcom.errors import HcomError
from hcom.model_text import DOORBELL
from hcom.platform.files import write_atomic
from hcom.platform.programs import find_program
from hcom.tools import plugged
from hcom.tools.acp import CLIENT_PID, CLIENT_TOOL, presets, transcript
from hcom.tools.acp.job import AcpJob
from hcom.tools.acp.metering import AcpMetering
from hcom.tools.arguments import Arguments, Option, Syntax
from hcom.tools.asking import Ask, UserVerdict
from hcom.tools.events import API_ERROR, HookEvent, HookKind
from hcom.tools.launching import Asked, Invocation, Launching, Plan
from hcom.tools.session import Environ, Session
from hcom.tools.tool import JsonLinesTool
from hcom.tools.transcripts import Turn, rows_after

_COMMAND, _AGENT = "--", frozenset({"agent"})


class AcpSyntax(Syntax):
    def parse(self, words: Sequence[str]) -> Arguments:
        """The agent's whole command is one option, so that a resume keeps it."""
        end = words.index(_COMMAND) if _COMMAND in words else len(words)
        own = super().parse(words[:end])
        command = [Option(_COMMAND, tuple(words[end:]), subjects=_AGENT)] if words[end:][1:] else []
        return replace(own, options=(*own.options, *command))


class AcpLaunching(Launching):
    syntax = AcpSyntax(
        aliases={"-p": "--prompt"}, subjects=lambda one: _AGENT if one.name == "--preset" else ()
    )
    can_move = has_terminal = False

    def understand(self, arguments: Arguments) -> Asked:
        if unknown := arguments.without(_COMMAND, "--preset", "--prompt").options:
            raise HcomError(f"{unknown[0].name} is not hcom's. Put the agent's command after --.")
        agent, words = arguments.without("--prompt").options, list(arguments.positional)
        if not agent and words:
            agent = self.syntax.parse([f"--preset={words.pop(0)}"]).options
        if len(agent) != 1:
            raise HcomError("name one agent: `hcom acp PRESET`, or `hcom acp -- COMMAND`.")
        prompt = " ".join(filter(None, (arguments.value("--prompt"), *words)))
        return Asked(Arguments(agent), prompt, arguments.has("--prompt"))

    def command(self, plan: Plan) -> Invocation:
        (agent,), known = plan.arguments.options, presets.every(plan.settings)
        if agent.name != _COMMAND and agent.value not in known:
            raise HcomError(
                f"there is no preset {agent.value!r}. Choose from {', '.join(known)}, "
                "or put the agent's command after --."
            )
        argv = (
            agent.words[1:] if agent.name == _COMMAND else shlex.split(known[agent.value].command)
        )
        program = os.path.join(plan.cwd, argv[0]) if os.path.dirname(argv[0]) else argv[0]
        if not find_program(program, path=plan.agent_environ.get("PATH")):
            raise HcomError(
                f"there is no program {program!r} to run. Install it, or give its path."
            )
        key, _, session = (plan.earlier.session_id if plan.earlier else "").partition(":")
        path = earlier = plan.files / f"transcript-{key}.jsonl"
        if plan.fork or not session:
            key = secrets.token_hex(8)
            path = plan.files / f"transcript-{key}.jsonl"
        if not path.exists():
            write_atomic(path, earlier.read_bytes() if earlier.exists() else b"")
        job = AcpJob(
            *(argv, plan.hcom, plan.whole_prompt, session, plan.fork),
            transcript=str(path),
            records=True,
            id_prefix=f"{key}:",
        )
        return job.invocation(plan)


class AcpEvents(plugged.PluginEvents):
    kinds: Mapping[str, HookKind] = {**plugged.PluginEvents.kinds, "Failed": HookKind.END}
    context_limit = 100_000

    def ask(self, request: Mapping[str, Any]) -> Ask:
        return msgspec.convert(request, Ask)

    def worded(self, verdict: UserVerdict) -> Mapping[str, object]:
        return msgspec.structs.asdict(verdict)

    def translate(self, name: str, kind: HookKind, payload: plugged.PluginPayload) -> HookEvent:
        """The protocol has no way to add to a turn, so only a prompt takes context."""
        return replace(
            super().translate(name, kind, payload),
            takes_context=kind is HookKind.PROMPT,
            by_person=kind is HookKind.PROMPT and payload.prompt != DOORBELL,
            compacted=payload.compacted,
            failure=text.one_line(payload.words) if kind is HookKind.END else "",
        )

    def has_dropped(self, session: Session, mark: str) -> bool:
        """An agent may drop a prompt that fails before its model has begun to answer."""
        after = reversed(rows_after(session.transcript, mark))
        said = (str(row.get("text")) for row in after if row["type"] in ("message", "call"))
        return next(said, "").startswith(API_ERROR)


class Acp(JsonLinesTool):
    name = "acp"
    has_program = False
    shell_mark = host_variable = CLIENT_PID
    session_variables = (CLIENT_PID, CLIENT_TOOL)
    launched_with_mcp = True
    launching = AcpLaunching()
    events = AcpEvents()
    metering = AcpMetering()

    def stands_for(self, env: Environ) -> str:
        return env.get(CLIENT_TOOL, self.name)

    def turns_in(self, row: dict[str, Any]) -> Iterator[Turn]:
        return transcript.turns_in(row)


TOOL = Acp()
