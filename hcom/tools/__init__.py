"""The coding agents that hcom can launch and talk to, one adapter each.

An adapter translates between its tool and the terms of `base`. It keeps no state and makes no
decision about identity, delivery or status. A courier loads this package, so it imports nothing.
"""

import importlib

from hcom.errors import HcomError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hcom.tools.base import Tool

# Name -> "module:class" under hcom.tools, loaded on first use.
ADAPTERS = {
    "claude": "claude.adapter:Claude",
    "codex": "codex.adapter:Codex",
    "gemini": "gemini.adapter:Gemini",
    "opencode": "opencode.adapter:OpenCode",
}

# What an echo begins with, if it is meant as a message.
SEND_MARK = "HCOM_SEND:"

_loaded: "dict[str, Tool]" = {}


def get(name: str) -> "Tool":
    if name not in _loaded:
        if name not in ADAPTERS:
            raise HcomError(f"there is no tool {name!r}. Choose from {', '.join(ADAPTERS)}.")
        module, attribute = ADAPTERS[name].split(":")
        _loaded[name] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)()
    return _loaded[name]


def every() -> "list[Tool]":
    return [get(name) for name in ADAPTERS]
