"""Invalid UTF-8, NaN and wrong types, in every argument of every front end."""

import itertools
import json
import math
import subprocess

import pytest

import hcom as api
from hcom.mcp import session  # noqa: F401  It fills the table.
from hcom.mcp.table import TOOLS
from tests.brokers import program
from tests.test_mcp import call, opened

BAD = b"caf\xe9"
UNFIT = ("caf\udce9", math.nan, math.inf, 10**400, BAD, object(), [None], {"a": 1}, 1.5)


@pytest.fixture
def item(hcom, monkeypatch):
    subprocess.run([program("git"), "init", "-q", hcom.home / "repo"], check=True)
    hcom.home /= "repo"
    hcom.enter()
    hcom("connect")
    hcom.join("nova")
    monkeypatch.setenv("HCOM_DIR", str(hcom.dir))
    return hcom.json("board", "add", "an item")["id"]


def test_the_api_refuses_them_in_its_own_words(item):
    calls = {
        api.send: {"text": "hi", "to": "nova", "intent": None, "reply_to": None, "thread": None},
        api.send_many: {"texts": ["hi"], "to": "nova", "intent": None, "thread": None},
        api.listen: {"timeout": 0, "limit": 1},
        api.receipts: {"event_id": 1},
        api.list: {"address": None},
        api.join: {"name": "luna", "tag": None},
        api.events: dict.fromkeys(("type", "agent", "sender")) | {"last": 1},
        lambda name: api.Participant(name).listen(0): {"name": "nova"},
    }
    fit = {("timeout", math.inf), ("timeout", 1.5)}
    for function, good in calls.items():
        for name, value in itertools.product(good, UNFIT):
            if (name, value) in list(fit) or (name == "texts" and isinstance(value, dict)):
                continue
            with pytest.raises(api.HcomError) as caught:
                function(**good | {name: value})
            assert "unexpectedly" not in str(caught.value), (name, value)
            assert "keeps stopping" not in str(caught.value), (name, value)
    for wait in (math.nan, "5", 10**400):
        with pytest.raises(api.HcomError, match="wait"):
            api.send("hi", "nova", wait=wait)
    with pytest.raises(api.HcomError, match="search"):
        api.events(search=5)
    assert api.events(type="message") == []


def test_mcp_answers_each_with_an_error_and_carries_on(hcom, item):
    pipe, say = opened(hcom)
    known = {"id": item, "text": "hi", "title": "a title", "question": "why?"}
    known |= {"agent": "nova", "state": "stopped", "attach": ["missing"]}
    for tool in TOOLS.values():
        good = {name: known[name] for name in tool.schema.get("required", ())}
        for name in tool.schema.get("properties", ()):
            for value in ("caf\udce9", math.nan, 10**400, [None], {"a": 1}):
                say(call(7, tool.name, **good | {name: value}))
                line = pipe.stdout.readline()
                answer = json.loads(line)
                assert answer["id"] == 7, (tool.name, name, value)
                assert "error" in answer or answer["result"]["isError"], (tool.name, name, value)
                assert "unexpectedly" not in line


def test_the_command_line_refuses_them(hcom, item):
    for command in (
        *(
            ("send", *words)
            for words in [("@nova", BAD), (b"@" + BAD, "hi"), ("hi", "--from", BAD)]
        ),
        *(("send", "@nova", "hi", flag, BAD) for flag in ("--thread", "--name", "--wait")),
        *(("events", "sub", flag, BAD) for flag in ("--search", "--thread", "--file", "--action")),
        *(("events", flag, BAD) for flag in ("--type", "--agent", "--action")),
        *(("board", verb, BAD) for verb in ("add", "ask", "claim")),
        *(("board", "add", "a", flag, BAD) for flag in ("--list", "--heading", "--summary")),
        *((name, BAD) for name in ("list", "show", "stop", "receipts", "archive", "transcript")),
        *(("start", flag, BAD) for flag in ("--as", "--tag")),
        ("board", "note", item, BAD),
        ("events", "unsub", BAD),
        ("listen", "nan"),
        ("events", "--wait=nan"),
        (BAD,),
    ):
        outcome = hcom.run(*command, code=None)
        assert outcome.returncode in (1, 2), command
        assert outcome.stderr.startswith("hcom: "), command
    hcom("send", "@nova", "still here")
