"""Finding the messages that an agent sends with `echo "HCOM_SEND:text"`.

The text comes from the command as it was written. Its output only tells which echo ran.
"""

import re
import shlex

from hcom.tools import SEND_MARK
from hcom.tools.shell import MAX_COMMAND

_SEPARATORS = ";&|()\n"
# The group is what to keep. shlex would begin a comment in mid-word, and eat the newline after it.
_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*+"|\\.)|(?<![^\s;&|(])#[^\n]*""", re.DOTALL)
_ECHO = re.compile(rf"\becho .{{0,6}}{SEND_MARK}")
# Where what a shell prints may begin to differ from what was written.
_EXPANDS = re.compile(r"[$`\\\n*?~{\[]")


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
    start = rf"{SEND_MARK}(?<![\"' ]{SEND_MARK})"
    said = rf"\s*+{re.escape(literal.strip())}" if literal.strip() else ""
    line = start + said + ("" if rest else " *+$")
    return bool(re.search(line, output, re.MULTILINE))
