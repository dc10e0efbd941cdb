"""Several agents work off the board, each in its own worktree.

Every item gets a branch of this repository, which begins with the work of its prerequisites and is
left for you to merge. Exit 0 means that no item is left open, but for those under Later.

  hcom run board --agents 3
  hcom run board --with claude --with codex:server --list bugs
"""

import itertools
import threading
from dataclasses import dataclass, field

import hcom

options = hcom.Team.options(__doc__)
options.add_argument(
    "--with",
    dest="seats",
    action="append",
    type=hcom.Seat.of,
    metavar="SEAT",
    help="TOOL[:DEVICE] [ARGS]; repeat it, and the agents take them in turn",
)
options.add_argument("--agents", type=int, metavar="N", help="default 2, or one for each --with")
options.add_argument("--list", metavar="NAME", help="only the items of this list")
options.add_argument("--items", type=int, default=50, metavar="N", help="at most (default 50)")

BRIEF = """You are given items of this project's board, one at a time. Do each in the current \
folder, which is your own git worktree, and test what you change. Do not claim, tick or commit: \
that is done for you. The folder is reset for each item."""
MAX_NOTE = 4000


@dataclass
class BoardShift:
    team: hcom.Team
    only: str | None
    most: int
    # By item: the branch of each that is finished, and what each that is stuck needs.
    done: dict[str, str | None] = field(default_factory=dict)
    stuck: dict[str, str] = field(default_factory=dict)
    # The items that a worker has failed at, and the workers that have an item.
    failed: set[str] = field(default_factory=set)
    at_work: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, worker: hcom.TeamMember) -> hcom.Detail | None:
        """While another is at work, an item may yet become ready or come back."""
        while True:
            with self.lock:
                has_room = len(self.done) + len(self.stuck) + len(self.at_work) < self.most
                if has_room and (item := self.team.board.next(self.only)):
                    self.at_work.add(worker.role)
                    return item
                if not self.at_work:
                    return None
            self.team.pause(0.5)

    def work(self, worker: hcom.TeamMember) -> None:
        while item := self.take(worker):
            try:
                self.do(worker, item)
            except hcom.HcomError as error:
                note = f"Not finished: {error}"[:MAX_NOTE]
                if item.id in self.failed:  # Or one hard item would put every worker out.
                    self.set_aside(item, str(error), note, where(worker))
                    continue
                self.failed.add(item.id)
                self.team.say(f"{worker.role} is out, and {item.id} goes back: {error}")
                if self.is_ours(item):
                    self.team.board.release(item, note)
                return
            finally:
                with self.lock:
                    self.at_work.remove(worker.role)

    def do(self, worker: hcom.TeamMember, item: hcom.Detail) -> None:
        team, branch = self.team, f"item-{item.id.removeprefix('B-')}"
        team.say(f"{worker.role} takes {item.id}: {item.title}")
        try:
            before = team.work_before(item)
        except hcom.HcomError as error:
            self.set_aside(item, str(error), f"Not begun: {error}")
            return
        for each in map(team.board.show, item.after):
            if each.state == "done" and not each.branch and each.id not in self.done:
                team.say(f"{each.id} has no branch, so only work on the default branch is taken.")
        begun = team.resolve(f"refs/heads/{branch}")
        conflicts = worker.work_on(*filter(None, [team.base, begun, *before]), branch=branch)
        told = self.instructions(item)
        request = [*told]
        request += ["It has been begun: see `git log`."] * bool(begun)
        if conflicts:
            request.append(f"First resolve the conflict markers in: {', '.join(conflicts)}")
            request.append("If one of those has no markers, it holds only one side: see `git log`.")
        answer = ask(worker, item, request)
        while answer.verdict == "DONE" and self.is_ours(item):
            now = self.instructions(team.board.show(item))
            if not (news := [each for each in now if each not in told]):
                break
            team.say(f"{item.id} has changed, and {worker.role} is told.")
            told, answer = now, ask(worker, item, ["The item has changed meanwhile.", *news])
        note = f"{worker.address}: {answer.text or answer.verdict}"[:MAX_NOTE]
        try:
            worker.save(f"{item.title}\n\n{answer.text}")
            if answer.verdict == "DONE":
                self.add_missing_work(worker, item, worker.branch or branch)
        except hcom.IncompleteWork as error:
            self.set_aside(item, str(error), f"Not finished: {error}\n\n{note}"[:MAX_NOTE])
            return
        if not self.is_ours(item):
            team.say(f"{item.id} was changed by someone else, and is left to them{where(worker)}.")
        elif answer.verdict == "STUCK":
            self.set_aside(item, answer.text, note, where(worker))
        elif waits_for := team.board.show(item).waits_for:
            self.set_aside(item, f"it now waits for {', '.join(waits_for)}.", note, where(worker))
        else:
            if worker.branch:  # First, so that no device sees the tick without the work.
                team.board.set(item, branch=worker.branch)
            team.board.tick(item, note)
            self.done[item.id] = worker.branch or None
            team.say(f"{item.id} is done{where(worker)}.")

    def instructions(self, item: hcom.Detail) -> list[str]:
        """All that people and agents have said about what is to be done."""
        earlier = (self.team.board.show(each) for each in item.after if each not in item.waits_for)
        answered = {each.id: each for each in (*item.questions, *earlier) if each.answer}
        said = [f"Do {item.id}: {item.title}", item.summary]
        said += [
            f"Asked: {one.title}\nThe human's answer: {one.answer}" for one in answered.values()
        ]
        said += [f"A note by {each.by}: {each.text}" for each in item.notes if each.by != "hcom"]
        return list(filter(None, said))

    def add_missing_work(self, worker: hcom.TeamMember, item: hcom.Row, branch: str) -> None:
        """A prerequisite's commits can be heard of after its tick, or be lost by a reset."""
        try:
            before = self.team.work_before(item)
        except hcom.HcomError as error:
            raise hcom.IncompleteWork(str(error)) from None
        if before:
            conflicts = worker.work_on(worker.commit, *before, branch=branch)
            worker.save("Merge the work of its prerequisites")
            if conflicts:
                raise hcom.IncompleteWork(f"the work before it conflicts in {conflicts[0]}.")

    def set_aside(self, item: hcom.Row, why: str, note: str, place: str = "") -> None:
        """It stays claimed until the end, or it would be dealt again."""
        self.team.board.note(item, note)
        self.stuck[item.id] = why
        self.team.say(f"{item.id} is stuck{place}: {why}")

    def report(self, *, as_json: bool) -> list[str]:
        """Returns the items that are left."""
        left = [  # Not asked as the workflow, which may have been stopped.
            each.id
            for each in hcom.open_board().items(self.only)
            if each.claimed_by == self.team.name
            or (each.state == "open" and each.heading != "Later" and not each.awaits_answer)
        ]
        done, stuck = dict(self.done), dict(self.stuck)
        lines = [f"{key} done: {branch or 'no changes'}" for key, branch in done.items()]
        lines += [f"{key} stuck: {why}" for key, why in stuck.items()]
        result = {"done": done, "stuck": stuck, "left": left}
        self.team.report(result if as_json else "\n".join(lines) or "No item was finished.")
        return left

    def is_ours(self, item: hcom.Row) -> bool:
        return self.team.board.show(item).claimed_by == self.team.name


