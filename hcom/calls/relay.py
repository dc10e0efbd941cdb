"""Calls about the group of devices."""

from hcom.service.caller import Caller
from hcom.service.group import DEFAULT_INVITE_S, Report
from hcom.service.hub import Service


def status(service: Service, caller: Caller, patience: float = 0) -> Report:
    """After giving a link that is still being made `patience` seconds."""
    if patience and service.mesh.node.relay_id:
        service.group.wait_connected(caller, caller.deadline(patience))
    return service.group.report()


def round_trips(service: Service, caller: Caller, seconds: float) -> dict[str, float]:
    return service.group.round_trips(caller, seconds)


def leave(service: Service, caller: Caller) -> None:
    service.group.leave()


def invite(
    service: Service, caller: Caller, expires: float = DEFAULT_INVITE_S, once: bool = False
) -> str:
    """A token for `hcom relay join`."""
    return service.group.invite(expires, once)


def remove(service: Service, caller: Caller, device: str) -> list[str]:
    """Returns the names of the members that the removed device had admitted."""
    return [member.name for member in service.group.remove(device)[1]]
