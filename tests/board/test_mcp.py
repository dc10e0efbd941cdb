from tests.board.rig import Repo
from tests.test_mcp import with_client


def test_an_mcp_client_works_the_board_as_its_agent(hcom):
    Repo.new(hcom.home)
    hcom.enter()
    hcom("connect")

    async def scenario(client):
        async def call(tool, **arguments):
            result = await client.call_tool(f"board_{tool}", arguments)
            assert not result.is_error, result
            return result.content[0].text

        item = (await call("add", title="Fix it", list="bugs", summary="It is broken")).split()[2]
        assert "It is broken" in await call("claim", id=item)
        await call("release", id=item, note="Too hard")
        await call("note", id=item, text="Easy after all")
        await call("set", id=item, heading="Now")
        await call("ask", question="Ship it?", about=item)
        assert "1 for you · 1 ready" in await call("show")
        hcom("connect", "--project", "other", cwd=Repo.new(hcom.home.parent / "other"))
        refused = await client.call_tool("board_show", {"project": "other"})
        assert refused.is_error and "another project" in refused.content[0].text
        await call("tick", id=item)
        assert "Easy after all" in await call("show", what=item)
        assert (await client.call_tool("board_claim", {"id": item})).is_error
        shown = hcom.json("show", item)
        assert (shown["state"], shown["list"], shown["heading"]) == ("done", "bugs", "Now")
        assert {shown["added_by"], *(note["by"] for note in shown["notes"])} == {"nova"}

        first = (await call("add", title="First")).split()[2]
        second = (await call("add", title="Second", after=[first])).split()[2]
        assert f"for nova · after {first}" in await call("assign", id=second, agent="nova")
        assert "First" in await call("next")
        assert "Nothing claimed" in await call("next")
        await call("set", id=second, not_after=[first])
        assert "Second" in await call("next", seconds=30)

        hcom.join("luna")
        made = await client.call_tool("events_sub", {"agent": "luna", "state": "stopped"})
        assert "When luna is stopped, tell you." in made.content[0].text
        hcom("stop", "luna")
        waited = await client.call_tool("events_wait", {"agent": "luna", "state": "stopped"})
        assert waited.content[0].text == "luna has stopped."
        assert "luna has stopped." in (await client.call_tool("inbox", {})).content[0].text

    with_client(hcom, scenario, "--as", "nova")