def ask(worker: hcom.TeamMember, item: hcom.Row, request: list[str]) -> hcom.MemberAnswer:
    last = "Say what you did or, if you cannot do it, what you need."
    return worker.ask("\n\n".join([*request, last]), ["DONE", "STUCK"], about=item)


def where(worker: hcom.TeamMember) -> str:
    return f", on the branch {worker.branch}" * bool(worker.branch)


def main() -> None:
    args = options.parse_args()
    count = (len(args.seats) if args.seats else 2) if args.agents is None else args.agents
    if count < 1 or args.items < 1:
        options.error("--agents and --items are at least 1")
    seats = itertools.cycle(args.seats or hcom.Seat.installed()[:1])
    with hcom.Team("board", minutes=args.minutes, turn_minutes=args.turn_minutes) as team:
        if not team.base:
            raise hcom.HcomError("this folder is in no git repository with a commit.")
        shift = BoardShift(team, args.list, args.items)
        team.board.items(args.list)  # Refuses a folder with no board, or an unknown list.
        workers = [team.member(f"worker{n + 1}", next(seats), BRIEF) for n in range(count)]
        try:
            team.each(shift.work, workers)
        finally:  # What is finished is worth knowing even if the run is cut short.
            left = shift.report(as_json=args.json)
        if left:
            is_full = len(shift.done) + len(shift.stuck) >= args.items
            step = f"A run takes {args.items}: see --items." if is_full else "See `hcom show`."
            raise hcom.HcomError(f"{len(left)} left open: {', '.join(left[:20])}. {step}")


if __name__ == "__main__":
    main()
