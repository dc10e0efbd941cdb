import contextlib
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import hcom as api
from hcom.api.member import _answer_in
from hcom.board.actions import Edits
from hcom.ipc.client import Client
from hcom.operations import folders
from hcom.operations.board import edit
from tests.board.rig import LFS_POINTER, Repo
from tests.devices import PATIENCE_S, until
from tests.systems import WINDOWS
from tests.workflows.scripted import DIE, HANG, NEVER_READY, launcher

REVIEW = "review", "Count streaks", "--coder=claude", "--reviewer=codex", "--branch=streaks"


def test_a_review_goes_on_until_it_is_approved_though_the_coder_dies(run, repo):
    def play(turn):
        app = turn.folder / "app.py"
        if turn.tool == "codex":
            return "Good.\n\n**APPROVED**" if "weeks" in app.read_text() else "Add weeks.\nCHANGES"
        if not app.exists():
            app.write_text("days")
            return DIE
        if "Add weeks." in turn.request:
            app.write_text(f"{app.read_text()} weeks")
        return "Did it.\nDONE"

    ran = run(play, *REVIEW)
    assert not ran.failure and "stopped before it answered. Replacing it." in ran.progress
    assert (ran.result["approved"], ran.result["rounds"], ran.result["review"]) == (
        True,
        2,
        "Good.",
    )
    assert "Count streaks" in ran.turns[1].request and "You replace" in ran.turns[1].request
    assert repo.git("show", "streaks:app.py") == "days weeks"
    assert repo.git("rev-parse", "streaks") == ran.result["commit"]
    assert sorted(each.name for each in repo.path.iterdir()) == [".git", "README.md"]
    assert api.listen(0) == []


def test_a_review_fails_at_each_of_its_limits_and_keeps_the_work(run, repo):
    def coding(answer):
        def play(turn):
            if turn.tool == "codex":
                return "No.\nCHANGES"
            with (turn.folder / "log").open("a") as log:
                log.write("x")
            return answer

        return play

    assert "not approved" in run(coding("DONE"), *REVIEW, "--rounds=1").failure
    assert "stopped, and is not replaced" in run(coding(DIE), *REVIEW).failure
    assert "failed (API Error: 529), twice" in run(coding("API Error: 529"), *REVIEW).failure
    assert repo.git("show", "streaks:log") == "x" * (1 + 3 + 2)
    assert "took over 0.001 minutes" in run(coding(HANG), *REVIEW, "--turn-minutes=.001").failure
    assert "limit of 0.01 minutes" in run(coding(HANG), *REVIEW, "--minutes=.01").failure
    assert len([*repo.path.glob(".hcom-worktrees/reviewer-*")]) == 1  # Only one was ever started.


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        ("Fine.\n\nVerdict: **Approved**.\n", "APPROVED"),
        ("NOT APPROVED", None),
        ("APPROVED?", None),
        ("APPROVED\nif you fix the tests", None),
        ("APPROVED\nOn second thought:\nCHANGES", "CHANGES"),
    ],
)
def test_only_a_plain_last_line_is_a_verdict(said, verdict):
    answer = _answer_in(said, ["APPROVED", "CHANGES"])
    assert (answer and answer.verdict) == verdict


def test_the_board_is_worked_in_order_and_a_lost_workers_item_goes_on(run, repo):
    board = api.connect()
    left, right = board.add("left"), board.add("right")
    both = board.add("both", after=[left, right])
    board.add("some day", heading="Later")
    begun = threading.Event()

    def play(turn):
        title = next(each.title for each in (left, right, both) if f"Do {each.id}" in turn.request)
        if turn.tool == "codex":
            (turn.folder / "begun").write_text(title)
            begun.set()
            return DIE
        shared = turn.folder / "shared"
        if title == "both":
            assert "conflict markers in: shared" in turn.request
            assert "left" in shared.read_text() and "right" in shared.read_text()
        else:  # So that the other worker surely has the other item.
            assert begun.wait(PATIENCE_S)
        shared.write_text(title)
        return f"Wrote {title}.\nDONE"

    ran = run(play, "board", "--with=claude", "--with=codex")
    assert not ran.failure and "worker2 is out" in ran.progress
    assert list(ran.result["done"])[2:] == [both.id]
    branch = ran.result["done"][both.id]
    assert repo.git("show", f"{branch}:shared") == "both"
    assert repo.git("show", f"{branch}:begun") in ("left", "right")
    assert board.show(both).notes[-1].text.endswith("Wrote both.")
    repo.git("merge", branch)
    until(lambda: {board.show(each).state for each in (left, right, both)} == {"merged"})


