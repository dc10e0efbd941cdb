"""The coding agents that hcom can launch and talk to, one package each.

A tool's package only translates. It keeps no state and makes no decision about identity, delivery
or status. Couriers load this package and must start quickly, so it imports almost nothing.
"""

from hcom import plugins
from hcom.errors import HcomError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hcom.tools.tool import Part, Tool

ADAPTERS = plugins.TOOLS
# What an echo begins with, if it is meant as a message.
SEND_MARK = "HCOM_SEND:"


def get(name: str) -> "Tool":
    if name not in ADAPTERS:
        raise HcomError(f"there is no tool {name!r}. Choose from {', '.join(ADAPTERS)}.")
    tool: Tool = plugins.part(name, "adapter").TOOL
    return tool


def every(having: "Part | None" = None) -> "list[Tool]":
    return [tool for tool in map(get, ADAPTERS) if not having or tool.has(having)]
