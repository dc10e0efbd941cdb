"""Command lines for Windows' two shells, in which users' text stays text.

These are plain functions of text and files, so they are tested on any system.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from hcom.errors import HcomError
from hcom.platform.programs import find_program

# PowerShell takes typographic quotes for plain ones.
TYPOGRAPHIC_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e"
_SINGLE = f"'{TYPOGRAPHIC_QUOTES[:4]}"
_WORD = re.compile(rf"'((?:[^{_SINGLE}]|[{_SINGLE}]{{2}})*+)'|([\w-]+)")
_BATCH = (".cmd", ".bat")
# The last line of the script that npm, pnpm or yarn writes for a program.
_SHIM = re.compile(r'((?: +--[\w=-]+)*) *"%~?dp0%?\\([^"]+)" +%\*')


def powershell_line(argv: Sequence[str]) -> str:
    def quoted(word: str) -> str:
        plain = re.fullmatch(r"(--)?[A-Za-z]+", word)
        return word if plain else "'" + re.sub(f"[{_SINGLE}]", r"\g<0>\g<0>", word) + "'"

    return " ".join(["&", *map(quoted, argv)])


def bash_or_powershell_line(argv: Sequence[str]) -> str:
    """To PowerShell a first word that begins with a quote is a string, so only parts are quoted."""

    def quoted(odd: re.Match[str]) -> str:
        return f'"{odd[0]}"' if odd[0][0] in _SINGLE else f"'{odd[0]}'"

    odd = rf"[{_SINGLE}]+|[^\w:/.{_SINGLE}-]+"
    return " ".join(re.sub(odd, quoted, word.replace("\\", "/")) for word in argv)


def powershell_words(line: str) -> list[str]:
    """The words from which `powershell_line` made this line, or none."""
    found = (one[2] or one[1] for one in _WORD.finditer(line))
    words = [re.sub(f"([{_SINGLE}]).", r"\1", word) for word in found]
    return words if powershell_line(words) == line else []


def without_cmd(argv: Sequence[str], search_path: str | None) -> list[str]:
    """`argv`, with a batch file replaced by what it would run.

    cmd runs a batch file's arguments as commands, and no quoting passes all text through it.
    """
    program, arguments = Path(argv[0]), argv[1:]
    if program.suffix.lower() not in _BATCH:
        return list(argv)
    if shim := _SHIM.search(program.read_text("utf-8", "replace")):
        target = program.parent.joinpath(*shim[2].split("\\"))
        if target.suffix.lower() == ".exe":
            return [str(target), *arguments]
        folders = (str(program.parent), search_path)
        node = next(filter(None, (find_program("node", path=each) for each in folders)), "")
        if node and target.suffix in (".js", ".mjs", ".cjs", ""):
            program, arguments = Path(node), [*shim[1].split(), str(target), *arguments]
            if program.suffix.lower() not in _BATCH:
                return [node, *arguments]
    if any(re.search(r'["%!^&|<>()\r\n]', word) for word in arguments):
        raise HcomError(
            f"{program} is a batch file, which would run parts of these arguments as commands. "
            "Install that program with npm or its own installer."
        )
    return list(argv)
