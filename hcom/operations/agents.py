"""Calls about this device's agents."""

from hcom.agents.registry import Agent
from hcom.daemon.wiring import Service
from hcom.errors import HcomError
from hcom.ipc.caller import Caller


def _agent(service: Service, caller: Caller, name: str) -> Agent:
    agent = service.agents.inside(caller) if name == "self" else service.agents.named_here(name)
    if agent is None or agent.is_human:
        raise HcomError(f"{name!r} is not an agent here. Name one from `hcom list`.")
    return agent


def settings(service: Service, caller: Caller, name: str) -> dict[str, object]:
    """An agent's own settings, by key name. `name` may be "self"."""
    agent = _agent(service, caller, name)
    values = service.agents.overrides(agent) | ({"tag": agent.tag} if agent.tag else {})
    return {"name": agent.full_name, "values": values}


def set_setting(
    service: Service, caller: Caller, name: str, key: str, value: str | None
) -> dict[str, object]:
    """Set a value that the caller has validated, or with None drop it. Answers as `settings`."""
    agent = _agent(service, caller, name)
    service.agents.set_override(agent, key, value)
    return settings(service, caller, agent.name)
