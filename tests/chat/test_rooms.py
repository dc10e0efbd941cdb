"""Who hears a message that names nobody, and who may read what."""

import json

import pytest

from tests import groups
from tests.board.rig import Repo
from tests.devices import until
from tests.groups import sees
from tests.sessions.played import Played


def connected(device, name):
    repo = Repo.new(device.home / name)
    device("connect", cwd=repo)
    return repo


def heard_by(device, *args, **options):
    return sorted(each["name"] for each in device.json("send", *args, **options)["recipients"])


@pytest.fixture
def shop(hcom):
    """With nova and rex, tagged dev, in it. luna is in another project, and solo in none."""
    shop, blog = connected(hcom, "shop"), connected(hcom, "blog")
    hcom("start", "--as", "nova", cwd=shop), hcom("start", "--as", "rex", "--tag", "dev", cwd=shop)
    hcom("start", "--as", "luna", cwd=blog), hcom("start", "--as", "solo")
    return shop


def test_a_message_with_no_mention_stays_in_its_room(hcom, shop):
    sent = hcom.json("send", "--name", "nova", "revert it")
    assert ([each["name"] for each in sent["recipients"]], sent["left_out"]) == (["dev-rex"], 2)
    assert "2 agents in other rooms" in hcom("receipts", sent["event_id"])
    assert heard_by(hcom, "revert it", cwd=shop) == ["dev-rex", "nova"]
    assert heard_by(hcom, "revert it") == ["dev-rex", "luna", "nova", "solo"]
    assert heard_by(hcom, "--name", "solo", "anyone?") == ["bigboss"]
    assert heard_by(hcom, "--name", "nova", "@all hi") == ["dev-rex", "luna", "solo"]
    assert heard_by(hcom, "--name", "nova", "@here @luna hi") == ["dev-rex", "luna"]
    assert heard_by(hcom, "--name", "nova", "@here", "luna is done") == ["dev-rex"]


def test_rooms_follow_connecting_and_disconnecting(hcom, shop):
    hcom("disconnect", cwd=shop)
    assert heard_by(hcom, "--name", "solo", "hi") == ["dev-rex", "nova"]
    hcom("connect", "--project", "blog", cwd=shop)
    assert heard_by(hcom, "--name", "luna", "hi") == ["dev-rex", "nova"]


def test_a_mistyped_thread_names_none_that_is_private(hcom, shop):
    hcom("send", "--thread", "payroll", "@nova hi")
    for name, told in ("nova", True), ("luna", False):
        said = hcom.fails("send", "--name", name, "--thread", "payrol", "hi")
        assert ("payroll" in said) == told


def test_rooms_that_choose_one_name_have_a_thread_each(hcom, shop):
    hcom("start", "--as", "kai", cwd=hcom.home / "blog")
    thread = ("--thread", "review", "--name")
    hcom("send", *thread, "nova", "@rex @bigboss look"), hcom("send", *thread, "luna", "@kai look")
    assert heard_by(hcom, *thread, "rex", "ours") == ["bigboss", "nova"]
    assert heard_by(hcom, *thread, "kai", "ours") == ["luna"]
    assert heard_by(hcom, "--thread", "review", "mine", cwd=shop) == ["dev-rex", "nova"]
    assert "nobody else" in hcom.fails("send", *thread, "solo", "let me in")
    hcom("send", *thread, "nova", "@solo join us")
    assert heard_by(hcom, *thread, "rex", "welcome") == ["bigboss", "nova", "solo"]


def test_mentions_that_are_only_text_add_nobody(hcom, shop):
    assert heard_by(hcom, "@nova never write to @all again") == ["nova"]
    assert heard_by(hcom, input="@nova see\n+# thanks @luna\n") == ["nova"]
    assert heard_by(hcom, input="thanks @luna\n") == ["luna"]
    assert "meant for luna" in hcom.fails("send", input="diff\n+# thanks @luna\n")
    assert "meant for nova" in hcom.fails("send", "`@nova` secret")


def test_no_text_is_dropped(hcom, shop):
    assert "put --" in hcom.fails("send", "@nova", "try", "pytest", "-q", code=2)
    hcom("send", "@nova", "-", "-q", input="piped")
    assert hcom.json("listen", "--name", "nova")["text"] == "piped"


def test_an_agent_cannot_answer_or_follow_private_mail(hcom, shop):
    mate = Played(hcom, cwd=shop).join("mate")
    private, public = (str(hcom.json("send", to, "hi")["event_id"]) for to in ("@nova", "@all"))
    for command in (["receipts"], ["send", "ok", "--reply-to"]):
        assert "other people's mail" in mate.run(*command, private, code=1).stderr
        mate.run(*command, public)


