"""One place in a team: its agent, whichever that now is, and the worktree that outlasts it."""

import argparse
import contextlib
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hcom import names, text, tools
from hcom.api import agents
from hcom.api.connection import daemon, expect, strings
from hcom.api.supervision import LOOK_S
from hcom.board.render import some
from hcom.board.shapes import Row
from hcom.chat.sending import Outgoing
from hcom.config import ConfigFile, keys
from hcom.errors import BadInput, HcomError, NotFound
from hcom.operations import chat, files, remote, workspaces
from hcom.operations.workspaces import MAX_MESSAGE, Workspace
from hcom.tools.events import API_ERROR

if TYPE_CHECKING:
    from hcom.api.team import Team

# Seconds: for an agent to start, for its device to be away, and between signs of a long turn.
START_S, AWAY_S, PROGRESS_S = 90.0, 120.0, 120.0
# How long the end of a workflow waits for a member's step, such as a commit, that is under way.
FINISH_S = 150.0
MAX_QUOTED = 300

_SUCCESSOR = (
    "You replace an agent that stopped in the middle of this. Whatever it changed is still in "
    "your folder, so look at that first."
)
_ATTACHED = "The request does not fit in a message, so it is the attached file. Read all of it."
_FROM_A_SCRIPT = (
    "A script is waiting for your answer. Do not send it: do the work, and then end your turn, "
    "since your last message is passed on."
)


class BadSeat(BadInput, argparse.ArgumentTypeError):
    """argparse shows the words of only its own kind of error."""


