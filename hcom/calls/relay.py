"""Calls about the group of devices."""

from hcom.service.caller import Caller
from hcom.service.group import DEFAULT_INVITE_S, Report
from hcom.service.hub import Service


def status(service: Service, caller: Caller) -> Report:
    return service.group.report()


def invite(
    service: Service, caller: Caller, expires: float = DEFAULT_INVITE_S, once: bool = False
) -> str:
    """A token for `hcom relay join`."""
    return service.group.invite(expires, once)


def remove(service: Service, caller: Caller, device: str) -> list[str]:
    """Returns the names of the members that the removed device had admitted."""
    return [member.name for member in service.group.remove(device)[1]]
