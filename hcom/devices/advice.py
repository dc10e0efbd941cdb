"""The relay's failures and notices, worded with hcom's commands and settings.

The relay names a next step only as a `Remedy`. Whatever it reports passes through here on its way
to the user.
"""

from hcom import text
from hcom.config.kinds import LOGIN_IN_URL_ADVICE
from hcom.devices.report import HeldUp, JoinProgress
from relay import Hindrance, Joining, Member, MemberStatus, Notice, RelayError
from relay.errors import (
    LOST,
    NewerKeyFile,
    NewerToken,
    NotAToken,
    NoUsableBroker,
    PresenceTooLarge,
    ProxyFailed,
    Remedy,
)

ADVICE = {
    Remedy.GIVE_LOGIN_APART: LOGIN_IN_URL_ADVICE,
    Remedy.CHECK_LOGIN: (
        "Check --username and --password (config keys relay_username and relay_token)."
    ),
    Remedy.GIVE_CA: (
        "If a private authority signed it, give that one's certificate with --ca FILE or the "
        "config key relay_ca."
    ),
    Remedy.REPLACE_CA: "Set relay_ca again.",
    Remedy.GIVE_CERT: "Name the two files with the config keys relay_cert and relay_key.",
    Remedy.GIVE_BARE_HOST: "Give it with no scheme or port, as in --host broker.example.com.",
    Remedy.CHANGE_BROKER: (
        "Allow that in its settings, or use another broker: `hcom relay broker-config` sets one up."
    ),
    Remedy.CHOOSE_PORT: "Name one with --listen.",
    Remedy.LISTEN_ELSEWHERE: (
        "Choose another address with --listen HOST:PORT, or the config key relay_listen."
    ),
    Remedy.CREATE_OR_JOIN: "Run `hcom relay new` or `hcom relay join TOKEN`.",
    Remedy.COPY_TOKEN: "Run `hcom relay invite` on a member and copy the whole line.",
    Remedy.GET_NEW_TOKEN: "Run `hcom relay invite` on a member for a new token.",
    Remedy.RETYPE_CODE: "Type it as `hcom relay invite` printed it.",
    Remedy.GET_NEW_CODE: "Run `hcom relay invite` on a member for a new code.",
    Remedy.USE_TOKEN: "Give `hcom relay join` the token instead.",
    Remedy.COPY_FINGERPRINT: "Copy all 26 characters from `hcom relay status` on that device.",
    Remedy.GIVE_OTHER_FINGERPRINT: (
        "Give the other device's, which `hcom relay status` prints there."
    ),
    Remedy.SEE_STATUS: "See `hcom relay status`.",
    Remedy.MAKE_ROOM: "Run `hcom relay remove` on a member.",
    Remedy.LEAVE_FIRST: "Run `hcom relay leave` first.",
    Remedy.LEAVE_INSTEAD: "To take it out, run `hcom relay leave`.",
    Remedy.LEAVE_THERE: "Run `hcom relay leave` on it, which gives it a new fingerprint.",
    Remedy.JOIN_AGAIN: "Run `hcom relay leave`, then join again.",
    Remedy.REJOIN: "Run `hcom relay leave`, then join again with a new token.",
    Remedy.RESTORE_KEYS: (
        "Restore the file, or move it away, run `hcom relay leave` and join again."
    ),
    Remedy.START_NEW_GROUP: (
        "Run `hcom relay leave`, then `hcom relay new`, and invite the devices again."
    ),
    Remedy.REJOIN_AS_COPY: (
        "Run `hcom relay leave`, then join again with a new token. If that machine is not yours, "
        "also run `hcom relay remove` for it."
    ),
    Remedy.REMOVE_IF_COPIED: (
        "If you did not make that copy, run `hcom relay remove` for this device on another member."
    ),
    Remedy.REMOVE_IF_STOLEN: (
        "If {subject} is the one that was stolen, run `hcom relay remove {subject}`."
    ),
    Remedy.REMOVE_IF_UNMEANT: (
        "If that was not meant, {subject} may be stolen: run `hcom relay remove {subject}`."
    ),
    Remedy.REMOVE_ELSEWHERE: (
        "This device is out, but {subject} may still be in: see `hcom relay status` on another "
        "member, and remove it there."
    ),
    Remedy.REJOIN_IF_HELD: "On the one that you hold, run `hcom relay leave` and join again.",
    Remedy.AWAIT_MEMBER: (
        "It then recovers by itself. If no other is left, run `hcom relay leave`."
    ),
    Remedy.UPDATE_THERE: "Mail to and from it waits until you run `hcom update` on {subject}.",
    Remedy.CHECK_CHOICES: (
        "A backup also undoes what you chose here since: check the folders where you ran "
        "`hcom off`, which projects are shared, and `hcom config`, above all relay_control."
    ),
    Remedy.UPDATE_HERE: "Mail to and from it waits until you run `hcom update` on this device.",
    Remedy.UPDATE_INVITER: "Run `hcom update` where it was made, then `hcom relay invite`.",
}
REMOVED = f"This device was removed from its group. {ADVICE[Remedy.REJOIN]}"
MISSED_A_CHANGE = (
    "A device that missed a change of brokers needs a fresh token: `hcom relay invite` on another "
    "member, and `hcom relay join TOKEN` on it."
)
CONTROL_ENDED = (
    "What relay_control and relay_control_from allowed the former group has ended. To allow a "
    "new one, run `hcom config relay_control LEVEL`, or join with --allow."
)
RESTORED_ALONE = f"This device's data seems to be from a backup. {ADVICE[Remedy.CHECK_CHOICES]}"
RESTORED = (
    "This device's data seems to be from a backup. If so, what it wrote after that backup comes "
    "back only where it had left this machine. Mail that was unsent, or parked in this "
    f"device's own broker, may be lost. {ADVICE[Remedy.CHECK_CHOICES]}"
)
STORE_LOST = f"{LOST} {ADVICE[Remedy.AWAIT_MEMBER]}"