def write_own_file(turn):
    (turn.folder / turn.thread).write_text(turn.thread)
    return "DONE"


def test_an_item_begins_with_work_behind_a_sign_off_or_merged_elsewhere(run, repo):
    board = api.connect()
    signed, merged = board.add("signed"), board.add("merged")
    done = run(write_own_file, "board", "--with=claude").result["done"]
    repo.git("branch", "older")
    repo.git("merge", done[merged.id])
    repo.git("branch", "-d", done[merged.id])
    until(lambda: board.show(merged).state == "merged")
    repo.switch("older")
    last = board.add("last", after=[board.tick(board.add("sign off", after=signed)), merged])
    branch = run(write_own_file, "board", "--with=claude").result["done"][last.id]
    assert {signed.id, merged.id, last.id} < {*repo.git("ls-tree", "--name-only", branch).split()}


def test_work_that_a_later_item_removes_on_purpose_holds_up_nothing(run, repo):
    board = api.connect()
    scaffold = board.add("scaffold").id
    remove = board.add("remove it", after=[scaffold]).id
    board.add("finish", after=[remove])

    def play(turn):
        (turn.folder / turn.thread).write_text(f"made for {turn.thread}")
        if turn.thread == remove:
            (turn.folder / scaffold).unlink()
        return "DONE"

    ran = run(play, "board", "--with=claude", "--agents=1")
    assert len(ran.result["done"]) == 3 and not ran.failure


def test_an_item_is_not_begun_while_the_work_before_it_cannot_be_had(run, repo, tmp_path):
    board, clone = api.connect(), repo.clone(tmp_path / "clone")
    schema = board.add("schema")
    last = board.add("last", after=schema)
    clone.switch("-c", "schema")
    clone.commit("schema.sql")
    with contextlib.chdir(clone), Client(start=False) as client:
        client.call(folders.connect, None)
        client.call(edit, schema.id, Edits(state="done", branch="schema"))
    repo.git("branch", "schema")  # A namesake is not the work.
    ran = run(write_own_file, "board", "--with=claude")
    assert not ran.turns and last.id in ran.failure
    assert f"lacks the work of {schema.id}" in ran.result["stuck"][last.id]

    repo.git("pull", clone, "schema")
    repo.git("revert", "HEAD")
    assert "undone" in run(write_own_file, "board", "--with=claude").result["stuck"][last.id]
    repo.git("reset", "--hard", "schema")
    branch = run(write_own_file, "board", "--with=claude").result["done"][last.id]
    assert repo.git("show", f"{branch}:schema.sql")


def test_an_item_with_conflict_markers_is_not_done_in_this_run_or_the_next(run):
    board = api.connect()
    sides = [board.add(title).id for title in ("left", "right")]
    both = board.add("both", after=sides).id

    def play(turn):
        if turn.thread in sides:
            (turn.folder / "shared").write_text(turn.thread)
            (turn.folder / "manual").write_text("<<<<<<< is how a conflict begins")
        return "DONE"

    for _ in range(2):
        ran = run(play, "board", "--with=claude", "--agents=1")
        assert ran.result["stuck"][both].endswith("has conflict markers in shared.")
        assert ran.result["left"] == [both] and both in ran.failure
    assert "conflict markers in shared" in ran.turns[0].request


def test_markers_from_a_squash_are_found_and_work_that_is_reset_away_comes_back(run, repo):
    repo.commit(".gitattributes", "* -diff")
    repo.commit("shared", "first")
    repo.switch("-c", "other")
    repo.commit("shared", "theirs")
    repo.switch("main")
    repo.commit("shared", "ours")
    board = api.connect()
    squashed, first = board.add("squashed").id, board.add("first").id
    reset = board.add("reset", after=first).id

    def play(turn):
        if turn.thread == squashed:
            Repo(turn.folder).git("merge", "--squash", "other", check=False)
            (turn.folder / "shared").rename(turn.folder / "renamed")
        elif turn.thread == reset:
            Repo(turn.folder).git("reset", "--hard", "main")
        return write_own_file(turn)

    result = run(play, "board", "--with=claude", "--agents=1").result
    assert result["stuck"][squashed].endswith("has conflict markers in renamed.")
    changed = repo.git("diff", "--name-only", "main", result["done"][reset])
    assert set(changed.split()) == {first, reset}


