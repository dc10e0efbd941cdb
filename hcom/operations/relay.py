"""Making, joining, looking after and leaving a group of devices."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from hcom import text
from hcom.chat.mail import DELIVERIES
from hcom.config import keys, relay_defaults
from hcom.devices.broker_settings import client_certificate, configured_broker
from hcom.devices.dialling import is_local
from hcom.devices.hosting import stays_on_loopback
from hcom.devices.registry import RELAY_STATE, device_name
from hcom.devices.report import RelayReport
from hcom.errors import BadUsage, HcomError
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Seconds, operation
from relay import DEFAULT_USERNAME, Broker, parse_url, read_ca
from relay.errors import CodeError

# How long to wait to be able to say that the link is up, in a new group and in an old one.
FIRST_LINK_S, LINK_S = 5.0, 3.0
LEAVE_PATIENCE_S = 3.0
# `park` cannot be cancelled, so it returns this often.
PARK_STEP_S = 1.0


class BrokerOptions(msgspec.Struct, frozen=True):
    """Each overrides the caller's HCOM_RELAY* variable."""

    urls: tuple[str, ...] = ()
    username: str | None = None
    password: str | None = None
    ca: str | None = None


class Invitation(msgspec.Struct, frozen=True):
    token: str
    loopback_only: bool
    public: bool
    # For a joiner on the same LAN, if one could be offered.
    code: str | None = None
    # All its brokers are members' own.
    nearby_only: bool = False
    # Why nobody can join yet, or ''.
    problem: str = ""


class JoinRequest(msgspec.Struct, frozen=True):
    # When the token ends, by its maker's clock.
    deadline: float
    # This device was in that group already, and has only taken the token's brokers.
    was_member: bool


class Admitted(msgspec.Struct, frozen=True):
    """A member that was admitted through a device that is to be removed."""

    name: str
    fingerprint: str

    def question(self, through: str) -> str:
        return f"{self.name} ({self.fingerprint}) was admitted through {through}. Remove it too?"


class Removal(msgspec.Struct, frozen=True):
    name: str
    # Of the members admitted through it.
    kept: list[str]
    dropped: list[str]
    others_remain: bool

    def render(self) -> str:
        names, they = ", ".join([self.name, *self.dropped]), "They" if self.dropped else "It"
        lines = [
            f"Removed {names}. {they} cannot read what this device sends; open invites are void."
        ]
        if self.kept:
            lines.append(f"Kept {', '.join(self.kept)}.")
        if self.others_remain:
            lines.append("Each other device is safe once it has heard: see `hcom relay status`.")
        return "\n".join(lines)


@operation(Access.ANYONE)
def status(ctx: Context, patience: Seconds = 0, retry: bool = False) -> RelayReport:
    """After giving a link that is still being made `patience` seconds.

    `retry` has the brokers that are down dialled at once.
    """
    ctx.hub.uplink.follow_config()
    if retry:
        ctx.hub.uplink.retry()
    if patience and ctx.hub.replication.node.relay_id:
        ctx.hub.group.wait_connected(ctx.caller, time.monotonic() + patience)
    return ctx.hub.group.report()


@operation(Access.HUMAN)
def create(
    ctx: Context, options: BrokerOptions, device: str | None, public: bool, listen: str | None
) -> RelayReport:
    """On the broker of `options` or of the config, on a `public` one, or else on this device."""
    group, settings = ctx.hub.group, ctx.caller.settings
    group.refuse_if_member()
    defaults = relay_defaults(ctx.caller.env)
    relay_id, broker = defaults.get(keys.RELAY_ID, ""), configured_broker(settings, ctx.hub.home)
    if broker.urls and _chosen_urls(ctx, options) not in (None, broker.urls):
        broker = Broker(())  # What is saved for one broker is not offered to another.
    broker = with_options(ctx, broker, options)
    if broker.urls and not (public or listen):
        group.create(broker, device, relay_id)
    elif any(msgspec.structs.astuple(options)):
        raise BadUsage("--username, --password and --ca go with --broker.")
    elif public:
        from relay import PUBLIC_BROKERS, quickest

        group.create(quickest(PUBLIC_BROKERS), device, relay_id)
    else:
        listen = listen or defaults.get(keys.RELAY_LISTEN) or settings[keys.RELAY_LISTEN]
        group.create_embedded(listen, device, relay_id)
    return status(ctx, FIRST_LINK_S)


