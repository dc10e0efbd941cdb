"""Kilo as a `Tool`."""

from types import MappingProxyType

from hcom.tools.abilities import Abilities, all_but
from hcom.tools.opencode.adapter import OpenCode


class Kilo(OpenCode):
    name = "kilo"
    install_hint = "npm install -g @kilocode/cli"
    abilities = Abilities("7.7.9", all_but())
    # It would attach to a running `kilo daemon`, which has not loaded the launch's plugin.
    always = MappingProxyType({"KILO_NO_DAEMON": "1"})


TOOL = Kilo()
