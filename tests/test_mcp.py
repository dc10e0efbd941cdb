import json
import subprocess

import anyio
from mcp import Client, StdioServerParameters

from tests.devices import HCOM, until


def with_client(device, scenario, *args):
    async def main():
        server = StdioServerParameters(
            command=str(HCOM), args=["mcp", *args], env=device.env, cwd=device.home
        )
        async with Client(server) as client:
            await scenario(client)

    anyio.run(main)


def test_the_official_client_can_use_every_chat_tool(hcom):
    hcom.join("luna")

    async def scenario(client):
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools >= {"send", "inbox", "wait", "list", "events"}
        assert (await client.call_tool("list")).structured_content["you"] == "nova"
        sent = await client.call_tool("send", {"text": "use @dataclass", "to": ["luna"]})
        assert sent.structured_content["recipients"] == [{"name": "luna", "state": "arrived"}]
        assert hcom.mail("luna")[0]["from"] == "nova"
        reply = hcom.json("send", "@nova", "--name", "luna", "done")["event_id"]
        assert "luna -> nova: done" in (await client.call_tool("wait")).content[0].text
        until(lambda: hcom.states(reply) == {"nova": "delivered"})
        assert (await client.call_tool("inbox")).content[0].text == "No messages."
        found = await client.call_tool("events", {"search": "dataclass"})
        assert len(found.structured_content["events"]) == 1
        found = await client.call_tool("events", {"id": reply})
        assert [each["id"] for each in found.structured_content["events"]] == [reply]
        for bad in ({"to": ["lnua"]}, {"to": []}, {"too": ["luna"]}):
            assert (await client.call_tool("send", {"text": "x", **bad})).is_error
        assert hcom.mail("luna", wait=0) == []

    with_client(hcom, scenario, "--as", "nova")
    assert "nova" in hcom.agents()


def test_a_nameless_client_is_never_the_human_and_outlives_the_daemon(hcom):
    async def scenario(client):
        name = (await client.call_tool("list")).structured_content["you"]
        hcom.kill_daemon()
        await client.call_tool("send", {"text": "@bigboss hello"})
        assert hcom.mail()[0]["from"] == name != "bigboss"

    with_client(hcom, scenario)
    until(lambda: not hcom.agents())


def test_a_cancelled_wait_takes_no_mail_and_junk_is_answered(hcom):
    pipe = hcom.spawn("mcp", "--as", "nova", stdin=subprocess.PIPE, bufsize=1)

    def say(method, params, **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
        print(json.dumps(message), file=pipe.stdin)

    about = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
    say("initialize", hello, id=1)
    assert json.loads(pipe.stdout.readline())["result"]["serverInfo"]["name"] == "hcom"
    say("notifications/initialized", {})
    print("not json", file=pipe.stdin)
    assert json.loads(pipe.stdout.readline())["error"]["code"] == -32700
    say("tools/call", {"name": "wait"}, id=2)
    until(lambda: hcom.agents()["nova"]["status"] == "waiting")
    hcom.kill_daemon()
    until(lambda: hcom.agents()["nova"]["status"] == "waiting")
    say("notifications/cancelled", {"requestId": 2})
    until(lambda: hcom.agents()["nova"]["status"] == "idle")
    hcom("send", "@nova", "kept")
    say("tools/call", {"name": "inbox"}, id=3)
    answer = json.loads(pipe.stdout.readline())
    assert (answer["id"], answer["result"]["structuredContent"]["messages"][0]["text"]) == (
        3,
        "kept",
    )
    pipe.stdin.close()
    assert pipe.wait() == 0
