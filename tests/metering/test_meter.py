"""Counting and sharing usage, on devices in this process and on real ones."""

import json
import shutil
import uuid

import pytest

from hcom.errors import NotFound
from hcom.operations import folders, usage
from hcom.operations.context import Context
from hcom.tools.events import HookEvent, HookKind
from hcom.tools.session import Session, SessionOrigin
from tests.chat.people import computers, sync
from tests.devices import until
from tests.metering.test_readers import append, claude
from tests.sessions.played import Played
from tests.tui.driver import dashboard, in_loop


@pytest.fixture
def desks(tmp_path):
    with computers(tmp_path, "desk", "far") as made:
        yield made


def launch(site, name, path, folder=None):
    """A session of Claude Code whose transcript is at `path`."""
    session = Session(0, "claude", SessionOrigin.LAUNCH, uuid.uuid4().hex, path.stem)
    session.transcript, session.ready = str(path), True
    where = site.board.rooms.placement(str(folder or path.parent))
    site.hub.sessions.reserve(session, name, "", where)
    with site.hub.store.lock:
        site.hub.meter.on_hook(session, HookEvent(HookKind.START))
    site.hub.meter.catch_up()
    return session


def report(site, address=None):
    return usage.report(site.context(), address)


def outputs(site):
    return {each.name: each.output_tokens for each in report(site).agents}


def share(*sites):
    for site in sites:
        site.hub.meter.catch_up()
        site.hub.meter.totals.report()
    sync(*sites)


def cost(session_id, dollars):
    return {"type": "cost-state", "sessionId": session_id, "totalCostUSD": dollars}


def test_streamed_parts_subagents_and_forks_count_once(desks, tmp_path):
    desk, path = desks[0], tmp_path / "one.jsonl"
    launch(desk, "nova", path)
    (nova,) = report(desk).agents
    assert (nova.input_tokens, nova.cost_usd, nova.context_tokens) == (None, None, None)
    append(path, claude("a", 1), claude("a", 3))
    assert outputs(desk) == {"nova": 3}
    append(path, claude("a", 5), claude("b", 7))
    append(tmp_path / "one/subagents/agent-x.jsonl", claude("b", 7), claude("kid", 100))
    shutil.copy(path, fork := tmp_path / "two.jsonl")
    append(fork, claude("c", 20))
    launch(desk, "luna", fork)
    assert outputs(desk) == {"nova": 112, "luna": 20}
    (nova,) = report(desk, "nova").agents
    assert (nova.input_tokens, nova.cached_tokens, nova.context_tokens) == (30, 12, 17)
    with pytest.raises(NotFound, match="nova"):
        report(desk, "nvoa")


def test_totals_outlast_a_stop_and_go_on_after_a_resume(desks, tmp_path):
    desk, path = desks[0], tmp_path / "one.jsonl"
    first = launch(desk, "nova", path)
    append(path, claude("a"))
    desk.hub.sessions.end(first, "killed")
    append(path, cost("one", 0.5))
    (nova,) = report(desk).agents
    assert (nova.live, nova.tokens, nova.cost_shown) == (False, 15, "$0.50")
    launch(desk, "nova", path)
    append(path, claude("b"))
    (nova,) = report(desk).agents
    assert (nova.live, nova.tokens, nova.cost_shown) == (True, 30, "$0.50+")
    append(path, cost("one", 0.75))
    assert report(desk).total.cost_shown == "$0.75"


def test_a_moved_agent_is_one_agent_and_each_device_keeps_its_part(desks, tmp_path):
    (desk, far), path, copy = desks, tmp_path / "one.jsonl", tmp_path / "two.jsonl"
    before = launch(desk, "nova", path)
    append(path, claude("a"), claude("b"))
    shutil.copy(path, copy)
    far.hub.meter.pass_over("claude", path, str(copy))
    desk.hub.sessions.give_up(before, "it moved")
    launch(far, "nova", copy)
    append(copy, claude("c", 1))
    share(desk, far)
    (after,) = desk.hub.usage.living()
    with desk.hub.store.transaction():
        desk.hub.mail.held.moved(desk.hub.sessions.agent(before), after)
    assert outputs(desk) == {"nova:far": 11}
    assert [(each.device, each.output_tokens) for each in report(desk).devices] == [
        ("desk", 10),
        ("far", 1),
    ]


