"""What is said of a move: to the user, between the devices in calls, and in the log.

Whoever asks for a move books it at the target, and then sends the source on its way. Each of those
needs `relay_control true` on a device that is not the asker's. The source needs only the booking.
"""

from typing import Annotated

from msgspec import Meta, Struct

from hcom import text
from hcom.board.records import Marks
from hcom.config.kinds import Control
from hcom.devices.calls import DeviceCall
from hcom.devices.remote_control import Argv
from hcom.eventlog.records import Actor, Body, FullName, Name, OptionalName, PathText, Short
from hcom.files.records import Content
from hcom.git.snapshots import Landmarks, WorkSnapshot
from hcom.moves.machine import UNDECIDED, ArrivalState, MoveState

# Seconds: how long a move waits for a turn to end, by default and at most.
TURN_WAIT_S, MAX_TURN_WAIT_S = 1800.0, 86400.0
MAX_WORDS = 64 * 1024
MAX_NOTICES, MAX_RESTRAINTS = 20, 200

MoveId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Words = Annotated[str, Meta(max_length=MAX_WORDS)]
TurnWait = Annotated[float, Meta(ge=0, le=MAX_TURN_WAIT_S)]


class MoveOrder(Struct, frozen=True, kw_only=True):
    agent: Short
    device: Short
    # Its clone there or, for an agent in no repository, its folder. By default it is looked for.
    folder: PathText = ""
    # By default it is headless.
    terminal: Short | None = None
    # The tool's own, over those that travel with it.
    args: Argv = ()
    turn_wait: TurnWait = TURN_WAIT_S
    # Leave the agent where it is, and start a new one with this name and tag.
    copy: bool = False
    name: Short | None = None
    tag: Short | None = None

    def name_for(self, agent: str) -> str:
        """What its worktree is named after."""
        return self.name if self.copy and self.name else agent


class Move(Struct, frozen=True, kw_only=True):
    id: MoveId
    state: MoveState
    agent: FullName
    tool: Short
    source: Short
    target: Short
    copy: bool = False
    # Once it is running there: its name, where it works, and the new branch if it has one.
    name: Short = ""
    folder: PathText = ""
    branch: Short = ""
    # Bytes that travel, and how many of them have.
    size: int = 0
    sent: int = 0
    # Why it failed.
    cause: Words = ""
    # What stayed behind.
    notes: Annotated[list[Words], Meta(max_length=MAX_NOTICES)] = []

    @property
    def is_over(self) -> bool:
        return self.state in (MoveState.DONE, MoveState.FAILED)

    @property
    def can_be_called_off(self) -> bool:
        return self.state in UNDECIDED

    def render(self) -> str:
        agent, target, on = self.agent, self.target, f", on {self.branch}" * bool(self.branch)
        became = f"{self.name} is a copy of {agent} on" if self.copy else f"{agent} is now on"
        stays = "was not copied" if self.copy else f"stays on {self.source}"
        line = {
            MoveState.WAITING: f"Waiting for {agent}'s turn to end.",
            MoveState.SENDING: f"Sending {agent} to {target}.",
            MoveState.STARTING: f"Starting {agent} on {target}.",
            MoveState.HANDED_OVER: f"{agent} has left {self.source}, and carries on when {target} "
            "hears of it. See `hcom relay status`.",
            MoveState.DONE: f"{became} {target}, in {self.folder}{on}.",
            MoveState.FAILED: f"{agent} {stays}: {self.cause}",
        }[self.state]
        return text.printable("\n".join([line, *self.notes * (self.state is MoveState.DONE)]))


class Booking(Struct, frozen=True):
    id: MoveId
    # The fingerprints of the two devices.
    source: Short
    target: Short
    order: MoveOrder


class Traveller(Struct, frozen=True, kw_only=True):
    """Who is coming, which is enough for the target to say whether it can have them."""

    id: MoveId
    name: Name
    tag: OptionalName
    tool: Short
    # None if it works in no repository.
    commits: Landmarks | None
    shallow: bool = False
    project: Short = ""
    marks: Marks = ()


class Delivering(Struct, frozen=True, kw_only=True):
    traveller: Traveller
    parcel: Content
    session_id: Annotated[str, Meta(pattern=r"\A[\w.-]{1,200}\Z")]
    args: Argv
    settings: Annotated[dict[Short, Words], Meta(max_length=20)]
    work: WorkSnapshot | None
    # Only to be told to the agent.
    old_folder: PathText
    # Where it works within the repository, with forward slashes.
    within: PathText = ""
    # What hcom had yet to tell it. Other mail is in the log.
    notices: Annotated[list[Words], Meta(max_length=MAX_NOTICES)] = []
    # Its claims, subscriptions and triggers that do not move.
    left_behind: Words = ""
    # The digest of each hook or other limit that it was under, and where that is set.
    restraints: Annotated[dict[Short, Words], Meta(max_length=MAX_RESTRAINTS)] = {}


class ArrivalReport(Struct, frozen=True):
    state: ArrivalState
    fetched: int = 0
    agent: Actor | None = None
    folder: PathText = ""
    branch: Short = ""
    cause: Words = ""
    # For its user, if some of its restraints do not hold there.
    unrestrained: Words = ""
    # And if some of its files are only pointers there.
    missing_content: Words = ""


class Following(Struct, frozen=True):
    id: MoveId
    # The answer waits a little for a state other than this.
    seen: MoveState | None = None


BOOK = DeviceCall("move-book", Booking, bool, Control.ALL, changes=True)
DEPART = DeviceCall("move-depart", Booking, Move, Control.ALL, changes=True)
FOLLOW = DeviceCall("move-follow", Following, Move, Control.ALL)
CANCEL = DeviceCall("move-cancel", Following, Move, Control.ALL)
# The answer is those of its commits that the target has.
ANNOUNCE: DeviceCall[Traveller, list[str]] = DeviceCall(
    "move-announce",
    Traveller,
    Landmarks,
    Control.NONE,
    limit=120.0,
)
# It is repeated until the agent is ready. Only the first starts anything.
DELIVER = DeviceCall("move-deliver", Delivering, ArrivalReport, Control.NONE)


class Moved(Body, kw_only=True):
    """An agent of the author's goes on as one of another device's, which gets all of its mail."""

    kind = "moved"

    move: MoveId
    agent: Name
    device: Short
    successor: Actor


class MoveCalledOff(Body, kw_only=True):
    kind = "move-called-off"

    move: MoveId


class MoveStalled(Body, kw_only=True):
    """An agent that has moved to the author did not start there. The cause stays on that device."""

    kind = "move-stalled"

    move: MoveId
    agent: FullName
    # The device that it left, and the one that asked for the move.
    devices: Annotated[list[Short], Meta(max_length=2)]


class MoveConfirmed(Body, kw_only=True):
    """It follows `Moved` on every device, and so then do the receipts of the agent that moved."""

    kind = "move-confirmed"

    move: MoveId
