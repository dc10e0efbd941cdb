"""Calls that act on another device."""

from hcom.daemon.wiring import Service
from hcom.ipc.caller import Caller


def by_device(service: Service, caller: Caller, names: list[str]) -> dict[str, list[str]]:
    return service.control.by_device(names)


def is_here(service: Service, caller: Caller, device: str) -> bool:
    return service.control.is_here(device)


def run(service: Service, caller: Caller, device: str, argv: list[str]) -> tuple[int, str, str]:
    """The exit code, output and errors of `hcom ARGV` on that device."""
    done = service.control.run(caller, device, argv)
    return done.code, done.out, done.err