@dataclass(frozen=True)
class Seat:
    """Which tool runs where, with which of its own arguments."""

    tool: str
    # '' is this device.
    device: str = ""
    # The clone on that device, if it is not a connected one.
    folder: str = ""
    args: tuple[str, ...] = ()

    @classmethod
    def of(cls, words: str) -> Self:
        """From `TOOL[:DEVICE[:FOLDER]] [ARGS]`. It serves as a `type` for argparse."""
        lexer = shlex.shlex(words, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # For C:\app.
        try:
            place, *args = [*lexer] or [""]
            tool, device, folder = [*place.split(":", 2), "", ""][:3]
            tools.get(tool)
        except (ValueError, HcomError) as error:
            raise BadSeat(f"{words!r} is not TOOL[:DEVICE[:FOLDER]] [ARGS]: {error}") from None
        if ":" in place and not device:
            raise BadSeat(f"{words!r} names no device. Is a variable empty?")
        return cls(tool, device.lower(), folder, tuple(args))

    @classmethod
    def installed(cls) -> list[Self]:
        """One for each tool of this device. It is an error if there is none."""
        if not (found := agents.installed_tools()):
            raise NotFound("no coding tool is on PATH. Install one, or name one on another device.")
        return [cls(tool) for tool in found]

    def __str__(self) -> str:
        return f"{self.tool} on {self.device}" if self.device else self.tool


@dataclass(frozen=True)
class MemberAnswer:
    # Without the line that gave the verdict.
    text: str
    # The one of the verdicts asked for that it ended with, or '' if none was asked for.
    verdict: str = ""


class IncompleteWork(HcomError):
    """All that could be saved is saved, but the branch is not the whole and finished work."""


class _AgentGone(Exception):
    """The agent stopped before it had answered."""


class TeamMember:
    """`Team.member` makes one. A failure that it cannot get past is an HcomError."""

    def __init__(self, team: "Team", role: str, seat: Seat, brief: str) -> None:
        self.role, self.seat, self.brief = role, seat, brief
        self._team, self._name = team, names.checked(f"{role}-{team.run_id}")
        is_here = not seat.device or daemon().call(remote.is_here, seat.device)
        self._device = "" if is_here else seat.device
        self._space = Workspace(self._name, self._device, seat.folder)
        # Those of all its agents so far, and that of the one which may be running.
        self.addresses: list[str] = []
        self._running, self._replaced = "", 0
        # Where `save` is to keep its work, and where it has. The two differ if the first is in use.
        self._wanted_branch = self.branch = ""
        self._is_saved = True
        # Held during each step that changes its agent or its worktree.
        self._stepping, self._is_starting = threading.Lock(), False

    @property
    def address(self) -> str:
        """Of its latest agent."""
        return self.addresses[-1] if self.addresses else self._name

    @property
    def commit(self) -> str:
        """Where its worktree was last put or saved."""
        return self._space.commit

    def work_on(self, *starts: str, branch: str = "") -> list[str]:
        """Put its own worktree at a merge of these commits or branches; by default, at HEAD.

        `save` then keeps its work on `branch`. Returns the files that have conflict markers.
        """
        if not self._team.base:
            raise HcomError("this folder is in no git repository with a commit. Run it in one.")
        if self._running and not self._space.folder:
            raise HcomError(f"{self.address} has started elsewhere. Call work_on before ask.")
        commits = [self._team.resolve(each) for each in starts] or [self._team.base]
        if "" in commits:
            raise NotFound(f"there is no commit or branch {starts[commits.index('')]!r}.")
        if branch:
            daemon().call(workspaces.check_branch, branch)

        def place() -> None:
            self._save_unfinished()
            before, where = self._space.folder, self._where
            self._space = daemon().call(workspaces.place, self._space, commits)
            self._wanted_branch, self.branch = branch, ""
            if missing := self._space.missing_content:
                self._team.say(f"In {self._where}: {missing}")
            if before and before != self._space.folder:
                self._kill()  # It cannot change folders.
                self._team.say(
                    f"{self.role} gets a new worktree. Its last holds a submodule, or work that "
                    f"is on no branch, and stays: {where}"
                )

        self._step(place)
        return self._space.conflicts

    def save(self, message: str) -> str:
        """Commit its changes to its branch in this repository, and return the commit.

        Raises IncompleteWork if the branch then lacks some of them, or has conflict markers.
        """
        if not self._wanted_branch:
            raise BadInput(f"{self.role} has no branch to save to. Give work_on one.")
        self._step(lambda: self._save(message))
        if self._space.left_out:
            raise IncompleteWork(self._left_out)
        if marked := daemon().call(workspaces.unresolved, self._team.base, self.commit):
            raise IncompleteWork(f"{self.branch} has conflict markers in {some(marked)}.")
        return self.commit

    def ask(
        self, request: str, verdicts: Sequence[str] = (), *, about: Row | None = None
    ) -> MemberAnswer:
        """Give it the request, and return its answer once it has ended its turn.

        With `verdicts`, the answer must end with one of those words on a line of its own.
        What it uses is counted for `about`, an item that the team holds.
        """
        expect("request", request, str, "a string")
        expect("about", about, Row | None, "an item of the board")
        verdicts, is_successor = strings("verdicts", verdicts), False
        try:
            while True:
                try:
                    return self._ask(request, verdicts, about.id if about else None, is_successor)
                except _AgentGone:
                    self._replaced += 1
                    if self._replaced > self._team.replacements:
                        raise HcomError(f"{self.address} stopped, and is not replaced.") from None
                    self._team.say(f"{self.address} stopped before it answered. Replacing it.")
                    self._step(self._kill)  # It may have only left the conversation.
                    is_successor = True
        except HcomError:
            self._step(self._retire)
            raise

    def dismiss(self, *, tidy: bool) -> None:
        """The team's end calls it. With `tidy`, a worktree that holds nothing unsaved goes."""
        deadline = time.monotonic() + FINISH_S
        while self._stepping.locked() and time.monotonic() < deadline:
            if self._is_starting:  # It may never get ready, and has done nothing yet.
                with contextlib.suppress(HcomError):
                    agents.kill(self._running)
            time.sleep(LOOK_S)
        self._retire()
        if not self._space.folder:
            return
        is_spare = tidy or not self.addresses  # Otherwise its agent can be resumed there.
        with contextlib.suppress(HcomError):
            if is_spare and self._is_saved and daemon().call(workspaces.remove, self._space):
                return
        self._team.say(f"The worktree of {self.role} stays: {self._where}")

    @property
    def _where(self) -> str:
        return self._space.folder + f" on {self._device}" * bool(self._device)

    @property
    def _left_out(self) -> str:
        rest = f" The rest is on {self.branch}." * bool(self.branch)
        return (
            f"the work in {some(self._space.left_out)} is on no branch of the workflow's, which "
            "takes only what `git add --all` sees, on top of HEAD. "
            f"It stays in {self._where}.{rest}"
        )

    def _step(self, work: Callable[[], None]) -> None:
        """None begins once the workflow is ending, and `dismiss` waits for one that has begun."""

        def alone() -> None:
            with self._stepping:
                self._team.supervisor.check()
                work()

        self._team.supervisor.do(alone)

    def _ask(
        self, request: str, verdicts: Sequence[str], thread: str | None, is_successor: bool
    ) -> MemberAnswer:
        preface = []
        if not self._running:
            self._step(self._launch)
            preface = [self.brief, _SUCCESSOR * is_successor]
        how = f"End it with a line that is only {' or '.join(verdicts)}." * bool(verdicts)
        self._is_saved, missing = not self._wanted_branch, self._space.missing_content
        words, said = "\n\n".join(filter(None, [*preface, request, missing])), ""
        for is_last_try in (False, True):
            heard, error = self._turn(words, f"{_FROM_A_SCRIPT} {how}".strip(), thread)
            said = "\n\n".join(filter(None, [said, "" if error else heard]))
            if not error and (answer := _answer_in(said, verdicts)):
                return answer
            problem = (
                f"failed ({error})" if error else "gave no verdict" if said else "said nothing"
            )
            if not is_last_try:
                self._team.say(f"{self.address} {problem}. Asking once more.")
                words = "No whole answer came. Finish the request."
        last = f" It said: {text.one_line(said)[-MAX_QUOTED:]}" * bool(said)
        raise HcomError(f"{self.address} {problem}, twice.{last}")

    def _launch(self) -> None:
        number = len(self.addresses) + 1
        name = self._name + f"-{number}" * (number > 1)
        # Noted first, since a launch that fails may leave it running.
        self._running = name + f":{self._device}" * bool(self._device)
        self.addresses.append(self._running)
        self._team.say(f"Starting {self._running} ({self.seat.tool}).")
        self._is_starting = True
        try:
            agents.launch(
                self.seat.tool,
                args=self.seat.args,
                name=name,
                tag="",
                device=self._device or None,
                dir=self._space.folder or self.seat.folder,
                wait=START_S,
            )
        finally:
            self._is_starting = False

    def _send(self, address: str, request: str, ending: str, thread: str | None) -> None:
        """A request can quote several answers, each as long as a message may be."""
        client, attached = daemon(self._team.name), []
        settings = ConfigFile(Path(client.home)).load().overlay(os.environ)
        size = len(f"{request}\n\n{ending}".encode(errors="replace"))
        if size > settings[keys.MAX_MESSAGE_SIZE] or tools.get(self.seat.tool).garbles(request):
            data = request.encode(errors="replace")
            request, attached = _ATTACHED, [client.call(files.stage_bytes, "request.md", data)]
        words = f"{request}\n\n{ending}"
        mail = Outgoing(words, [address], "request", thread=thread, attachments=attached)
        client.call(chat.send, [mail])

    def _turn(self, request: str, ending: str, thread: str | None) -> tuple[str, str]:
        """All that it wrote until it was idle again; and the API's error, if one ended the turn."""
        team, address = self._team, self._running
        team.mail_from(address)
        look = _TurnWatch(team, address)
        try:
            self._send(address, request, ending, thread)
            is_idle = team.supervisor.do(
                lambda: agents.wait_for(address, "idle", team.turn_seconds), look
            )
        except HcomError:
            team.supervisor.check()
            if not look.is_away and has_stopped(address):
                raise _AgentGone from None
            raise
        if not is_idle:
            raise HcomError(f"{address} took over {team.turn_seconds / 60:g} minutes to answer.")
        texts = [each.text for each in team.mail_from(address) if each.intent != "ack"]
        last = texts[-1] if texts else ""
        has_failed = last.casefold().startswith(API_ERROR.casefold())
        return "\n\n".join(texts), text.one_line(last)[:MAX_QUOTED] if has_failed else look.error()

    def _save(self, message: str) -> None:
        self._space = daemon().call(workspaces.save, self._space, message[:MAX_MESSAGE])
        if self.commit != self._team.base:
            self.branch = daemon().call(workspaces.keep, self._wanted_branch, self.commit)
            self._wanted_branch = self.branch
        self._is_saved = True

    def _save_unfinished(self) -> None:
        if not self._is_saved:
            self._save(f"Unfinished work of {self.address}")
            if self._space.left_out:
                self._team.say(f"{self.address}: {self._left_out}")
            elif self.branch:
                self._team.say(f"The work of {self.address} so far is on the branch {self.branch}.")

    def _retire(self) -> None:
        """It is stopped first, so that nothing is written after the commit."""
        self._kill()
        try:
            self._save_unfinished()
        except HcomError as error:
            self._team.say(f"The work of {self.address} is only in {self._where}: {error}")

    def _kill(self) -> None:
        if not (address := self._running):
            return
        try:
            agents.kill(address)
        except HcomError as error:
            if any(each.name == address for each in agents.list_agents()):
                self._team.say(f"{address} may still run: {error} End it: hcom kill {address}")
        self._running = ""


class _TurnWatch:
    """Tells of what keeps an agent from answering, and gives up on a device that stays away."""

    def __init__(self, team: "Team", address: str) -> None:
        self._team, self._address = team, address
        self._began = self._since = self._told = time.monotonic()
        self._status, self.is_away = "", False

    def _now(self) -> tuple[str, str]:
        cards = (each for each in agents.list_agents() if each.name == self._address)
        return next(((each.status, each.status_detail) for each in cards), ("", ""))

    def error(self) -> str:
        detail = self._now()[1]
        return detail if detail.startswith(API_ERROR) else ""

    def __call__(self) -> None:
        (status, detail), now, who = self._now(), time.monotonic(), self._address
        if status != self._status:
            self._status, self._since = status, now
            if status == "blocked":
                self._team.say(f"{who} is waiting for you ({detail}). See `hcom pending`.")
            elif status == "offline":
                self._team.say(f"{who} is offline. Waiting {AWAY_S:g} s for it.")
        if status == "offline" and now - self._since > AWAY_S:
            self.is_away = True
            raise HcomError(f"{who} has been offline for {AWAY_S:g} s.")
        if status and now - self._told > PROGRESS_S:
            self._told = now
            about = f" ({detail})" * bool(detail)
            self._team.say(f"{who} is {status}{about}, after {text.duration(now - self._began)}.")


def has_stopped(address: str) -> bool:
    """Its own device is asked, since the list of agents can lag."""
    try:
        return agents.wait_for(address, "stopped", 0)
    except NotFound:
        return True


def _answer_in(said: str, verdicts: Sequence[str]) -> MemberAnswer | None:
    """Markdown and a label around the verdict do not count. Any other word does: NOT APPROVED."""
    if not verdicts:
        return MemberAnswer(said.strip()) if said.strip() else None
    rest, _, line = said.rstrip().rpartition("\n")
    words = " ".join(re.findall(r"[^\W_]+|\?", line)).casefold().removeprefix("verdict ")
    found = (each for each in verdicts if each.casefold() == words)
    return next((MemberAnswer(rest.strip(), each) for each in found), None)
