"""The MCP tools for acting when another agent becomes idle or blocked, or stops."""

from typing import Annotated, Literal

from msgspec import Meta

from hcom.chat.lookouts import AgentState
from hcom.mcp.chat import MAX_WAIT_S
from hcom.mcp.table import Answer, ToolArguments, tool
from hcom.operations import history, triggers
from hcom.operations.context import Context


class Watched(ToolArguments):
    agent: str
    state: Literal["idle", "blocked", "stopped"]


class AwaitState(Watched):
    seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT_S)] = 50


@tool("events_wait", waits=True, read_only=True)
def wait(ctx: Context, given: AwaitState) -> Answer:
    """Wait until an agent on any device is idle, blocked or stopped."""
    found = triggers.wait(ctx, given.agent, AgentState(given.state), given.seconds)
    return Answer(found.render() if found else f"It is not {given.state} yet.")


class Subscribe(Watched):
    then: Annotated[
        str | None,
        Meta(description="Sent to those it @mentions, or else to the idle agent."),
    ] = None
    once: bool = True


@tool("events_sub")
def subscribe(ctx: Context, given: Subscribe) -> Answer:
    """When an agent is idle, blocked or stopped, be told, or send a text. Then end your turn."""
    made = triggers.add(ctx, given.agent, AgentState(given.state), given.then, None, given.once)
    return Answer(made.confirmation())


class Unsubscribe(ToolArguments):
    id: str


@tool("events_unsub")
def unsubscribe(ctx: Context, given: Unsubscribe) -> Answer:
    """End a subscription."""
    history.unsubscribe(ctx, given.id)
    return Answer(f"Ended {given.id}.")
