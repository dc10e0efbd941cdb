"""hcom's MCP server in Codex's config.toml. A server of that name that the user added is theirs."""

from pathlib import Path
from typing import Any

import tomli_w
import tomlkit
from tomlkit.items import InlineTable

from hcom.tools.codex.launching import inline
from hcom.tools.installing import Content, Patch

# TOML has no comments inside an inline table, so the mark is a variable that nothing reads.
MARK = {"HCOM_ADDED_BY": "hcom hooks add"}


def mcp_patch(path: Path, server: dict[str, Any]) -> Patch:
    def change(old: Content, *, wanted: bool) -> bytes:
        source = (old or b"").decode("utf-8-sig")
        document = tomlkit.parse(source)
        try:
            servers = document.get("mcp_servers", {})
            found = servers.get("hcom")
            ours = found is not None and MARK.items() <= found.get("env", {}).items()
        except AttributeError:
            raise ValueError("its mcp_servers are not laid out as Codex documents") from None
        if ours and not wanted:
            del servers["hcom"]
        elif ours and found["command"] != server["command"]:
            found["command"] = server["command"]  # What else is there is the user's choice.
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
        return document.as_string().encode()

    return Patch(path, lambda old: change(old, wanted=True), lambda old: change(old, wanted=False))
