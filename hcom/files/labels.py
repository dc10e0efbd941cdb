"""Turning a name that anyone may have chosen into one that is harmless on every system."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

# Bytes. File systems allow 255, and a number may be added.
MAX_NAME = 200
MAX_SUFFIX = 20

_FORBIDDEN = re.compile(r'[<>:"/\\|?*]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|\Z)", re.I)
# Git runs what the config and hooks in such a folder say. GIT~1 is its short name on Windows.
_GIT = re.compile(r"\.git|git~\d", re.I)


def harmless(label: str) -> str:
    """One part of a path: no separator, no way up, no device, and nothing invisible."""
    name = "".join(each if each.isprintable() else "_" for each in _FORBIDDEN.sub("_", label))
    stem, suffix = _split(name)
    stem = stem.encode()[: MAX_NAME - len(suffix.encode())].decode(errors="ignore")
    name = (stem + suffix).lstrip(" ").rstrip(" .") or "file"
    return f"_{name}" if _DEVICE.match(name) or _GIT.fullmatch(name) else name


def visible(label: str) -> str:
    """As `harmless`, and neither an option nor a dotfile, which programs read as their settings."""
    name = harmless(label)
    return f"_{name}" if name.startswith((".", "-")) else name


def is_in_git(path: Path) -> bool:
    """Whether it is a `.git`, or beneath one, under any spelling that leads there."""
    return any(_GIT.fullmatch(part.rstrip(" .")) for part in path.parts)


def variants(name: str) -> Iterator[str]:
    """`a.txt`, `a-2.txt`, `a-3.txt` and so on."""
    stem, suffix = _split(name)
    yield name
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))


def folded(name: str) -> str:
    """The same for two names that some file system takes for one."""
    return unicodedata.normalize("NFD", name).casefold()


def _split(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.rpartition(".")
    if stem.lower().endswith(".tar"):
        stem, suffix = stem[:-4], f"{stem[-3:]}.{suffix}"
    return (stem, dot + suffix) if stem and len(suffix) < MAX_SUFFIX else (name, "")