def test_a_file_that_is_only_a_pointer_is_told_of_from_the_item_that_brings_it(run, repo):
    board = api.connect()
    first, second = board.add("first").id, board.add("second").id
    repo.switch("-c", f"item-{second.removeprefix('B-')}")
    repo.commit(".gitattributes", "*.bin filter=lfs\n"), repo.commit("x.bin", LFS_POINTER)
    repo.switch("main")
    ran, told = run(lambda turn: "DONE", "board", "--with=claude", "--agents=1"), "pointer: x.bin."
    assert [(turn.thread, told in turn.request) for turn in ran.turns] == [
        (first, False),
        (second, True),
    ]
    assert told in ran.progress


def test_work_in_a_nested_repository_is_not_done_and_reaches_no_other_item(run):
    board = api.connect()
    nested, plain = board.add("nested").id, board.add("plain").id

    def play(turn):
        if turn.thread == plain:
            return "STUCK" if (turn.folder / "service").exists() else "DONE"
        Repo.new(turn.folder / "service")
        return "DONE"

    ran = run(play, "board", "--with=claude", "--agents=1")
    assert (list(ran.result["done"]), ran.result["left"]) == ([plain], [nested])
    assert "service is on no branch" in ran.result["stuck"][nested]
    assert (ran.turns[0].folder / "service" / "README.md").exists()
    assert "service is on no branch" in run(play, *REVIEW).failure


def test_a_stuck_item_is_tried_once_and_left_open_with_what_it_needs(run):
    board = api.connect()
    stuck, easy = board.add("stuck"), board.add("easy")
    waiting = board.add("waiting", after=stuck)
    board.answer(board.ask("May rows go?", about=easy), "Keep them")
    requests = []

    def play(turn):
        if stuck.id in turn.request:
            return "I need the key.\nSTUCK"
        if not requests:
            board.set(easy, summary="As JSON", note="No e-mails")
        requests.append(turn.request)
        return "DONE"

    ran = run(play, "board", "--with=claude")
    assert "Keep them" in requests[0] and "As JSON" in requests[1] and "No e-mails" in requests[1]
    assert len(ran.turns) == 3 and "2 left open" in ran.failure
    assert (ran.result["done"], ran.result["left"]) == ({easy.id: None}, [stuck.id, waiting.id])
    assert board.show(stuck).state == "open" and "need the key" in board.show(stuck).notes[0].text


def test_an_item_that_two_workers_fail_at_costs_only_one_of_them(run):
    board = api.connect()
    hard = board.add("hard")
    gate = board.add("gate", heading="Later")
    easy = board.add("easy", after=gate)

    def play(turn):
        if turn.thread == easy.id:
            return "DONE"
        if len({each.name for each in tried}) == 2:
            board.tick(gate)
        tried.append(turn)
        return "Hm."

    tried = []
    ran = run(play, "board", "--with=claude", "--agents=2")
    assert ran.progress.count("is out") == 1 and "no verdict" in ran.result["stuck"][hard.id]
    assert (list(ran.result["done"]), ran.result["left"]) == ([easy.id], [hard.id])


def test_answers_are_compared_without_a_tool_that_fails(run):
    def play(turn):
        if turn.name.startswith("judge"):
            return "They differ."
        return {"claude": "A race.", "codex": "A \x1b[2Jtimeout.".rjust(65_500, "A")}.get(turn.tool)

    seats = "--with=gemini", "--with=claude", "--with=codex"
    ran = run(play, "compare", "Why flaky?", *seats)
    assert not ran.failure and "Going on without gemini" in ran.progress
    assert [each["answer"] for each in ran.result["answers"]][:2] == [None, "A race."]
    assert ran.result["comparison"] == "They differ."
    assert "attached file" in ran.turns[-1].request  # Together, the answers fit no message.
    assert "timeout." in ran.turns[-1].request and "codex" not in ran.turns[-1].request
    assert "1 of 2 answered" in run(play, "compare", "Why flaky?", *seats[:2]).failure