def test_an_item_is_charged_from_its_claim_to_its_tick(desks, tmp_path):
    (desk, far), path, folder = desks, tmp_path / "one.jsonl", tmp_path / "shop"
    folder.mkdir(), desk.connect(folder, "Shop")
    nova = desk.hub.sessions.agent(launch(desk, "nova", path, folder))
    item = desk.desk(folder).add("Streaks").id
    for output, step in ((1, "claim"), (20, "tick"), (300, "show")):
        append(path, claude(step, output))
        getattr(desk.desk(folder, nova), step)(item)
        desk.hub.meter.catch_up()
    share(desk, far)
    for site in desks:
        found = report(site)
        assert [(each.id, each.title, each.output_tokens) for each in found.items] == [
            (item, "Streaks", 20)
        ]
        assert found.total.output_tokens == 321
    outsider = far.context()
    outsider.caller.is_in_a_tool = True
    assert usage.report(outsider).items == []


def test_work_that_an_items_holder_asks_for_in_its_thread_is_charged_to_it(desks, tmp_path):
    (desk, far), path, folder = desks, tmp_path / "one.jsonl", tmp_path / "shop"
    folder.mkdir(), desk.connect(folder, "Shop")
    lead, item = desk.join("lead", folder), desk.desk(folder).add("Streaks").id
    desk.desk(folder, lead).claim(item)
    launch(far, "nova", path)
    for output, asker, thread in ((1, None, item), (20, "lead", item), (300, "lead", None)):
        sync(desk, far)
        desk.send("@nova do it", asker, intent="request", thread=thread)
        sync(desk, far)
        far.hub.meter.catch_up()
        append(path, claude(f"m{output}", output))
        far.hub.meter.catch_up()
    assert [(each.id, each.output_tokens) for each in report(far).items] == [(item, 20)]


def test_the_group_hears_only_changes_and_nothing_of_what_is_kept_from_it(desks, tmp_path):
    desk, kept, off = desks[0], tmp_path / "kept", tmp_path / "off"
    kept.mkdir(), off.mkdir(), desk.connect(kept, "Kept")
    folders.switch(Context(desk.hub, desk.caller(off)), off=True)
    desk.enter("group")
    nova = desk.hub.sessions.agent(launch(desk, "nova", kept / "one.jsonl"))
    launch(desk, "luna", off / "two.jsonl")
    desk.desk(kept, nova).claim(desk.desk(kept).add("Secret").id)
    desk.hub.meter.catch_up()
    append(kept / "one.jsonl", claude("a")), append(off / "two.jsonl", claude("b"))
    assert (outputs(desk), len(report(desk).items)) == ({"nova": 5, "luna": 5}, 1)
    share(desk), share(desk)
    assert [json.loads(body) for _, kind, body in desk.log if kind == "usage"] == [
        {"readings": [[[nova.uid, "nova"], ["", 10, 4, 5, 0, True, 15, 0]]]}
    ]


def test_a_new_member_is_told_all_that_the_group_was_and_no_more(desks, tmp_path):
    desk = desks[0]
    for name in ("before", "within"):
        agent = desk.hub.sessions.agent(launch(desk, name, tmp_path / f"{name}.jsonl"))
        append(tmp_path / f"{name}.jsonl", claude(name))
        share(desk), desk.hub.agents.stop(agent)
        if name == "before":
            desk.enter("group")
    share(desk), desk.log.clear()
    desk.hub.replication.grew.send()
    share(desk)
    (told,) = [json.loads(body) for _, kind, body in desk.log if kind == "usage"]
    assert [actor[1] for actor, _ in told["readings"]] == ["within"]


@in_loop
async def test_usage_and_roles_reach_another_device_and_its_dashboard(pair, new_device):
    laptop, desktop = pair
    nova, path = Played(desktop), desktop.home / "s.jsonl"
    nova.fire("SessionStart", source="startup", transcript_path=str(path), agent_type="reviewer")
    nova.run("start", "--as", "nova")
    append(path, claude("a", 1990))
    nova.fire("Stop")
    until(lambda: laptop.json("usage")["total"]["output_tokens"] == 1990)
    assert "? is not reported" in laptop("usage")
    line = nova.payload(cost={"total_cost_usd": 1.5}, context_window={"context_window_size": 8000})
    desktop("statusline", input=line)
    assert "$1.50  2.0k (25%)" in desktop("usage", "reviewer")
    assert laptop.json("send", "@reviewer hi")["recipients"][0]["name"] == "nova:desktop"
    async with dashboard(desktop, "agents", size=(140, 24)) as screen:
        await screen.sees("nova reviewer", "2.0k $1.50", "2.0k (25%)")
    late = new_device()
    late("relay", "join", laptop.json("relay", "invite")["token"], "--device", "late")
    until(lambda: late.json("usage")["total"]["output_tokens"] == 1990)
    desktop("daemon", "stop")
    assert desktop.json("usage")["total"]["output_tokens"] == 1990
