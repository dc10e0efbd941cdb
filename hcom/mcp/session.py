"""One MCP client's session, served in the daemon with the official SDK.

The connection's thread reads the pipe, and a second thread runs the SDK's event loop, so that a
client which is slow to read holds up only itself.
"""

import asyncio
import contextlib
import functools
import importlib
import itertools
import logging
import math
import threading
from collections.abc import AsyncIterator
from typing import Any

import anyio
import msgspec
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from hcom import __version__, ipc, text, tools
from hcom.agents.registry import Agent
from hcom.chat.mail import Lease
from hcom.daemon.wiring import Service
from hcom.devices import advice
from hcom.errors import HcomError, unexpected
from hcom.ipc import jsonrpc
from hcom.ipc.caller import Caller
from hcom.mcp import table
from hcom.platform.waiting import Cancelled, Waiter
from relay import RelayError

INSTRUCTIONS = (
    "hcom is a conversation between coding agents and their human (bigboss), across computers. "
    "Use list to see who is there, send to write, and inbox or wait to read."
)

log = logging.getLogger(__name__)
logging.getLogger("mcp").setLevel(logging.CRITICAL)  # Its records can quote a message.
for _module in table.MODULES:
    importlib.import_module(_module)


class McpSession:
    def __init__(
        self, service: Service, caller: Caller, channel: ipc.Channel, identity: Any
    ) -> None:
        self._service, self._caller, self._channel = service, caller, channel
        # A passing agent was made up for this client, and ends with it.
        self._name, self._passing = identity
        self._sending = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._lines: asyncio.Queue[tuple[bytes, bytes] | None] = asyncio.Queue()
        self._request_ids: dict[object, bytes] = {}
        self._unsent: dict[object, Lease] = {}
        self._unwritten: dict[int, Lease] = {}
        self._tickets = itertools.count(1)

    def serve(self) -> None:
        """Until the pipe closes, or the daemon stops."""
        if self._name and not self._passing:
            self._agent(self._caller)
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        try:
            while True:
                self._caller.waiter.until_readable()
                kind, *rest = self._channel.receive()
                if kind == "line":
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, (rest[0], rest[1]))
                else:
                    with self._unwritten.pop(rest[0]) as lease:
                        if kind == "written":
                            lease.confirm()
        finally:
            self._loop.call_soon_threadsafe(self._lines.put_nowait, None)
            worker.join()
            self._loop.close()
            for lease in (*self._unsent.values(), *self._unwritten.values()):
                lease.release()
            if self._passing and not self._service.shutdown.requested:
                with contextlib.suppress(HcomError):  # Someone has stopped it already.
                    agents = self._service.agents
                    agents.stop(agents.named_here(self._name), "its MCP client closed")

    def _agent(self, caller: Caller) -> Agent:
        agents = self._service.agents
        with self._service.store.lock:
            if not self._name and (agent := agents.inside(caller)):
                return agent
            # Only a call that names its tool's session has more variables than the pipe.
            named = not self._name and caller.env != self._caller.env
            if named and (session := self._service.sessions.opt_in(caller, None, None)):
                return self._service.sessions.agent(session)
            known = [agent for agent in agents.local() if agent.name == self._name]
            agent = known[0] if known else agents.join_from_shell(caller, self._name, None)
        if not self._name:
            self._name, self._passing = agent.name, True
            self._send(("identity", self._name, True))
        return agent

    def _send(self, frame: object) -> None:
        with self._sending, contextlib.suppress(ConnectionError):  # The reader notices too.
            self._channel.send(frame)

    def _work(self) -> None:
        try:
            self._loop.run_until_complete(self._run_sdk())
        except Exception as error:
            unexpected(log, error)
            self._caller.waiter.cancel()

    async def _run_sdk(self) -> None:
        server: Server[Any] = Server(
            "hcom",
            version=__version__,
            instructions=INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        to_sdk, sdk_reads = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        sdk_writes, from_sdk = anyio.create_memory_object_stream[SessionMessage](math.inf)
        async with anyio.create_task_group() as tasks:
            options = server.create_initialization_options()
            tasks.start_soon(server.run, sdk_reads, sdk_writes, options)
            tasks.start_soon(self._write, from_sdk)
            while item := await self._lines.get():
                if message := self._parse(*item):
                    to_sdk.send_nowait(message)
            tasks.cancel_scope.cancel()

    def _parse(self, request_id: bytes, line: bytes) -> SessionMessage | None:
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            self._refuse(line)
            return None
        if isinstance(message, types.JSONRPCRequest) and message.method == "tools/call":
            self._request_ids[message.id] = request_id
            forget = functools.partial(self._forget, message.id)
            return SessionMessage(message, ServerMessageMetadata(on_request_unanswered=forget))
        return SessionMessage(message)

    async def _forget(self, call: object) -> None:
        """The SDK drops the answer to a cancelled call, even one that has run to its end."""
        self._request_ids.pop(call, None)
        if lease := self._unsent.pop(call, None):
            lease.release()

    def _refuse(self, line: bytes) -> None:
        """A request is refused under its id, or its client would wait for ever."""
        method, asked = jsonrpc.peek(line)
        asked = asked if method else None
        code = jsonrpc.INVALID_REQUEST if method else jsonrpc.PARSE_ERROR
        refusal = jsonrpc.error(asked, code, "not a JSON-RPC 2.0 message in well-formed Unicode")
        self._send(("line", asked, 0, refusal.encode()))

    async def _write(self, messages: AsyncIterator[SessionMessage]) -> None:
        async for each in messages:
            message, ticket = each.message, 0
            answers = None if hasattr(message, "method") else getattr(message, "id", None)
            self._request_ids.pop(answers, None)
            if lease := self._unsent.pop(answers, None):
                if isinstance(message, types.JSONRPCResponse):
                    self._unwritten[ticket := next(self._tickets)] = lease
                else:
                    lease.release()
            line = message.model_dump_json(by_alias=True, exclude_unset=True)
            self._send(("line", answers, ticket, line.encode()))

    async def _list_tools(self, ctx: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.schema,
                    annotations=types.ToolAnnotations(
                        read_only_hint=tool.read_only, destructive_hint=False
                    ),
                )
                for tool in table.TOOLS.values()
            ]
        )

    async def _call_tool(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        request_id = self._request_ids.pop(ctx.request_id)
        try:
            answer = await self._run(params, request_id, dict(ctx.meta or {}))
        except (HcomError, RelayError, msgspec.ValidationError) as error:
            return _result(advice.explain(error), is_error=True)
        except Exception as error:
            return _result(unexpected(log, error), is_error=True)
        if answer.lease:
            self._unsent[ctx.request_id] = answer.lease
        if answer.data is None:
            return _result(answer.text)
        return _result(answer.text, structured_content=msgspec.to_builtins(answer.data))

    async def _run(
        self, params: types.CallToolRequestParams, request_id: bytes, meta: dict[str, Any]
    ) -> table.Answer:
        tool = table.TOOLS.get(params.name)
        if not tool:
            near = text.suggestion(params.name[:100], table.TOOLS)
            raise HcomError(f"there is no tool {params.name[:100]!r}.{near}")
        given = msgspec.convert(params.arguments or {}, tool.arguments, strict=False)
        waiter = Waiter()
        caller = self._caller.again(request_id, waiter, _session_in(meta))
        subagent = self._service.sessions.maker_of(meta)
        call = table.ToolRequest(self._service, caller, lambda: subagent or self._agent(caller))
        self._service.refresh()

        def run() -> table.Answer:
            with contextlib.closing(waiter):
                return tool.run(call, given)

        if not tool.waits:
            return run()
        running = self._loop.run_in_executor(None, run)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            waiter.cancel()
            with anyio.CancelScope(shield=True), contextlib.suppress(Cancelled, HcomError):
                if lease := (await running).lease:  # Mail came in that very moment.
                    lease.release()
            raise


def _session_in(meta: dict[str, Any]) -> dict[str, str]:
    """The variable that the calling session's shell has, if the call says which that is."""
    return {
        tool.session_variable: str(meta[tool.mcp_session_key])
        for tool in tools.every()
        if tool.mcp_session_key and tool.mcp_session_key in meta
    }


def _result(words: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=words)], **fields)