@operation(Access.HUMAN)
def invite(ctx: Context, expires: Seconds, uses: int, code: bool = False) -> Invitation:
    """A `code` opens a port on the LAN until the token is used, and takes a second to make."""
    from relay import Token

    uplink, node = ctx.hub.uplink, ctx.hub.replication.node
    token, short = ctx.hub.group.invite(expires, uses), None
    brokers = Token.parse(token).brokers
    loopback_only = all(is_local(each.broker) for each in brokers)
    if code and not (loopback_only or stays_on_loopback(ctx.hub.config.load())):
        with contextlib.suppress(CodeError):  # There is no LAN, and the token still serves.
            short = uplink.codes.offer(token, expires, uses)
    return Invitation(
        token,
        loopback_only,
        any(each.broker.public for each in brokers),
        short,
        all(each.host for each in brokers),
        "" if node.status().connected or uplink.hosting.key in uplink.linked else uplink.problem(),
    )


@operation(Access.HUMAN)
def revoke_invites(ctx: Context) -> int:
    """Returns how many of this device's tokens were open."""
    return ctx.hub.group.revoke_invites()


@operation(Access.HUMAN)
def ask_to_join(
    ctx: Context, pasted: str, options: BrokerOptions, device: str | None
) -> JoinRequest:
    """By a token or a short code. `wait_admitted` follows."""
    from relay import ShortCode, Token, lan_addresses, looks_like_code, redeem

    if device:
        device_name(device)  # Before a code is spent on it.
    if looks_like_code(pasted):
        pasted = redeem(ShortCode.parse(pasted), lan_addresses())
    token, was_member = Token.parse(pasted), ctx.hub.group.is_member
    broker = with_options(ctx, token.broker, options)
    if pin := parse_url(token.broker.urls[0]).pin:  # By any address, it is the same broker.
        addresses = map(parse_url, broker.urls)
        urls = (dataclasses.replace(each, pin=each.pin or pin).url for each in addresses)
        broker = dataclasses.replace(broker, urls=tuple(urls))
    if token.host:  # Only the ticket opens a member's broker to a joiner.
        broker = dataclasses.replace(token.broker, urls=broker.urls)
    ctx.hub.group.ask_to_join(ctx.caller, token, broker, device)
    return JoinRequest(token.deadline, was_member)


@operation(Access.ANYONE)
def wait_admitted(ctx: Context, seconds: Seconds) -> bool:
    return ctx.hub.group.wait_admitted(ctx.caller, seconds)


def _chosen_urls(ctx: Context, options: BrokerOptions) -> tuple[str, ...] | None:
    if options.urls:
        return keys.RELAY.parse(list(options.urls))
    return relay_defaults(ctx.caller.env).get(keys.RELAY)


def with_options(
    ctx: Context, base: Broker, options: BrokerOptions, *, variables: bool = True
) -> Broker:
    """The `variables` are for the broker in the settings, whose login no other may be given."""
    defaults = relay_defaults(ctx.caller.env if variables else {})
    password = options.password or defaults.get(keys.RELAY_TOKEN) or base.password
    username = options.username or defaults.get(keys.RELAY_USERNAME) or base.username
    ca = options.ca or defaults.get(keys.RELAY_CA)
    return Broker(
        _chosen_urls(ctx, options) or base.urls,
        username or (DEFAULT_USERNAME if password else ""),
        password,
        read_ca(Path(ctx.directory, Path(ca).expanduser())) if ca else base.ca,
        *client_certificate(ctx.caller.settings, ctx.hub.home),
    )


@operation(Access.HUMAN)
def switch(ctx: Context, on: bool) -> RelayReport:
    ctx.hub.group.enable(on)
    return status(ctx, LINK_S if on else 0)


@operation(Access.HUMAN)
def park(ctx: Context, seconds: Seconds) -> tuple[RelayReport, bool]:
    """Park unsent mail for a step, within `seconds`. Also returns whether no more can be parked."""
    ctx.hub.mail.receipts.flush()
    report = status(ctx)
    if report.enabled and any(peer.left_here for peer in report.devices):
        status(ctx, min(seconds, LINK_S))
    done = ctx.hub.replication.node.park(min(seconds, PARK_STEP_S))
    return status(ctx), done


