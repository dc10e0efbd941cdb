"""An MCP server whose one tool asks for a form, and returns what it got."""

import json
import sys

FIELD = {"type": "string", "oneOf": [{"const": "s", "title": "Staging"}]}
FORM = {"message": "Where?", "requestedSchema": {"type": "object", "properties": {"env": FIELD}}}


def write(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def result(method):
    if method == "initialize":
        about = {"serverInfo": {"name": "f", "version": "1"}, "capabilities": {"tools": {}}}
        return {"protocolVersion": "2025-06-18", **about}
    if method == "tools/list":
        return {"tools": [{"name": "form", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        write(id="form", method="elicitation/create", params=FORM)
        got = json.loads(sys.stdin.readline())["result"]
        words = f"form got {got['action']} {got.get('content', {}).get('env')}."
        return {"content": [{"type": "text", "text": words}]}
    return None


if __name__ == "__main__":
    for asked in map(json.loads, sys.stdin):
        if found := result(asked.get("method")):
            write(id=asked["id"], result=found)
        elif "id" in asked:
            write(id=asked["id"], error={"code": -32601, "message": "no such method"})
