"""The files that a hook's command names. Where one is missing, the hook fails and blocks nothing.

No shell is asked, so any word that is the path of a file counts.
"""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hcom.tools.restraints import Restraint

# What a hook writes to is no part of it.
_OUTPUT = re.compile(r""">>?\s*("[^"]*"|'[^']*'|[^\s;&|)"'])+""")
# A variable or a command that begins a path is taken for the project's folder.
_FOLDER = re.compile(r"""(\$\([^)]*\)|\$\{[^}]*\}|\$[\w:]+|`[^`]*`|%\w+%)["']?[/\\]""")
_BETWEEN_WORDS = re.compile(r"""[\s;&|<>()=`"']+""")


def named_by(limits: Iterable[Restraint], folders: Sequence[Path]) -> Iterator[Restraint]:
    """Each as it is in the first of `folders` that has it."""
    for limit in limits:
        words = dict.fromkeys(word for command in limit.commands for word in _words(command))
        # The command may change to a folder that it names.
        inner = [at / word for at in folders for word in words if os.path.isdir(at / word)]
        for word in words:
            paths = (at / word for at in (*folders, *inner))
            if path := next(filter(os.path.isfile, paths), None):
                yield from _as_it_is(word, os.path.normpath(path))


def of_project(limits: Iterable[Restraint], folders: Sequence[Path]) -> Iterator[Restraint]:
    """Without those elsewhere, such as an interpreter, which may well differ between devices."""
    found = named_by(limits, folders)
    return (each for each in found if any(map(Path(each.where).is_relative_to, folders)))


def _words(command: str) -> list[str]:
    command = _FOLDER.sub("", _OUTPUT.sub(" ", command))
    words = [command, *_BETWEEN_WORDS.split(command)]
    with contextlib.suppress(ValueError):
        words += shlex.split(command)
    return [each for each in words if each]


def _as_it_is(word: str, path: str) -> Iterator[Restraint]:
    with contextlib.suppress(OSError):
        content = Path(path).read_bytes().replace(b"\r\n", b"\n")  # As each clone has them.
        yield Restraint(path, [word, hashlib.sha256(content).hexdigest()])
        if os.access(path, os.X_OK):
            yield Restraint(path, [word, "executable"])
