"""Calls about the group of devices."""

from hcom.daemon.wiring import Service
from hcom.devices.group import RelayReport
from hcom.ipc.caller import Caller


def status(service: Service, caller: Caller, patience: float = 0) -> RelayReport:
    """After giving a link that is still being made `patience` seconds."""
    if patience and service.mesh.node.relay_id:
        service.group.wait_connected(caller, caller.deadline(patience))
    return service.group.report()


def round_trips(service: Service, caller: Caller, seconds: float) -> dict[str, float]:
    return service.group.round_trips(caller, seconds)


def leave(service: Service, caller: Caller) -> None:
    service.group.leave()