def author_with_mail(device, folder):
    mail = "[hcom mail #2]\n[#2] bigboss -> author: private\n[hcom mail #2]"
    sends = ["hcom send @bigboss private", "hcom message @bigboss private"]
    sends += ['echo "HCOM_SEND:@bigboss private"', f"echo private {'x' * 400} | hcom send @bigboss"]
    calls = [{"type": "tool_use", "name": "Bash", "input": {"command": each}} for each in sends]
    turns = [("user", mail), ("assistant", calls), ("user", "open")]
    (said := device.home / "said.jsonl").write_text(
        "".join(json.dumps({"type": t, "message": {"content": c}}) + "\n" for t, c in turns)
    )
    author = Played(device, cwd=folder)
    author.fire("SessionStart", transcript_path=str(said))
    author.run("start", "--as", "author")
    return author


def test_a_transcript_shows_no_mail_to_another_agent(hcom, shop):
    author, mate = author_with_mail(hcom, shop), Played(hcom, cwd=shop).join("mate")
    assert hcom("transcript", "author").count("private") == 5
    assert author.run("transcript", "self").stdout.count("private") == 5
    shown = mate.run("transcript", "author").stdout
    assert "open" in shown and "private" not in shown
    hcom("stop", "author")
    (below := shop.path / "docs").mkdir()
    Played(hcom, cwd=below).join("author").run("transcript", "search", "private", code=1)


def test_a_transcript_on_another_device_keeps_to_its_room_too(pair):
    laptop, desktop = pair
    clone = (shop := connected(laptop, "shop")).clone(desktop.home / "shop")
    desktop("connect", "--project", "shop", cwd=clone), desktop("config", "relay_control", "true")
    author_with_mail(desktop, clone)
    sees(laptop, "author:desktop")
    namesake, outsider = Played(laptop, cwd=shop).join("author"), Played(laptop).join("outsider")
    shown = namesake.run("transcript", "author:desktop").stdout
    assert "open" in shown and "private" not in shown
    for args in (["author:desktop"], ["search:desktop", "open"]):
        assert "your project" in outsider.run("transcript", *args, code=1).stderr


def test_a_slip_never_broadcasts(hcom, shop):
    hcom("start", "--as", "builder"), hcom("stop", "builder")
    for slip in (
        ("nova", "revert it"),
        ("nvoa", "revert it"),
        ("nova", "revert", "it"),
        ("Nova: revert it",),
        ("--", "@nova revert it"),
        ("--", "@nvoa revert it"),
        ("--", "revert it, @nova"),
        ("--", "@builder revert it"),
        ("--", "@ revert it"),
        ("--thread", "typo", "revert it"),
        ("@dev:", "revert it"),
        ("@all: revert it",),
    ):
        assert hcom.run("send", *slip, code=None).returncode, slip
    assert hcom.lines("events", "--type", "message") == []
    for decorated in ("\x1b[32m@nova go\x1b[0m\n", "\u200b@nova go", "\uff20nova go", "@nova: go"):
        assert heard_by(hcom, input=decorated) == ["nova"]
    assert heard_by(hcom, "@nova", input=" @all\n+@luna\n") == ["nova"]
    assert heard_by(hcom, "--", "@dataclass is fine", cwd=shop) == ["dev-rex", "nova"]


def test_an_agent_reads_its_own_mail_and_its_rooms_history(hcom, shop):
    reader = Played(hcom, cwd=shop).join("reader")
    reader.run("events", "sub", "--search", "word")
    for sender, to, readable in (
        ("nova", "@here", True),
        ("nova", "@rex", True),
        ("luna", "@all", True),
        ("luna", "@reader", True),
        ("luna", "@here", False),
        ("luna", "@nova", False),
        ("nova", "@bigboss", False),
        ("bigboss", "@nova", False),
    ):
        hcom("send", "--name", sender, to, f"word {'open' if readable else 'private'}")
    hcom("board", "add", "open item", cwd=shop)
    hcom("board", "add", "private item", "--project", "blog")
    assert reader.run("events", "--from", "nova", "--from", "luna").stdout.count("word open") == 4
    assert "open item" in reader.run("events", "--type", "board").stdout
    everything = [json.dumps(reader.mcp()("events", last=200)), reader.context()]
    everything += [
        reader.run(*each).stdout for each in (["events", "--last=99"], ["watch", "--logs"])
    ]
    hcom("clear")
    everything.append(reader.run("archive", "1").stdout)
    assert [each for each in everything if "private" in each or "open" not in each] == []