@operation(Access.HUMAN)
def trust(ctx: Context, fingerprint: str) -> RelayReport:
    ctx.hub.uplink.follow_config()
    ctx.hub.group.require()
    ctx.hub.replication.node.trust(fingerprint)
    return status(ctx)


@operation(Access.ANYONE)
def admitted_through(ctx: Context, device: str) -> list[Admitted]:
    chain = ctx.hub.replication.node.admitted_through(ctx.hub.group.member(device).fingerprint)
    return [Admitted(each.name, each.fingerprint) for each in chain]


@operation(Access.HUMAN)
def remove(
    ctx: Context, device: str, keep: Sequence[str] = (), drop: Sequence[str] = ()
) -> Removal:
    """Each member that is `admitted_through` it must be in `keep` or in `drop`."""
    gone, kept, dropped = ctx.hub.group.remove(device, keep, drop)
    others_remain = bool(status(ctx).devices)
    return Removal(gone.name, [m.name for m in kept], [m.name for m in dropped], others_remain)


@operation(Access.ANYONE)
def rename(ctx: Context, name: str) -> str | None:
    ctx.hub.group.require()
    ctx.hub.replication.node.rename(device_name(name))
    return ctx.hub.replication.node.name


@operation(Access.ANYONE)
def round_trips(ctx: Context, seconds: Seconds) -> dict[str, float]:
    return ctx.hub.group.round_trips(ctx.caller, seconds)


@operation(Access.HUMAN)
def leave(ctx: Context, force: bool) -> tuple[RelayReport, bool, str]:
    """Returns the group as it was, whether its members must be told by hand, and what ended."""
    ctx.hub.group.require()
    if not force and (reason := why_stay(ctx)):
        raise HcomError(f"{reason}\nTo leave all the same: hcom relay leave --force")
    before, a_copy = status(ctx), ctx.hub.replication.node.status().cloned
    ended = ctx.hub.group.leave()
    # A copy shares its name with the original, which must not be removed.
    elsewhere = any(each.connected and each.host != before.device for each in before.brokers)
    told = before.connected and (elsewhere or any(peer.online for peer in before.devices))
    return before, bool(before.devices) and not told and not a_copy, ended


@operation(Access.ANYONE)
def why_stay(ctx: Context) -> str:
    """What the group would lose if this device left now, or ''."""
    if not ctx.hub.replication.node.relay_id:
        return ""
    report, reasons = status(ctx, LINK_S), []
    if unsent := _unsent(ctx):
        step = "Wait until they have: see `hcom relay status`."
        if ctx.hub.replication.node.status().cloned:
            step = "A copy sends nothing, so write them again once it has joined anew."
        reasons.append(f"other devices have yet to receive {unsent} from this one. {step}")
    if report.hosts_broker and (guests := ctx.hub.group.brokers.served_only_here()):
        reasons.append(
            f"this device hosts the broker of {', '.join(guests)}, "
            "and there is no other. First run `hcom relay brokers add`, or `hcom relay host auto` "
            "on one of them, or let them leave."
        )
    if servers := ctx.hub.group.brokers.tunnelled_only_here():
        reasons.append(
            f"this device's SSH tunnel is the others' only known way to {', '.join(servers)}. "
            "First run `hcom relay add HOST` on one of them, or `hcom relay brokers add`."
        )
    return "\nAlso, ".join(reasons)


def _unsent(ctx: Context) -> str:
    """Leaving drops this device's logs, and the broker may not hold all that is unsent."""
    hub, node = ctx.hub, ctx.hub.replication.node
    hub.mail.receipts.flush()

    def owed() -> str:
        if queued := hub.deliveries.queued_here():
            return text.plural(queued, "queued message")
        unshared = hub.group.unshared_events()
        return text.plural(unshared, "event") if unshared else ""

    if owed() and node.status().connected:
        node.call_roll()
        deadline = ctx.caller.deadline(LEAVE_PATIENCE_S)
        hub.store.wait(ctx.caller.waiter, [RELAY_STATE, DELIVERIES], lambda: not owed(), deadline)
    return owed()
