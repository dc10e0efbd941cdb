"""The table of MCP tools.

A tool is a function of a `ToolRequest` and a Struct of arguments. Its docstring and the Struct's
`Meta(description=...)` are what the model reads, so they are short.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec

from hcom.agents.registry import Agent
from hcom.chat.mail import Lease
from hcom.daemon.wiring import Service
from hcom.ipc.caller import Caller

# Imported when the first client connects.
MODULES = (
    "hcom.mcp.chat",
    "hcom.mcp.board",
)


@dataclass(frozen=True)
class ToolRequest:
    service: Service
    caller: Caller
    # Whom the client speaks as. It is never the human: a client that is nobody yet joins.
    agent: Callable[[], Agent]


@dataclass(frozen=True)
class Answer:
    text: str
    # Sent as structured content; it must convert to a JSON object.
    data: object = None
    # Confirmed once the client has been given this answer.
    lease: Lease | None = None


@dataclass(frozen=True)
class McpTool:
    name: str
    description: str
    arguments: type[msgspec.Struct]
    run: Callable[[ToolRequest, Any], Answer]
    waits: bool
    read_only: bool

    @property
    def schema(self) -> dict[str, Any]:
        _, components = msgspec.json.schema_components([self.arguments])
        schema: dict[str, Any] = components[self.arguments.__name__]
        return {key: value for key, value in schema.items() if key != "title"}


class ToolArguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt argument is refused: ignoring `too=` would turn a message into a broadcast."""


TOOLS: dict[str, McpTool] = {}
F = TypeVar("F", bound=Callable[[ToolRequest, Any], Answer])


def tool(name: str, *, waits: bool = False, read_only: bool = False) -> Callable[[F], F]:
    """Add a tool. One that `waits` gets a thread, so that the client's other calls go on."""

    def add(function: F) -> F:
        arguments = list(get_type_hints(function).values())[1]
        description = inspect.getdoc(function) or ""
        TOOLS[name] = McpTool(name, description, arguments, function, waits, read_only)
        return function

    return add