# Failures whose cause, too, is better said in hcom's terms.
_CAUSES: dict[type[RelayError], str] = {
    NewerKeyFile: "{subject} was written by a newer hcom. Upgrade hcom to use it.",
    NewerToken: "This token is from a newer hcom. Upgrade hcom here, then join again.",
    NotAToken: "That is not an hcom token; one starts with {subject}.",
    PresenceTooLarge: (
        "This device has too many agents to list to the others. End some with `hcom stop NAME`."
    ),
}

NO_ROOM = "its mailbox on the broker is full, so this waits here until there is room"
_UNPARKED = {
    Hindrance.SENDING: "{events} for {name} on the way.",
    Hindrance.FULL: (
        "{events} for {name} not parked: its mailbox on the broker is full. More goes once {name} "
        "has been online and this device is."
    ),
    Hindrance.LOST: "{events} for {name} not parked: the broker does not keep what it confirms.",
    Hindrance.LINK_DOWN: "{events} for {name} not parked: this device's link is down.",
    Hindrance.RESTORED: (
        "{events} for {name} not parked: this device was restored, and what it had parked must "
        "not be overwritten. More goes once {name} has been online and this device is."
    ),
}
_AWAITED = {
    Hindrance.FULL: "At least {events} still on {name}: this device's mailbox was full.",
    Hindrance.LINK_DOWN: "At least {events} still on {name}: its link ended in mid-parking.",
    Hindrance.LOST: "The broker lacks some of what {name} wrote for this device.",
}


def unparked(member: MemberStatus) -> HeldUp | None:
    if not (waiting := member.unparked):
        return None
    events = text.plural(waiting.events, "event")
    note = _UNPARKED[waiting.why].format(events=events, name=member.name)
    return HeldUp(waiting.events, waiting.why.value, note)


def awaited(member: MemberStatus) -> HeldUp | None:
    if not (waiting := member.awaited):
        return None
    events = text.plural(waiting.events, "event")
    note = _AWAITED[waiting.why].format(events=events, name=member.name)
    return HeldUp(waiting.events, waiting.why.value, f"{note} More comes when it is online.")


def explain(error: Exception) -> str:
    """What to tell the user. An error that is not the relay's keeps its own text."""
    if isinstance(error, NoUsableBroker):
        heading = error.cause.splitlines()[0]
        return "\n  ".join((heading, *sorted(map(explain, error.failures))))
    if not isinstance(error, RelayError):
        return str(error)
    cause = _CAUSES.get(type(error), "").format(subject=error.subject) or error.cause
    if isinstance(error, ProxyFailed):  # It may be an earlier command's.
        cause += " hcom takes its proxy anew from any command that you run at a terminal."
    return _advise(cause, error.remedy, error.subject)


def notice_text(notice: Notice) -> str:
    return _advise(notice.news, notice.remedy, notice.subject)


def version_gap(member: Member) -> str:
    """What keeps this device and a member from understanding each other, or ''."""
    if member.outdated == "there":
        return f"{member.name} runs an older hcom: run `hcom update` there"
    return f"{member.name} runs a newer hcom: run `hcom update` here" if member.outdated else ""


def join_progress(joining: Joining | None) -> JoinProgress | None:
    if joining is None:
        return None
    return JoinProgress(joining.deadline, explain(joining.refusal) if joining.refusal else None)


def _advise(cause: str, remedy: Remedy | None, subject: str) -> str:
    return f"{cause} {ADVICE[remedy].format(subject=subject)}" if remedy else cause