@pytest.mark.skipif(WINDOWS, reason="Windows ends a process without telling it")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, None])
def test_a_signal_or_hcom_kill_stops_the_agents_and_keeps_their_work_and_their_items(
    hcom, repo, number
):
    board = api.connect()
    items = [board.add(title).id for title in ("Count streaks", "Show weeks")]
    seats = "--with=claude", f"--with={NEVER_READY}"
    with subprocess.Popen(
        [sys.executable, "-m", "tests.workflows.scripted", "board", *seats, "--json"],
        env=hcom.env | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert {process.stdout.readline() for _ in seats} == {b"at work\n", b"starting\n"}
        if number:
            process.send_signal(number)
        else:
            hcom("kill", *(name for name in hcom.agents() if name.startswith("board-")))
        assert json.loads(process.communicate(timeout=PATIENCE_S)[0])["left"] == items
    assert process.returncode == (128 + number if number else 1)
    assert not hcom.agents() and board.counts().ready == (2 if number else 0)
    with api.join("nova") as nova:
        assert nova.open_board().claim(items[0])
    branch = repo.git("branch", "--list", "item-*", "--format=%(refname)")
    assert repo.git("show", f"{branch}:half.txt") == "half done"


def test_a_workflow_that_has_outlived_a_daemon_still_ends_when_it_is_stopped(hcom, repo):
    with pytest.raises(api.HcomError, match="was stopped"), api.Team("idle") as team:
        hcom("daemon", "stop")
        hcom("stop", team.name)
        team.pause(PATIENCE_S)
        pytest.fail("it ran on")


def test_a_failure_stops_the_agents_without_waiting_for_the_scripts_other_threads(
    hcom, repo, monkeypatch
):
    monkeypatch.setattr("hcom.api.agents.launch", launcher(lambda turn: "Here.", []))
    monkeypatch.setattr("hcom.api.team.UNWIND_S", 0)
    never = threading.Event()
    with pytest.raises(ZeroDivisionError), api.Team("own") as team:
        assert team.member("one", "claude").ask("There?").text == "Here."
        team.each(lambda work: work(), [never.wait, lambda: 1 / 0])
    never.set()
    assert not hcom.agents()


def test_an_item_is_done_only_if_its_branch_has_what_the_agent_committed(run, repo):
    board = api.connect()
    ways = ("side", "detached", "reset", "stays", "squashed", "amended")
    ids = {board.add(way).id: way for way in ways}

    def play(turn):
        way, own = ids[turn.thread], Repo(turn.folder)
        base = own.git("rev-parse", "HEAD")
        if way in ("side", "stays", "squashed"):
            own.switch("-c", way)
        own.commit(f"{way}.txt")
        if way == "amended":
            (turn.folder / "amended.txt").write_text("better")
            own.git("commit", "--amend", "-am", "Better")
        elif way == "reset":
            own.git("branch", way)
            own.git("reset", "--hard", base)
        elif way != "stays":
            own.switch("--detach", base)
        if way == "squashed":
            own.git("merge", "--squash", way)
        return "DONE"

    result = run(play, "board", "--with=claude").result
    stuck = {ids[key]: why for key, why in result["stuck"].items()}
    assert set(stuck) == {"side", "detached", "reset"} and "(side)" in stuck["side"]
    assert list(repo.path.glob(".hcom-worktrees/*")) and len(result["done"]) == 3
    for key, branch in result["done"].items():
        assert repo.git("diff", "--name-only", "HEAD", branch) == f"{ids[key]}.txt"


@pytest.mark.parametrize("is_here", [True, False])
def test_work_that_is_heard_of_after_its_tick_is_not_missed(run, repo, tmp_path, is_here):
    board, clone = api.connect(), repo.clone(tmp_path / "clone")
    schema = board.add("schema")
    last = board.add("last", after=schema)
    board.tick(schema)
    clone.switch("-c", "schema")
    clone.commit("schema.sql")

    def play(turn):
        if is_here:
            repo.git("fetch", clone, "schema")
        with contextlib.chdir(clone), Client(start=False) as client:
            client.call(folders.connect, None)
            client.call(edit, schema.id, Edits(branch="schema"))
        return write_own_file(turn)

    result = run(play, "board", "--with=claude").result
    if is_here:
        assert len(repo.git("diff", "--name-only", "HEAD", result["done"][last.id]).split()) == 2
    else:
        assert f"lacks the work of {schema.id}" in result["stuck"][last.id]
