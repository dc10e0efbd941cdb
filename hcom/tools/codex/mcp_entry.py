"""hcom's MCP server in Codex's config.toml. A server of that name that the user added is theirs."""

import codecs
import contextlib
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w
import tomlkit
from tomlkit.items import InlineTable

from hcom.errors import HcomError
from hcom.tools import own_command
from hcom.tools.codex.launching import inline
from hcom.tools.installing import Content, Patch

# TOML has no comments inside an inline table, so the mark is a variable that nothing reads.
MARK = {"HCOM_ADDED_BY": "hcom hooks add"}
_HEADER = re.compile(r"""\s*\[[\w\s."'\[-]""")
_OUR_HEADER = re.compile(r"""\s*\[\s*["']?mcp_servers["']?\s*\.\s*["']?hcom["']?\s*[.\]]""")
_COMMENT = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^"'#])*+(#.*)""", re.DOTALL)


def mcp_patch(path: Path, server: dict[str, Any]) -> Patch:
    def change(old: Content, *, wanted: bool) -> bytes:
        source = (old or b"").decode("utf-8-sig")
        mark = codecs.BOM_UTF8 if (old or b"").startswith(codecs.BOM_UTF8) else b""
        document = tomlkit.parse(source)
        try:
            servers = document.get("mcp_servers", {})
            found = servers.get("hcom")
            ours = found is not None and MARK.items() <= found.get("env", {}).items()
        except AttributeError:
            raise ValueError("its mcp_servers are not laid out as Codex documents") from None
        if wanted and found is not None and not (ours or own_command.runs_mcp(found)):
            raise HcomError(
                f"[mcp_servers.hcom] in {path} is not hcom's, and is left as it is. "
                "hcom needs its name: rename it."
            )
        if ours and not wanted:
            del servers["hcom"]
            return mark + _keeping_comments(source, document.as_string()).encode()
        if ours and _is_stale(found, server):
            # What else is there is the user's choice.
            found["command"], found["args"] = server["command"], server["args"]
        elif found is None and wanted:
            entry = server | {"env": MARK}
            if isinstance(servers, InlineTable):
                servers["hcom"] = tomlkit.value(inline(entry))
            else:
                added = "\n" + tomli_w.dumps({"mcp_servers": {"hcom": entry}})
                newline = "\r\n" if "\r\n" in source else "\n"
                return (old or b"") + added.replace("\n", newline).encode()
        else:
            return old or b""
        return mark + document.as_string().encode()

    return Patch(path, lambda old: change(old, wanted=True), lambda old: change(old, wanted=False))


def _is_stale(found: Any, server: dict[str, Any]) -> bool:
    command = found.get("command"), found.get("args")
    ours = own_command.arguments(*command) == ["mcp"]
    return ours and command != (server["command"], server["args"])


def _keeping_comments(source: str, without_ours: str) -> str:
    """tomlkit takes all comments up to the next table with a table, so ours goes line by line."""
    kept: list[str] = []
    inside = False
    for line in source.splitlines(keepends=True):
        if _HEADER.match(line):
            inside = bool(_OUR_HEADER.match(line))
        if not inside or line.lstrip()[:1] in ("", "#"):
            kept.append(line)
        elif comment := _COMMENT.match(line):
            kept.append(comment[1])
        elif _OUR_HEADER.match(line) and kept and not kept[-1].strip():
            kept.pop()  # The blank line that came with it.
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if _settings("".join(kept)) == _settings(without_ours):
            return "".join(kept)
    return without_ours  # It was an inline table, which holds no comments.


def _settings(source: str) -> dict[str, Any]:
    return {"mcp_servers": {}} | tomllib.loads(source)
