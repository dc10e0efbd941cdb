"""Calls of hcom in the commands that agents run: which are safe to approve, and who makes them.

Approval errs towards asking. It accepts one plain call of hcom and nothing that a shell would
expand, chain or redirect.
"""

import re
import shlex

from hcom import platform
from hcom.config import keys
from hcom.platform.windows_commands import TYPOGRAPHIC_QUOTES

# The entry point turns the flag into the variable.
SUBAGENT_FLAG, SUBAGENT_VARIABLE = "--subagent=", "HCOM_SUBAGENT"
# With any arguments, these run no program, change no setting and show no secret.
SAFE_COMMANDS = (
    *("send", "list", "events", "listen", "receipts", "archive", "status"),
    *("show", "board", "help", "--help", "--version"),
)
# These are safe with arguments that match. `start --tag` sets a key, and a colon in `transcript`
# names another device. The patterns are flat, for Gemini CLI's policy.
SAFE_FORMS = {"start": r"(| --json)(| --as[ =][\w-]+)(| --json)", "transcript": r"(| [\w@=.,/ -]*)"}
# Longer than any message that a model writes, and quick to scan.
MAX_COMMAND = 256 * 1024

_WORD = r"""(?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*")++"""
_PLAIN_CALL = re.compile(
    rf"(?P<call>hcom(?: +{_WORD})*+)(?: *<< ?'(?P<end>\w+)' *\n(?P<body>.*\n)(?P=end))?",
    re.DOTALL | re.ASCII,
)
# Quotes that sh does not know, and what makes PowerShell fill in variables.
_POWERSHELL_SYNTAX = re.compile(f"[{TYPOGRAPHIC_QUOTES}]|--%|<<")
_MCP_TOOL = re.compile(r"mcp__hcom__([a-z]+)")
_AS_COMMAND = {"inbox": "listen", "wait": "listen"}


def plain_call(command: str) -> list[str] | None:
    """The arguments, if `command` is hcom alone, with literal words or a quoted heredoc."""
    found = len(command) <= MAX_COMMAND and _PLAIN_CALL.fullmatch(command.strip())
    if not found or (found["end"] and found["end"] in found["body"].split("\n")):
        return None
    return shlex.split(found["call"])[1:]


def is_plain_in_powershell(command: str) -> bool:
    """Whether it is a plain call there too."""
    return bool(plain_call(command)) and not _POWERSHELL_SYNTAX.search(command)


def of_mcp_tool(name: str) -> str:
    """The command by which `auto_approve` knows one of hcom's MCP tools, or '' for any other."""
    ours = _MCP_TOOL.match(name)
    return f"hcom {_AS_COMMAND.get(ours[1], ours[1])}" if ours else ""


def is_safe(command: str) -> bool:
    """Whether `auto_approve` covers it."""
    args = plain_call(command)
    if not args or (platform.WINDOWS and not is_plain_in_powershell(command)):
        return False
    rest = [word for word in args[1:] if word != "--json"]
    if args[0] == "relay":
        return rest in ([], ["status"])
    if args[0] == "config":
        key = keys.BY_NAME.get(keys.normalize(rest[0])) if rest else None
        hidden = key is None or key.secret or key is keys.RELAY_ID
        return not rest or rest[1:] == ["--info"] or (len(rest) == 1 and not hidden)
    if form := SAFE_FORMS.get(args[0]):
        return bool(re.fullmatch(form, "".join(f" {word}" for word in args[1:])))
    return args[0] in SAFE_COMMANDS


def as_subagent(command: str, subagent: str) -> str:
    """`command`, changed so that hcom knows which subagent runs it, or '' if it has no hcom.

    A flag keeps the user's permission rules matching, which a variable in front would not.
    """
    calls = len(re.findall(r"""(?<![\w.-])hcom["')`]* +[a-z]""", command))
    first = re.match(r"\s*hcom +(?:board +)?[a-z]+(?= |$)", command)
    if not calls or not re.fullmatch(r"[\w-]+", subagent):
        return ""
    if first and (calls == 1 or plain_call(command)):
        return f"{first[0]} {SUBAGENT_FLAG}{subagent}{command[first.end() :]}"
    return f"export {SUBAGENT_VARIABLE}={subagent}; {command}"
