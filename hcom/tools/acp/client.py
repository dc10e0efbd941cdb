"""`python -m hcom.tools.acp.client`: runs an agent, and gives it one prompt at a time.

A second prompt would cancel the first in most agents, so mail waits for the turn's end. This uses
the SDK's connection without its models, which drop the usage that agents report for a turn.
"""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import msgspec
from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from hcom import __version__, text
from hcom.errors import HcomError
from hcom.ipc.caller import LAUNCH_TOKEN
from hcom.model_text import DOORBELL, confirmed
from hcom.tools.acp import CLIENT_PID, CLIENT_TOOL, transcript
from hcom.tools.acp.child import AgentProcess
from hcom.tools.acp.job import AcpJob
from hcom.tools.acp.link import HookLine
from hcom.tools.acp.turn import AcpTurn
from hcom.tools.acp.unprompted import SIGNS_OF_WORK, UnpromptedTurn
from hcom.tools.events import API_ERROR

# `npx` may have to fetch the agent first.
OPENING_WAIT_S = 300.0
# Each open request takes one, and the daemon allows 500.
MAX_THREADS = 600
BUSY_RETRY_S = 0.5
# As Kimi Code refuses a prompt.
_BUSY = "another turn is already in progress"
_QUESTIONS = "session/request_permission", "elicitation/create"
_NEEDS_LOGIN = RequestError.auth_required().code


def _words(error: RequestError) -> str:
    return f"{error} {json.dumps(error.data)}" if error.data else str(error)


def _log(failure: str) -> None:
    """A launch shows the log's last three lines, and this has the agent's words already."""
    with contextlib.suppress(OSError):
        os.write(2, f"\n\n{failure}\n".encode(errors="replace"))


