"""Codex's place in the interface that every tool has."""

import os
from collections.abc import Sequence

import msgspec

from hcom import platform
from hcom.config import Settings, keys
from hcom.errors import HcomError
from hcom.tools.arguments import Arguments
from hcom.tools.codex import hooks, places, setup, transcript
from hcom.tools.installing import Installing, InstallScope, Patch, json_hooks
from hcom.tools.launching import NO_TURN, Asked, Invocation, Launching, Plan
from hcom.tools.session import Session
from hcom.tools.tool import Tool, Waking
from hcom.tools.transcripts import Turn


class CodexLaunching(Launching):
    args_key = keys.TOOL_ARGS["codex"]
    syntax = setup.SYNTAX

    def understand(self, arguments: Arguments) -> Asked:
        return setup.understand(arguments)

    def command(self, plan: Plan) -> Invocation:
        earlier = plan.earlier
        if earlier and not os.path.exists(earlier.transcript):
            raise HcomError(NO_TURN)
        described = msgspec.json.encode(setup.of(plan)).decode()
        return Invocation(
            platform.python_module("hcom.tools.codex.host", described),
            session_id=earlier.session_id if earlier and not plan.fork else "",
        )


class CodexWaking(Waking):
    why_ignored = "Codex started no turn for its mail, as happens after Esc; give it any prompt"

    def why_unwakeable(self, session: Session) -> str:
        return "give it a prompt, and if this stays, trust hcom's hooks with /hooks in Codex"


class CodexInstalling(Installing):
    place_variables = ("HOME", "CODEX_HOME")
    after_connect = "start it here, and trust hcom's hooks when it asks."

    def patches(self, place: InstallScope) -> Sequence[Patch]:
        from hcom.tools.codex.config import mcp_patch

        folder = place.project / ".codex" if place.project else places.home(place.environ)
        return [
            json_hooks(folder / "hooks.json", "codex", hooks.table(place.hcom, standing=True)),
            mcp_patch(folder / "config.toml", setup.mcp_server(place.hcom)),
        ]


class Codex(Tool):
    name = "codex"
    install_hint = "npm install -g @openai/codex"
    session_variables = (
        *("CODEX_THREAD_ID", "CODEX_SESSION_ID"),
        *("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"),
    )
    shell_mark = session_variable = "CODEX_THREAD_ID"
    mcp_session_key = "threadId"
    trusts_token = False
    sandboxed = True
    host_variable = places.SERVER_VARIABLE
    launching = CodexLaunching()
    events = hooks.CodexEvents()
    waking = CodexWaking()
    installing = CodexInstalling()

    def instructions(self, session: Session, settings: Settings) -> str:
        """Codex's own key for these would replace what the user has there."""
        own = setup.setting(self.launching.syntax.parse(session.args), "developer_instructions")
        return super().instructions(session, settings) if session.token and own is None else ""

    def has_mcp(self, session: Session) -> bool:
        """`patches` brings the tools too."""
        return True

    def shares_process(self, session: Session) -> bool:
        return not session.token and "app-server" in places.arguments_of(session.host)

    def transcript(self, session: Session) -> list[Turn]:
        return transcript.read(session.transcript)


TOOL = Codex()
