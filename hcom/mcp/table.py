"""The table of MCP tools.

A tool is a function of a `Context` and a Struct of arguments. Its docstring and the Struct's
`Meta(description=...)` are what the model reads, so they are short.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec

from hcom.files.images import Image
from hcom.operations import chat
from hcom.operations.context import Context

# Imported when the first client connects.
MODULES = (
    "hcom.mcp.chat",
    "hcom.mcp.board",
    "hcom.mcp.triggers",
)


@dataclass(frozen=True)
class HeldMail:
    """Mail that an answer carries, and that is not delivered until the client has that answer."""

    ctx: Context
    event_ids: list[int]

    def confirm(self) -> None:
        chat.confirm(self.ctx, self.event_ids)

    def release(self) -> None:
        chat.give_back(self.ctx)


@dataclass(frozen=True)
class Answer:
    text: str
    # Sent as structured content; it must convert to a JSON object.
    data: object = None
    lease: HeldMail | None = None
    images: Sequence[Image] = ()


@dataclass(frozen=True)
class McpTool:
    name: str
    description: str
    arguments: type[msgspec.Struct]
    run: Callable[[Context, Any], Answer]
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
F = TypeVar("F", bound=Callable[[Context, Any], Answer])


def tool(name: str, *, waits: bool = False, read_only: bool = False) -> Callable[[F], F]:
    """Add a tool. One that `waits` gets a thread, so that the client's other calls go on."""

    def add(function: F) -> F:
        arguments = list(get_type_hints(function).values())[1]
        description = inspect.getdoc(function) or ""
        TOOLS[name] = McpTool(name, description, arguments, function, waits, read_only)
        return function

    return add