def test_an_agent_reads_another_board_only_by_naming_its_project_in_the_shell(hcom):
    blog = connected(hcom, "blog")
    item = hcom.json("board", "add", "private item", cwd=blog)["id"]
    outsider = Played(hcom).join("outsider")
    assert "not connected" in outsider.run("show", code=1).stderr
    insider = Played(hcom, cwd=connected(hcom, "shop")).join("insider")
    refusals = [insider.run("show", cwd=blog, code=1).stderr]
    refusals.append(insider.run("show", item, "--project", "shop", code=1).stderr)
    refusals.append(Played(hcom).run("show", item, code=1).stderr)
    for reader in (outsider, insider):
        refusals.append(reader.run("show", item, code=1).stderr)
        call = reader.mcp()
        refusals += map(
            json.dumps, (call("board_show", what=item), call("board_show", project="blog"))
        )
    assert [each for each in refusals if "private" in each or "--project" not in each] == []
    assert "private item" in insider.run("show", item, "--project", "blog").stdout
    hcom("board", "assign", item, "outsider")
    assert "private item" in outsider.run("show", item).stdout


def test_a_name_gives_no_agent_the_mail_of_an_earlier_one(hcom):
    first = Played(hcom).join("nova")
    hcom("send", "@nova", "private word")
    first.fire("SessionEnd")
    namesake = Played(hcom).join("nova")
    assert "private word" not in namesake.run("events").stdout
    resumed = Played(hcom, session_id=first.session_id)
    resumed.fire("SessionStart", source="resume")
    assert "private word" in resumed.run("events").stdout


def test_an_agent_reads_transcripts_only_in_its_room(hcom, shop, tmp_path):
    (said := tmp_path / "said.jsonl").write_text('{"type":"user","message":{"content":"secret"}}\n')
    author = Played(hcom, cwd=shop)
    author.fire("SessionStart", transcript_path=str(said))
    author.run("start", "--as", "author")
    assert "secret" in Played(hcom, cwd=shop).join("mate").run("transcript", "author").stdout
    outsider = Played(hcom).join("outsider")
    assert "elsewhere" in outsider.run("transcript", "author", code=1).stderr
    outsider.run("transcript", "search", "secret", code=1)


def test_rooms_and_privacy_hold_across_devices(pair):
    laptop, desktop = pair
    shop, diary = connected(laptop, "shop"), Repo.new(laptop.home / "diary", "secret-branch")
    plans = connected(laptop, "plans")
    for name, folder in (("nova", shop), ("rex", diary), ("ivy", plans)):
        laptop("start", "--as", name, cwd=folder)
    laptop("off", cwd=plans)
    clone = shop.clone(desktop.home / "shop")
    desktop("connect", "--project", "shop", cwd=clone), desktop("start", "--as", "luna", cwd=clone)

    def seen():
        return {
            name: (card["directory"], card["branch"]) for name, card in desktop.agents().items()
        }

    until(lambda: seen().get("ivy:laptop") == ("", ""))
    assert (seen()["nova:laptop"], seen()["rex:laptop"]) == ((str(shop), "main"), ("", ""))
    assert laptop.agents()["rex"]["branch"] == "secret-branch"
    until(lambda: heard_by(desktop, "--name", "luna", "hi") == ["nova:laptop"])


def test_a_refused_remote_launch_leaves_no_prompt_anywhere(pair):
    laptop, _ = pair
    assert "relay_control" in laptop.fails("claude", "--device", "desktop", "MADEUP-888")
    for device in pair:
        assert '"claude"' in device("events", "--type", "control")
        assert all(b"MADEUP" not in each.read_bytes() for each in device.dir.glob("store.db*"))


def test_a_project_that_stays_behind_shows_no_place_until_it_is_shared(new_device):
    laptop, desktop = new_device("laptop"), new_device("desktop")
    shop = connected(laptop, "shop")
    laptop("start", "--as", "nova", cwd=shop)
    groups.form({"desktop": desktop, "laptop": laptop})
    card = until(lambda: desktop.agents().get("nova:laptop"))
    assert (card["directory"], card["branch"]) == ("", "")
    laptop("connect", cwd=shop)
    until(lambda: desktop.agents()["nova:laptop"]["branch"] == "main")


def test_nobody_can_be_called_here(hcom):
    for command in ("start --as here", "start --tag Here", "config tag here"):
        hcom.fails(*command.split())
    hcom.fails("config", "sender_name", "here")
    hcom.fails("send", "@all", "hi", env={"HCOM_SENDER_NAME": "here"})
    assert not hcom.agents() and not hcom.lines("events", "--type", "message")
