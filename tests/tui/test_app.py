import re

import pytest

from tests.devices import until
from tests.tmux import Tmux
from tests.tui.driver import dashboard, in_loop


@in_loop
async def test_every_empty_tab_says_what_to_do_first_even_in_a_narrow_pane(hcom):
    hcom.dir.mkdir()
    (hcom.dir / "views.json").write_text("{broken")
    async with dashboard(hcom, size=(50, 20)) as screen:
        await screen.sees("open an agent", "⁹Devices", "cannot read the saved views")
        steps = ["hcom start", "hcom connect", "@bigboss", *["hcom connect"] * 4, "hcom relay new"]
        for page, step in zip(screen.app.pages[1:], steps, strict=True):
            screen.press("tab")
            await screen.until(lambda page=page: page.snapshot)
            await screen.sees(step, "? help")
        screen.press("?")
        await screen.sees("go to a tab")
        await screen.pilot.resize_terminal(8, 5)
        await screen.pilot.resize_terminal(80, 24)
        await screen.pilot.click("#tabs", offset=(3, 0))
        await screen.sees("Nobody is here yet.")
        await screen.pilot.click("Sheet")
        screen.press("?")
        await screen.sees("go to a tab")


@in_loop
async def test_it_outlives_a_crash_and_does_not_undo_a_stop(hcom):
    hcom.join("nova")
    async with dashboard(hcom) as screen:
        epoch = screen.app.snapshot.cursor.epoch
        hcom.kill_daemon()
        await screen.until(lambda: screen.app.snapshot.cursor.epoch != epoch)
        hcom("send", "after the crash")
        await screen.sees("after the crash")
        hcom("daemon", "stop")
        await screen.sees("Not live: the daemon is not running", "after the crash")
        assert hcom.daemon_pid() is None
        hcom("send", "after the stop")
        await screen.sees("after the stop", without=["Not live"])


@in_loop
async def test_an_agent_is_ended_only_after_a_yes_and_no_other_inherits_the_selection(hcom):
    hcom.join("luna", "nova")
    async with dashboard(hcom, "agents") as screen:
        hcom.listener("nova")
        await screen.until(lambda: "◉ nova  waiting" in screen.text)
        screen.press("down", "x")
        await screen.sees("Stop luna?")
        screen.press("n", "down", "x", "y")
        await screen.sees("Stopped nova.", "↑↓ select", without=["waiting"])
        screen.press("x", "y")
        screen.enter("oreset")
        await screen.sees("begin with one of claude")
    assert list(hcom.agents()) == ["luna"]


def test_a_person_in_tmux_works_with_an_agent_on_another_device(pair):
    laptop, desktop = pair
    desktop.join("nova")
    with Tmux(laptop, "sh") as tmux:
        tmux.enter("hcom; echo exit $?")
        tmux.sees("1 agent", "2 devices")
        tmux.press("@", "n", "Tab")
        tmux.enter("run the tests")
        tmux.sees("→ nova:desktop", "✓ arrived")
        (letter,) = desktop.mail("nova")
        assert letter["text"] == "@nova:desktop run the tests"
        tmux.sees("✓✓")
        tmux.press("Escape")
        tmux.sees("q quit")

        # Drawn in a session that nobody is attached to, mail has not been shown.
        sent = desktop.json("send", "--name", "nova", "@bigboss 2 fail. Skip them?")["event_id"]
        tmux.sees("Skip them?")
        tmux.press("4")
        tmux.sees("Mail", "● new", "For you 2")  # With the notice of the join.
        assert desktop.states(sent)["bigboss:laptop"] != "delivered"
        tmux.attach()
        tmux.press("Home")
        until(lambda: desktop.states(sent)["bigboss:laptop"] == "delivered", "the receipt")
        tmux.press("Down", "r")
        tmux.enter("no, fix them")
        assert desktop.texts("nova") == ["no, fix them"]
        tmux.sees("↳ you: no, fix them")

        desktop("relay", "off")
        tmux.press("2")
        tmux.sees("◌ nova", "1/2 devices")
        tmux.press("9", "i")
        tmux.sees("hcom relay join", "Press Enter")
        tmux.press("Enter")
        tmux.sees("BEHIND BY")
        tmux.press("Down", "x", "y")
        tmux.sees("Removed desktop", "No other device yet.")
        tmux.press("q")
        tmux.sees("exit 0")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_leaves_the_signs_and_takes_every_colour(hcom, no_color):
    hcom.join("nova")
    hcom("send", "--name", "nova", "@bigboss see `app.py`")
    with Tmux(hcom, "env", *["NO_COLOR=1"] * bool(no_color), "hcom") as tmux:
        screens = []
        for key, words in (("1", "app.py"), ("2", "STATUS"), ("?", "go to a tab")):
            tmux.press(key)
            tmux.sees(words)
            screens.append(tmux.screen("%0", "-e"))
        colour = r"\x1b\[(\d+;)*([349][0-8]|10[0-7])[;m]"
        assert [bool(re.search(colour, each)) for each in screens] == [not no_color] * 3
