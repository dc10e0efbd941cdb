"""Carries a Codex thread's requests to the daemon, and answers and interruptions back.

The app server sends a request to every client that has opened the thread, and takes the first
answer. So the terminal's dialog stays usable, and this client only ever adds an answer.
"""

import contextlib
import json
import threading
from collections.abc import Callable

from hcom.ipc.hook import Asker, note
from hcom.tools.asking import UserVerdict
from hcom.tools.codex import asking, hooks
from hcom.tools.codex.app_server import AppServer, Fields, RequestId, ServerError
from hcom.tools.courier import interruptions

_TERMINALS = "thread/backgroundTerminals"


class Steering:
    def __init__(
        self, server: AppServer, thread: Callable[[], str], *, shared: bool, headless: bool
    ) -> None:
        self._server, self._thread = server, thread
        self._shared, self._headless = shared, headless
        self._opened: set[str] = set()
        self._askers: dict[RequestId, Asker] = {}
        # The changes of each edit that is under way, by its item's id.
        self._edits: dict[str, list[Fields]] = {}

    def hear(self, method: str, params: Fields) -> None:
        match method, params:
            case "thread/status/changed", {"threadId": thread, "status": status}:
                self._follow(thread, status)
            case "item/started", {"item": {"type": "fileChange", "id": item, "changes": changes}}:
                self._edits[item] = changes
            case "item/completed", {"item": {"id": item}}:
                self._edits.pop(item, None)
            case "serverRequest/resolved", {"requestId": number} if number in self._askers:
                self._askers.pop(number).cancel()

    def _follow(self, thread: str, status: Fields) -> None:
        if status.get("activeFlags") and thread not in self._opened and self._is_ours(thread):
            self._server.call("thread/resume", threadId=thread, excludeTurns=True)
            self._opened.add(thread)
        elif status["type"] != "active" and thread in self._opened:
            self._opened.remove(thread)
            if self._shared:  # Or the thread would outlive its terminal.
                self._server.call("thread/unsubscribe", threadId=thread)

    def _is_ours(self, thread: str | None) -> bool:
        """Whether it is the agent's, or one of its subagents'."""
        while thread and thread != self._thread():
            about = self._server.call("thread/read", threadId=thread)["thread"]
            thread = about.get("parentThreadId")
        return bool(thread)

    def take(self, number: RequestId, method: str, params: Fields) -> None:
        if method in asking.METHODS and self._is_ours(params.get("threadId")):
            if number not in self._askers:  # Opening a thread repeats its requests.
                asker = self._askers[number] = Asker()
                work = asker, number, method, params
                threading.Thread(target=self._carry, args=work, daemon=True).start()
        elif self._headless:
            self._server.refuse(number)

    def _carry(self, asker: Asker, number: RequestId, method: str, params: Fields) -> None:
        thread, own = params["threadId"], self._thread()
        if method == asking.EDIT:
            params = params | {"changes": self._changes(thread, params["itemId"])}
        payload = {"session_id": own, "agent_id": "" if thread == own else thread}
        payload |= {"method": method, "params": params}
        with contextlib.closing(asker):
            output = asker.ask_patiently("codex", hooks.ASKED, json.dumps(payload).encode())
        with contextlib.suppress(ServerError):
            if answer := json.loads(output or "{}"):
                if answer["tell"]:  # A denial has no field for its reason.
                    self._tell(thread, params.get("turnId"), answer["tell"])
                self._server.respond(number, answer["result"])
            elif self._headless and number in self._askers:  # It is no agent any more.
                self._server.respond(
                    number, asking.result(method, params, UserVerdict(allows=False))
                )

    def _changes(self, thread: str, item: str) -> list[Fields]:
        """An edit that began before the thread was opened is only in its whole history."""
        with contextlib.suppress(ServerError, LookupError):
            if item not in self._edits:
                turn = self._server.call("thread/resume", threadId=thread)["thread"]["turns"][-1]
                return list({each["id"]: each for each in turn["items"]}[item]["changes"])
        return self._edits.get(item, [])

    def _tell(self, thread: str, turn: str | None, words: str) -> None:
        try:
            said = [{"type": "text", "text": words}]
            turn = turn or self._turn(thread)
            self._server.call("turn/steer", threadId=thread, expectedTurnId=turn, input=said)
        except ServerError as error:
            note(f"giving codex the reason for a denial: {error}")

    def _turn(self, thread: str) -> str:
        turns = self._server.call(
            "thread/turns/list", threadId=thread, limit=1, itemsView="notLoaded"
        )
        return str(turns["data"][0]["id"]) if turns["data"] else ""

    def carry_interruptions(self) -> None:
        """For as long as the agent lives."""
        for _ in interruptions("codex", self._thread() if self._shared else ""):
            try:
                self._interrupt(self._thread())
            except ServerError as error:
                note(f"interrupting codex: {error}")

    def _interrupt(self, thread: str) -> None:
        """Codex would let the turn's commands run on. Those of earlier turns are left alone."""
        try:
            running = self._commands_of_turn(thread)
        except ServerError as error:  # The turn must end all the same.
            running = []
            note(f"finding codex's running commands: {error}")
        self._server.call("turn/interrupt", threadId=thread, turnId=self._turn(thread))
        for process in running:
            self._server.call(f"{_TERMINALS}/terminate", threadId=thread, processId=process)

    def _commands_of_turn(self, thread: str) -> list[str]:
        """Only opening the thread shows which turn an unfinished command belongs to."""
        if not self._server.call(f"{_TERMINALS}/list", threadId=thread)["data"]:
            return []
        turns = self._server.call("thread/resume", threadId=thread)["thread"]["turns"]
        if self._shared and thread not in self._opened:
            self._server.call("thread/unsubscribe", threadId=thread)
        items = (each for turn in turns[-1:] for each in turn["items"])
        return [i["processId"] for i in items if i.get("processId") and i["status"] == "inProgress"]
