"""`auto_approve` as a Gemini CLI policy, which a launch names on the command line.

The rules have the lowest priority and are loaded last, so any rule of the user's wins. Like
`shell.is_safe`, they accept only one plain call of hcom with literal words.
"""

import json

from hcom.config import keys
from hcom.tools import shell
from hcom.tools.gemini.courier import COMMAND
from hcom.tools.gemini.hooks import SHELL

MCP_TOOLS = ("send", "inbox", "wait", "list", "events")
# Patterns are RE2, and match the arguments as JSON with a NUL round each. Gemini CLI refuses
# nested quantifiers, so they are flat, and a command may have only so many quoted strings.
MAX_QUOTED = 6
_BARE = r"[\w@%+=:,./ -]*"
_QUOTED = r"""(|'[^'\x00]*'|\\"[^"$`\\\x00]*\\")"""
_WORDS = _BARE + (_QUOTED + _BARE) * MAX_QUOTED


def rules() -> str:
    readable = [key.name for key in keys.ALL if shell.is_safe(f"hcom config {key.name}")]
    commands = [
        f"hcom ({'|'.join(shell.SAFE_COMMANDS)})(| {_WORDS})",
        *(f"hcom {name}{form}" for name, form in shell.SAFE_FORMS.items()),
        "hcom relay(| status)(| --json)",
        rf"hcom config(| \w+ --info| ({'|'.join(readable)}))(| --json)",
        COMMAND,
    ]
    matches: list[dict[str, object]] = [
        {"toolName": SHELL, "argsPattern": rf'\x00"command":"{each}"\x00'} for each in commands
    ]
    matches.append({"mcpName": "hcom", "toolName": MCP_TOOLS})
    # Plan mode is read-only through built-in rules, which these would outrank.
    allow = {"decision": "allow", "priority": 0, "modes": ["default", "autoEdit"]}
    return "\n".join(
        "[[rule]]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in rule.items())
        for rule in (match | allow for match in matches)
    )
