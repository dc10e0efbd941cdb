"""Reading the shell commands that agents run: what is safe to approve, and what they send.

Approval errs towards asking. It accepts one plain call of hcom and nothing that a shell would
expand, chain or redirect.
"""

import re
import shlex

from hcom.config import keys
from hcom.tools import SEND_MARK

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
_MCP_TOOL = re.compile(r"mcp__hcom__([a-z]+)")
_AS_COMMAND = {"inbox": "listen", "wait": "listen"}
_SEPARATORS = ";&|()\n"
# The group is what to keep. shlex would begin a comment in mid-word, and eat the newline after it.
_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*+"|\\.)|(?<![^\s;&|(])#[^\n]*""", re.DOTALL)
_ECHO = re.compile(rf"\becho .{{0,6}}{SEND_MARK}")
# Where what a shell prints may begin to differ from what was written.
_EXPANDS = re.compile(r"[$`\\\n*?~{\[]")


def plain_call(command: str) -> list[str] | None:
    """The arguments, if `command` is hcom alone, with literal words or a quoted heredoc."""
    found = len(command) <= MAX_COMMAND and _PLAIN_CALL.fullmatch(command.strip())
    if not found or (found["end"] and found["end"] in found["body"].split("\n")):
        return None
    return shlex.split(found["call"])[1:]


def of_mcp_tool(name: str) -> str:
    """The command by which `auto_approve` knows one of hcom's MCP tools, or '' for any other."""
    ours = _MCP_TOOL.match(name)
    return f"hcom {_AS_COMMAND.get(ours[1], ours[1])}" if ours else ""


def is_safe(command: str) -> bool:
    """Whether `auto_approve` covers it."""
    args = plain_call(command)
    if not args:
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
    calls = len(re.findall(r"(?:^|[\s;&|(`/])hcom +[a-z]", command))
    first = re.match(r"\s*hcom +(?:board +)?[a-z]+(?= |$)", command)
    if not calls or not re.fullmatch(r"[\w-]+", subagent):
        return ""
    if first and (calls == 1 or plain_call(command)):
        return f"{first[0]} {SUBAGENT_FLAG}{subagent}{command[first.end() :]}"
    return f"export {SUBAGENT_VARIABLE}={subagent}; {command}"


def echoed_messages(command: str) -> list[str]:
    """The text of each `echo "HCOM_SEND:text"`, as written. One that goes to a file is not sent."""
    if SEND_MARK not in command or len(command) > MAX_COMMAND:
        return []
    lexer = shlex.shlex(
        _COMMENT.sub(r"\1", command), posix=True, punctuation_chars=f"{_SEPARATORS}<>"
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.startswith("<<"):  # What follows is a document, not commands.
                commands.pop()
                break
            if word and not word.strip(_SEPARATORS):
                commands[-1] += [">"] if word == "|" else []
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [
        " ".join(words[1:]).removeprefix(SEND_MARK).strip()
        for words in commands
        if words[:1] == ["echo"] and "".join(words[1:2]).startswith(SEND_MARK)
        if not {">", ">>"} & set(words)
    ]


def printed_messages(command: str, output: str) -> list[str] | None:
    """The `echoed_messages` that `output` shows to have run, as only one of `a && b || c` does.

    None if one was meant and none can be told to have run. The output supplies no text.
    """
    written = echoed_messages(command)
    if ran := [words for words in written if _was_printed(words, output)]:
        return ran
    return None if written or (_ECHO.search(command) and _was_printed("$", output)) else []


def _was_printed(words: str, output: str) -> bool:
    literal, *rest = _EXPANDS.split(words, 1)
    # A refusal may quote the command, where a quote or a space comes before the mark.
    line = rf"(?<![\"' ]){SEND_MARK}\s*{re.escape(literal.rstrip())}{'' if rest else ' *$'}"
    return bool(re.search(line, output, re.MULTILINE))
