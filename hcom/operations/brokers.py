"""The group's brokers, this device's own, and machines that are reached through SSH."""

import time

import msgspec

from hcom import text
from hcom.devices.brokers import BrokerCheck
from hcom.devices.dialling import SshWay, is_local
from hcom.devices.hosting_policy import HostMode
from hcom.devices.registry import RELAY_STATE, device_name
from hcom.devices.report import RelayReport
from hcom.errors import BadUsage, HcomError, NotAllowed
from hcom.operations import relay
from hcom.operations.context import Access, Context
from hcom.operations.dispatch import Seconds, operation
from relay import Broker
from relay.errors import SshRefused
from relay.interface import HOST_KEY

# The token goes straight to the far machine, so it need last only while a fault is put right.
SSH_INVITE_S = 900.0
SSH_JOIN_S = 45.0


class FarBroker(msgspec.Struct, frozen=True):
    """What a machine that is being added tells the device that adds it."""

    fingerprint: str
    url: str


class AddedDevice(msgspec.Struct, frozen=True):
    device: str
    fingerprint: str
    ssh: str
    # This device was in no group.
    made_group: bool


@operation(Access.HUMAN)
def add(ctx: Context, options: relay.BrokerOptions, public: bool) -> RelayReport:
    """The broker of `options`, or the quickest `public` one, for the whole group."""
    from relay import PUBLIC_BROKERS, quickest

    ctx.hub.uplink.follow_config()
    ctx.hub.group.require()
    if public == bool(options.urls) or (public and any(msgspec.structs.astuple(options))):
        raise BadUsage("give a broker's URL, or --public alone.")
    if public:
        broker = quickest(PUBLIC_BROKERS)
    else:
        broker = relay.with_options(ctx, Broker(()), options, variables=False)
    ctx.hub.group.brokers.add(broker)
    return _once_dialled(ctx)


@operation(Access.HUMAN)
def remove(ctx: Context, url: str, force: bool = False) -> RelayReport:
    """Without `force`, it is refused if a member could be cut off."""
    ctx.hub.group.require()
    ctx.hub.group.brokers.remove(url, force=force)
    return relay.status(ctx)


@operation(Access.HUMAN)
def host(ctx: Context, mode: HostMode, force: bool = False) -> RelayReport:
    """Without `force`, `off` is refused if a member could be cut off."""
    ctx.hub.group.require()
    ctx.hub.group.brokers.set_host_mode(mode, force=force)
    return _once_dialled(ctx)


def _once_dialled(ctx: Context) -> RelayReport:
    from relay.linking import CONNECTING

    def dialled() -> bool:
        return all(e.trouble is not CONNECTING for e in ctx.hub.replication.node.status().brokers)

    ctx.hub.store.wait(ctx.caller.waiter, [RELAY_STATE], dialled, time.monotonic() + relay.LINK_S)
    return relay.status(ctx)


@operation(Access.ANYONE)
def check(ctx: Context, seconds: Seconds) -> list[BrokerCheck]:
    """Try each broker afresh, giving each step `seconds`."""
    ctx.hub.uplink.follow_config()
    return ctx.hub.group.brokers.check(seconds)


@operation(Access.HUMAN)
def add_by_ssh(ctx: Context, destination: str, device: str | None) -> AddedDevice:
    """Enrol a machine, which then runs a broker on its loopback for this device to reach."""
    from hcom.devices.ssh import find_hcom

    if not ctx.caller.is_human:  # It would use the user's SSH keys from outside any sandbox.
        raise NotAllowed("only the human can add a machine through SSH.")
    named = [f"--device={device_name(device)}"] if device else []
    far, hub = find_hcom(destination, needs="host"), ctx.hub
    hub.uplink.follow_config()
    if made_group := not hub.replication.node.relay_id:
        relay.create(ctx, relay.BrokerOptions(), None, False, None)
    if not (report := relay.status(ctx)).enabled:
        raise HcomError(report.reason)
    token, where = hub.group.invite(SSH_INVITE_S, uses=1), str(far.destination)
    result = far.run(["relay", "serve-inviter", *named], secret=token)
    try:
        told = msgspec.json.decode(result.output, type=FarBroker)
    except msgspec.DecodeError:
        said = text.printable(result.errors).strip().removeprefix("hcom: ")
        raise HcomError(f"on {where}: {said or 'hcom gave no answer.'}") from None
    if not (is_local(there := Broker((told.url,))) and there.pinned):
        raise HcomError(f"{where} named a broker that is not on its own loopback.")
    return AddedDevice(_reach(ctx, told, where), told.fingerprint, where, made_group)


def _reach(ctx: Context, far: FarBroker, where: str) -> str:
    """Returns the member's name."""
    from hcom.devices import advice

    node, key = ctx.hub.replication.node, HOST_KEY + far.fingerprint
    name, trouble = "", None
    # An earlier try's refusal says nothing of this one.
    stale = next((each.trouble for each in node.status().brokers if each.key == key), None)
    ctx.hub.group.brokers.reach_by_ssh(SshWay(far.fingerprint, where, far.url))

    def settled() -> bool:
        nonlocal name, trouble
        status = node.status()
        link = next((each for each in status.brokers if each.key == key), None)
        trouble = link and link.trouble
        there = link.members if link else ()
        name = next((m.name for m in status.members if m.fingerprint == far.fingerprint), "")
        name *= far.fingerprint in there
        return bool(name) or (isinstance(trouble, SshRefused) and trouble is not stale)

    ctx.hub.store.wait(ctx.caller.waiter, [RELAY_STATE], settled, time.monotonic() + SSH_JOIN_S)
    if not name:
        why = advice.explain(trouble) if trouble else "It has not answered."
        raise HcomError(f"{where} is not reached yet. {why}\nThen run this command again.")
    return name


@operation(Access.HUMAN)
def serve_inviter(ctx: Context, pasted: str, device: str | None) -> FarBroker:
    """The far end of `add_by_ssh`."""
    from relay import Token

    url = ctx.hub.group.host_for_inviter(Token.parse(pasted), device)
    return FarBroker(ctx.hub.replication.node.fingerprint, url)
