"""What the human is told, in what words, and what the other devices hear of that."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from hcom import text
from hcom.eventlog.records import Body, Short

# Of one alert's text, and of the lines in one notification.
MAX_DETAIL, MAX_LINES = 200, 5
# Alerts in one `Notified`, which keeps it well inside one frame.
MAX_CLAIMED = 1000


class Need(StrEnum):
    """The most pressing comes first."""

    ASKS = auto()
    BLOCKED = auto()
    FAILED = auto()
    WROTE = auto()


_WORDS = {
    Need.ASKS: "asks you",
    Need.BLOCKED: "is blocked",
    Need.FAILED: "failed",
    Need.WROTE: "wrote to you",
}


class Alert(Struct, frozen=True):
    """One reason to tell the human."""

    # The same on every device.
    id: str
    need: Need
    # As `hcom list` names it.
    agent: str
    device: str
    # Others' words: the start of a message or a question, a tool's name, or an error.
    text: str = ""
    # Of the message, if it is about one.
    short_id: str = ""
    link: str = ""


class Notification(Struct, frozen=True):
    """What `notify_command` reads."""

    # Who needs the human, and nothing that they wrote.
    title: str
    # A line for each of the first alerts.
    body: str
    alerts: list[Alert]
    link: str = ""

    @classmethod
    def of(cls, alerts: Sequence[Alert]) -> "Notification":
        asking = {each.agent for each in alerts if each.need is Need.ASKS}
        # A request for permission also blocks its agent, and says more.
        told = [a for a in alerts if not (a.need is Need.BLOCKED and a.agent in asking)]
        told.sort(key=lambda each: list(Need).index(each.need))
        first, agents = told[0], list(dict.fromkeys(each.agent for each in told))
        if len(agents) == 1:
            title = f"{first.agent} {_WORDS[first.need]}"
        elif len(agents) == 2:
            title = f"{agents[0]} and {agents[1]} need you"
        else:
            title = f"{agents[0]} and {len(agents) - 1} others need you"
        lines = [_line(each) for each in told[:MAX_LINES]] if told[1:] else [first.text]
        if more := len(told[MAX_LINES:]):
            lines.append(f"and {more} more")
        return cls(text.one_line(title), "\n".join(lines), told, first.link)


def _line(alert: Alert) -> str:
    return f"{alert.agent} {_WORDS[alert.need]}" + (f": {alert.text}" if alert.text else "")


def excerpt(words: str) -> str:
    shown = text.one_line(words[: 2 * MAX_DETAIL])
    is_cut = len(shown) > MAX_DETAIL or len(words) > 2 * MAX_DETAIL
    return shown[: MAX_DETAIL - 1] + "…" if is_cut else shown


class Notified(Body, kw_only=True):
    """The author tells of these alerts through this outlet, so nobody does so again."""

    kind = "notified"

    outlet: Short
    alerts: Annotated[list[Short], Meta(max_length=MAX_CLAIMED)]
    # It takes that back: its push failed, so another device may try.
    failed: bool = False


class OutletReport(Struct, frozen=True):
    name: str
    # What it is set to do or, if it is not `on`, why not.
    detail: str
    on: bool
    # Why it cannot work, or why its last notification failed.
    problem: str = ""
    fix: str = ""
