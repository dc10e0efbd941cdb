"""Which tools' sessions a request comes from, by its variables and the processes above it."""

from hcom import tools
from hcom.ipc.caller import LAUNCH_TOKEN, Caller
from hcom.sessions.recognition import Sighting
from hcom.tools.tool import Tool


def tools_around(caller: Caller) -> list[Tool]:
    marked = tools.every() if caller.is_in_a_tool else []
    return [tool for tool in marked if tool.shell_mark in caller.env]


def sight(caller: Caller, tool: Tool, session_id: str) -> Sighting:
    host = tool.host(caller.env, caller.origin.pid)
    token = caller.env.get(LAUNCH_TOKEN, "")
    return Sighting(tool.stands_for(caller.env), session_id, host, token)


def sightings(caller: Caller) -> list[Sighting]:
    """One for each tool whose shell the caller is in, with the tool's own process."""
    found = []
    for tool in tools_around(caller):
        from hcom.platform import processes

        seen = sight(caller, tool, caller.env.get(tool.session_variable, ""))
        # A script or `timeout` may stand between the tool and the command.
        told = tool.host_variable in caller.env
        host = 0 if told else processes.nearest_named(caller.origin.pid, tool.name)
        found.append(Sighting(tool.name, seen.session_id, host or seen.host))
    return found
