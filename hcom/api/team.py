"""A workflow's team: agents that a script starts and directs, and that end with it."""

import argparse
import contextlib
import math
import os
import secrets
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import cached_property, partial
from types import TracebackType
from typing import Any, Self, TextIO, TypeVar

from hcom import model_text, names, plugins, text
from hcom.api.agents import wait_for
from hcom.api.board import ProjectBoard
from hcom.api.connection import daemon, expect
from hcom.api.member import Seat, TeamMember, has_stopped
from hcom.api.participant import Participant, join
from hcom.api.supervision import LOOK_S, Supervisor, WorkflowOver, in_background
from hcom.board.shapes import Row
from hcom.chat.letters import Letter
from hcom.errors import BadInput, HcomError
from hcom.operations import workspaces
from hcom.operations.board import work_before
from hcom.operations.launching import MAX_AT_ONCE
from hcom.platform import write_whole

T = TypeVar("T")
R = TypeVar("R")

MINUTES, TURN_MINUTES, REPLACEMENTS = 120.0, 30.0, 2
# Characters of a message that is shown in passing.
MAX_SHOWN = 200
# How long the end waits for the script's own threads, once the agents have stopped.
UNWIND_S = 3.0


class Team:
    """Use it in a `with` block. However that ends, its agents are stopped and their work is kept.

    `minutes` limits the whole, and `turn_minutes` one answer. An agent that stops is replaced up to
    `replacements` times.
    """

    def __init__(
        self,
        name: str,
        *,
        minutes: float = MINUTES,
        turn_minutes: float = TURN_MINUTES,
        replacements: int = REPLACEMENTS,
    ) -> None:
        for limit in (minutes, turn_minutes):
            expect("minutes", limit, int | float, "a number")
            if not limit > 0:
                raise BadInput(f"a limit is a number of minutes above 0, and not {limit}.")
        # It ends the names of its agents too, so that no two runs share one.
        self.run_id = secrets.token_hex(3)
        self.name = names.checked(f"{name}-{self.run_id}", "a workflow's name")
        self.bot = Participant(self.name)
        self.supervisor = Supervisor(60 * minutes)
        self.turn_seconds, self.replacements = 60 * turn_minutes, replacements
        self._members: list[TeamMember] = []
        self._threads: list[Future[Any]] = []
        self._mail: defaultdict[str, list[Letter]] = defaultdict(list)
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._stack = contextlib.ExitStack()

    @staticmethod
    def options(description: str | None) -> argparse.ArgumentParser:
        """A parser with what every workflow takes: --minutes, --turn-minutes and --json."""
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        for flag, default, what in (
            ("--minutes", MINUTES, "the whole run"),
            ("--turn-minutes", TURN_MINUTES, "one answer of an agent"),
        ):
            words = f"the limit for {what} (default {default:g})"
            parser.add_argument(flag, type=minutes, default=default, metavar="N", help=words)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
        return parser

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.supervisor.catching_signals(self.say))
            stack.enter_context(join(self.name, tag="", bot=True))
            # The commit at which every worktree begins, or '' outside a repository.
            self.base = self.resolve("HEAD")
            if self.base and daemon().call(workspaces.has_changes):
                self.say("Worktrees begin at HEAD, so they lack your uncommitted changes.")
            self._stack = stack.pop_all()
        in_background(self._end_with_bot)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._stack:
            self.supervisor.end()
            was_stopped = self._has_left()
            if error and any(each.addresses for each in self._members):
                self.say("Stopping the agents, and saving their work.")
            ends = [in_background(partial(each.dismiss, tidy=not error)) for each in self._members]
            wait(ends)
            wait(self._threads, UNWIND_S)
            self._release_items()
            if not was_stopped:
                self.mail_from("")  # Or it would go to the human.
            for each in ends:
                each.result()
        if was_stopped and isinstance(error, HcomError | WorkflowOver):
            raise HcomError(f"{self.name} was stopped, as by `hcom kill`.") from None
        if kind is WorkflowOver:
            limit = self.supervisor.seconds / 60
            raise HcomError(f"{self.name} reached its limit of {limit:g} minutes.") from None

    def member(self, role: str, seat: Seat | str, brief: str = "") -> TeamMember:
        """A place for an agent, which starts when it is first asked something.

        `brief` comes before that first request, and again for each agent that replaces it.
        """
        if len(self._members) >= MAX_AT_ONCE:
            raise BadInput(f"a team has at most {MAX_AT_ONCE} members.")
        if any(each.role == role for each in self._members):
            raise BadInput(f"the team has a member called {role!r} already. Number them.")
        made = TeamMember(self, role, Seat.of(seat) if isinstance(seat, str) else seat, brief)
        self._members.append(made)
        return made

    def each(self, work: Callable[[T], R], things: Iterable[T]) -> list[R]:
        """Do `work` for all at once, and return the results in order. One's failure is raised."""
        futures = [self.supervisor.start(partial(work, thing)) for thing in things]
        self._threads += futures
        while True:
            done, waiting = wait(futures, LOOK_S, FIRST_EXCEPTION)
            for future in done:
                future.result()
            if not waiting:
                return [future.result() for future in futures]
            self.supervisor.check()

    def pause(self, seconds: float) -> None:
        """As `time.sleep`, but it ends with the workflow."""
        self.supervisor.pause(seconds)

    @cached_property
    def board(self) -> ProjectBoard:
        """What the team still holds there at its end is released."""
        return self.bot.open_board()

    def resolve(self, revision: str) -> str:
        """The commit that a branch or the like names in this repository, or ''."""
        return daemon().call(workspaces.resolve, revision)

    def work_before(self, item: Row) -> list[str]:
        """The commits that add the work of its prerequisites, and of theirs, to `base`.

        It is an error if some of that work cannot be had in this repository.
        """
        expect("item", item, Row, "an item of the board")
        return daemon(self.name).call(work_before, item.id, self.base)

    def say(self, words: str) -> None:
        """A line of progress, on standard error."""
        minutes, seconds = divmod(int(self.supervisor.elapsed), 60)
        with contextlib.suppress(OSError):  # Its terminal has closed, and there is work to save.
            self._write(sys.stderr, f"[{minutes:2}:{seconds:02}] {text.quoted(words)}")

    def report(self, result: object) -> None:
        """The outcome, on standard output: a text as it is, and anything else as JSON."""
        if isinstance(result, str):
            self._write(sys.stdout, text.printable(result))
        else:
            self._write(sys.stdout, text.json_line(result), is_json=True)

    def mail_from(self, address: str) -> list[Letter]:
        """What that member has written since the last call. Others' mail is shown."""
        with self._reading:
            while letters := self.bot.listen(0):
                own = {name for each in self._members for name in each.addresses}
                for letter in letters:
                    if letter.sender in own:
                        self._mail[letter.sender].append(letter)
                    elif letter.sender_kind != "hcom":
                        self.say(f"{letter.sender} wrote: {letter.text[:MAX_SHOWN]}")
            return self._mail.pop(address, [])

    def _write(self, stream: TextIO, words: str, *, is_json: bool = False) -> None:
        if not os.environ.keys().isdisjoint(plugins.identifying_variables()):  # A model reads it.
            words = model_text.defused(words, is_json=is_json)
        with self._writing:
            stream.flush()
            write_whole(stream, f"{words}\n".encode("utf-8", "backslashreplace"))

    def _end_with_bot(self) -> None:
        with contextlib.suppress(WorkflowOver):
            while not self._has_left():
                self.supervisor.check()
                try:
                    wait_for(self.name, "stopped")
                except HcomError:  # The daemon was stopped, and the workflow starts the next.
                    self.pause(1)
        self.supervisor.end()

    def _has_left(self) -> bool:
        with contextlib.suppress(HcomError):
            return has_stopped(self.name)
        return False

    def _release_items(self) -> None:
        with contextlib.suppress(HcomError):  # Once the bot has left, anyone can take them anyway.
            for item in self.board.items() if "board" in vars(self) else ():
                if item.claimed_by == self.name:
                    self.board.release(item)
                    self.say(f"{item.id} is open again.")


def minutes(word: str) -> float:
    if not 0 < (number := float(word)) < math.inf:
        raise ValueError(word)
    return number
