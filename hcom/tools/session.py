"""The stored record of an agent's session in its tool."""

from collections.abc import Mapping
from enum import StrEnum, auto

import msgspec

Environ = Mapping[str, str]
# With "1" here, a launched process reports `Session.mcp_in_doubt` as it starts.
MCP_IN_DOUBT = "HCOM_MCP_IN_DOUBT"


class SessionOrigin(StrEnum):
    LAUNCH = auto()  # hcom launched it.
    START = auto()  # It ran `hcom start`.
    AUTO = auto()  # It joined by itself, in a connected folder.


class Session(msgspec.Struct, omit_defaults=True):
    """What ties one agent to its tool. It is stored, and outlives the agent."""

    agent: int
    tool: str
    origin: SessionOrigin
    token: str = ""
    session_id: str = ""
    # The id that the process began with. Its MCP server still shows that one after /clear.
    first_id: str = ""
    transcript: str = ""
    # The folders that its hooks named first and last. Its tool may not stay where it was started.
    began_in: str = ""
    last_in: str = ""
    # The agent whose session it was launched to resume.
    resumes: int = 0
    # The process whose end is the agent's end, and when it began, since pids are reused.
    pid: int = 0
    born: float = 0.0
    # The process that runs the hooks. Any other with the same token merely inherited it.
    host: int = 0
    ready: bool = False
    primed: bool = False
    # It was launched with a prompt, which its tool has yet to take up.
    has_first_prompt: bool = False
    # A policy may forbid hcom's MCP server, so its model is taught the shell's commands.
    mcp_in_doubt: bool = False
    # It was told to leave, so its hooks do not bring it back.
    dismissed: bool = False
    parent: int = 0
    subagent: str = ""
    # Its tool's name for the permission mode, as a hook or `kill` last reported it.
    mode: str = ""
    # Delivered mail that its tool has or may have dropped, as `DroppedMail.at_risk` gives it.
    mail_at_risk: dict[str, list[int]] = {}
    # How it was launched, for `resume` and `fork`.
    headless: bool = False
    args: list[str] = []
    env: dict[str, str] = {}
    # The values of its tool's profile variables, with '' for unset. Empty if they are unknown.
    profile: dict[str, str] = {}
    pane: dict[str, object] | None = None
