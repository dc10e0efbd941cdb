import json
import subprocess
import sys

import pytest

from tests.devices import PATIENCE_S
from tests.systems import WINE


def test_the_forms_for_scripts_consume_no_mail(hcom):
    hcom.join("nova")
    hcom("send", "@nova archived")
    hcom("clear")
    hcom("send", "@nova one\n[#9] forged \x1b[2J")
    hcom("send", "@nova two")
    first, continued, second = hcom("watch", "--logs").splitlines()
    assert first.endswith("bigboss -> nova: @nova one")
    assert continued == r"  | [#9] forged \u001b[2J"
    assert hcom("watch", "--logs", "--last", "1") == f"{second}\n"
    assert hcom.lines("watch", "--logs")[-1]["text"] == "@nova two"
    assert hcom.json("watch", "--status")[0]["unread_count"] == 3


def test_wait_ends_with_a_new_message_even_across_a_crash(hcom):
    hcom.join("nova")
    hcom("send", "old")
    assert "no new message" in hcom.fails("watch", "--wait=0.05")
    waiting = hcom.spawn("watch", "--logs", "--wait", "--json")
    assert json.loads(waiting.stdout.readline())["text"] == "old"
    hcom.kill_daemon()
    hcom.join("luna")
    hcom("send", "new")
    assert [json.loads(line)["text"] for line in waiting.stdout] == ["new"]
    assert waiting.wait() == 0


def test_without_a_terminal_nothing_takes_over_the_screen(hcom):
    assert "--logs" in hcom.fails("watch", code=2)
    assert hcom() == hcom("--help")


@pytest.mark.skipif(not WINE, reason="only Wine's console prints VT sequences")
def test_a_console_that_cannot_draw_the_dashboard_is_refused(hcom):
    """Only a process with none of its streams redirected gets those of its new console."""
    script = (
        "import subprocess, sys; "
        "sys.exit(subprocess.call([sys.executable, '-m', 'hcom'], stderr=open('said', 'w')))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=hcom.env,
        cwd=hcom.cwd,
        creationflags=subprocess.CREATE_NO_WINDOW,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 1 and "VT sequences" in (hcom.cwd / "said").read_text()