class AcpClient:
    # Whether the daemon can tell what mail the agent has dropped, and repeats that itself.
    shows_dropped_mail = True

    def __init__(self, job: AcpJob) -> None:
        self.job, self.session = job, ""
        self._agent = AgentProcess(job.argv)
        self._connection = Connection(self._handle, self._agent)
        self._hooks = HookLine(self._place)
        self._greeting: dict[str, Any] = {}
        self._turn: AcpTurn | None = None
        # The prompts to give, and None once the agent has left the conversation.
        self._prompts: asyncio.Queue[str | None] = asyncio.Queue()
        # What the daemon gave for a prompt that was never sent, or that is to be sent again.
        self._unsaid = ""
        self._context_used = 0
        # Before a first turn, updates may be a loaded history. After a cancelled one, its remains.
        self._may_go_on = False
        self._unprompted: asyncio.Task[None] | None = None
        self._has_started = self._lacks_primer = self._is_interrupted = self._has_repeated = False

    def transcript_path(self) -> str:
        return self.job.transcript.replace("{id}", self.session)

    def _place(self) -> dict[str, str]:
        place = {"session_id": self.job.id_prefix + self.session, "cwd": os.getcwd()}
        return place | {"transcript": self.transcript_path()}

    def _record(self, kind: str, **fields: object) -> None:
        if self.job.records:
            with contextlib.suppress(OSError):  # A full disk stops no turn.
                transcript.append(self.job.transcript, kind, **fields)

    async def _handle(self, method: str, params: Any, is_notice: bool) -> object:
        is_update = method == "session/update" and params["sessionId"] == self.session
        if method in _QUESTIONS or (
            is_update and params["update"].get("sessionUpdate") in SIGNS_OF_WORK
        ):
            self._expect_work()
        turn = self._turn
        if method == "session/request_permission":
            return await turn.permit(params) if turn else {"outcome": {"outcome": "cancelled"}}
        if method == "elicitation/create":
            return await turn.fill_in(params) if turn else {"action": "cancel"}
        if not is_notice:
            raise RequestError.method_not_found(method)
        if is_update:
            match params["update"]:
                case {"sessionUpdate": "usage_update", "used": int(used)} as usage:
                    # Only a compaction shrinks the context so, and the primer goes with it.
                    self._lacks_primer |= used < self._context_used / 2
                    self._context_used = used
                    self._record("context", id=self.job.id_prefix + self.session, usage=usage)
            if turn:  # Outside a turn, it is the history of a loaded session.
                turn.hear(params["update"])
        return None

    def _expect_work(self) -> None:
        if self._may_go_on and not self._turn:
            self._turn = turn = UnpromptedTurn(self._hooks, self._record)
            self._unprompted = asyncio.create_task(self._follow(turn))

    async def _follow(self, turn: UnpromptedTurn) -> None:
        ends = [asyncio.create_task(each) for each in (turn.run_its_course(), self._cancel(turn))]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        for each in ends:
            each.cancel()
        self._may_go_on, self._turn, words = not turn.over.is_set(), None, turn.end()
        self._hooks.tell("Idle" if self._may_go_on else "Interrupted", words=words)
        if turn.refusal:
            self._prompts.put_nowait(turn.refusal)

    async def _cancel(self, turn: AcpTurn) -> None:
        """Once it is over."""
        await turn.over.wait()
        await self._connection.send_notification("session/cancel", {"sessionId": self.session})

    async def _request(self, method: str, **params: object) -> dict[str, Any]:
        answer = await self._connection.send_request(method, params)
        return answer if isinstance(answer, dict) else {}

    async def open_session(self, session: str, *, fork: bool) -> str:
        can = self._greeting.get("agentCapabilities") or {}
        ways = {
            name for name, has in (can.get("sessionCapabilities") or {}).items() if has is not None
        }
        ways |= {"new", *(["load"] if can.get("loadSession") else [])}
        wanted = ["fork"] if fork else ["resume", "load"] if session else ["new"]
        if not (way := next(filter(ways.__contains__, wanted), "")):
            raise HcomError(f"cannot {wanted[0]} a session. Launch a new agent")
        # An agent may keep its own variables from its servers.
        names = LAUNCH_TOKEN, "HCOM_DIR", CLIENT_PID, CLIENT_TOOL
        env = [{"name": name, "value": os.environ[name]} for name in names]
        server = {"name": "hcom", "command": self.job.hcom, "args": ["mcp"], "env": env}
        named = {"sessionId": session} if session else {}
        made = await self._request(f"session/{way}", cwd=os.getcwd(), mcpServers=[server], **named)
        found = made.get("sessionId") if way in ("new", "fork") else session
        if not (found and isinstance(found, str)):
            raise HcomError("gave its session no id")
        return found

    async def _converse(self) -> None:
        async with asyncio.timeout(OPENING_WAIT_S):
            self._greeting = await self._request(
                "initialize",
                protocolVersion=PROTOCOL_VERSION,
                clientCapabilities={"elicitation": {"form": {}}},
                clientInfo={"name": "hcom", "version": __version__},
            )
            if (version := self._greeting.get("protocolVersion")) != PROTOCOL_VERSION:
                raise HcomError(f"speaks version {version} of ACP, and hcom {PROTOCOL_VERSION}")
            self.session = await self.open_session(self.job.session, fork=self.job.fork)
        self._hooks.on_interruption(self._interrupt)
        await self._hooks.tell("SessionStart")
        self._has_started = True
        put = self._prompts.put_nowait
        if self.job.prompt:
            put(self.job.prompt)
        self._hooks.on_mail(lambda: put(DOORBELL), lambda: put(None))
        while True:
            prompt = await self._prompts.get()
            while self._unprompted and not self._unprompted.done():
                await self._unprompted
            if not prompt:
                return
            self._may_go_on = False  # Or a turn's hook would confirm mail that is yet to be given.
            await self._take_turn(prompt)

    def _interrupt(self) -> None:
        self._is_interrupted = True
        if self._turn:
            self._turn.over.set()

    async def _take_turn(self, prompt: str) -> None:
        lacked_primer, self._lacks_primer, self._is_interrupted = self._lacks_primer, False, False
        answer = await self._hooks.tell("Prompt", prompt=prompt, compacted=lacked_primer)
        ours = self._unsaid = "\n".join(filter(None, (self._unsaid, answer.get("context"))))
        if self._is_interrupted or (prompt == DOORBELL and not confirmed(ours)):
            self._may_go_on = not self._is_interrupted
            await self._hooks.tell("Interrupted")
            return
        may_repeat, self._has_repeated = not (self._has_repeated or self.shows_dropped_mail), False
        parts = [ours] if prompt == DOORBELL else [ours + transcript.USERS_WORDS, prompt]
        self._unsaid, ending = "", {}
        while parts:
            turn = AcpTurn("".join(parts), self._hooks, self._record)
            ending = await self._prompt(turn, parts)
            # It may have dropped that prompt. But the mail may be the cause, so only once.
            if turn.was_refused and may_repeat and confirmed(parts[0]):
                self._unsaid, self._has_repeated = ours, True
            else:
                self._lacks_primer |= turn.was_refused
            parts = [turn.refusal] if turn.refusal and not self._is_interrupted else []
        self._may_go_on = bool(ending)
        await self._hooks.tell("Interrupted" if set(ending) != {"words"} else "Idle", **ending)

    async def _prompt(self, turn: AcpTurn, parts: list[str]) -> dict[str, str]:
        """The turn's last `words`, and any `error`; or nothing if it was cancelled."""
        self._turn, cancelling = turn, asyncio.create_task(self._cancel(turn))
        blocks = [{"type": "text", "text": each} for each in parts]
        try:
            answer = await self._give(turn, blocks)
        except RequestError as error:
            if error.code == _NEEDS_LOGIN:
                raise
            turn.was_refused = not turn.was_taken
            answer = {"stopReason": "request failed", "words": _words(error)}
        finally:
            cancelling.cancel()
            was_cancelled, self._turn, words = turn.over.is_set(), None, turn.end()
        turn.take()
        if "words" in answer:
            self._record("message", text=f"{API_ERROR}{answer['words']}")
        if answer.get("usage"):
            self._record("usage", id=secrets.token_hex(8), usage=answer["usage"])
        reason = str(answer.get("stopReason", "end_turn"))
        if was_cancelled or reason == "cancelled":
            return {}
        if reason == "end_turn":
            return {"words": words}
        return {"error": reason[:40], "words": answer.get("words", words)}

    async def _give(self, turn: AcpTurn, blocks: list[dict[str, str]]) -> dict[str, Any]:
        """An agent may be in a turn of its own, of which it has yet to say anything."""
        while not turn.over.is_set():
            try:
                return await self._request("session/prompt", sessionId=self.session, prompt=blocks)
            except RequestError as error:
                if _BUSY not in _words(error):
                    raise
            await asyncio.sleep(BUSY_RETRY_S)
        return {}

    async def run(self) -> str:
        """Until the agent leaves or is killed. Returns why it failed, if it did."""
        loop, talk = asyncio.get_running_loop(), asyncio.create_task(self._converse())
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(talk.cancel))
        ends = map(asyncio.create_task, (self._connection.main_loop(), self._agent.ended()))
        await asyncio.wait([talk, *ends], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([talk], timeout=0.1)  # Its last answer may say why it ended.
        match (
            ConnectionError() if not talk.done() else None if talk.cancelled() else talk.exception()
        ):
            case None:
                cause = ""
            case RequestError() as error if error.code == _NEEDS_LOGIN:
                methods = self._greeting.get("authMethods") or ()
                ways = (each.get("description") or each.get("name") for each in methods)
                cause = f"needs you to log in: {_words(error)}. {'; or '.join(filter(None, ways))}"
            case RequestError() as error:
                cause = f"refused: {_words(error)}"
            case TimeoutError():
                cause = f"opened no session in {OPENING_WAIT_S:g} s"
            case ConnectionError():
                cause = await asyncio.to_thread(self._agent.obituary)
            case other:
                cause = (
                    str(other) if isinstance(other, HcomError) else f"is not understood: {other!r}"
                )
        talk.cancel()
        await self._agent.close()
        failure = cause and f"{os.path.basename(self.job.argv[0])} {text.one_line(cause)[:400]}"
        if failure:
            _log(failure)
        if failure and self._has_started:
            await asyncio.wait([self._hooks.tell("Failed", words=failure)], timeout=10)
        return failure


def main(client: type[AcpClient] = AcpClient) -> NoReturn:
    async def run() -> NoReturn:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        try:
            failure = await client(job).run()
        except (OSError, HcomError) as error:
            _log(failure := f"cannot run {job.argv[0]}: {error}")
        os._exit(bool(failure))  # Its threads are blocked on pipes and sockets.

    job = msgspec.json.decode(sys.stdin.buffer.read(), type=AcpJob)
    os.environ[CLIENT_PID] = str(os.getpid())
    asyncio.run(run())


if __name__ == "__main__":
    main()
