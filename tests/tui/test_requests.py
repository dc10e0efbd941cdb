"""Requests in For you."""

from tests.sessions.played import Played, decision
from tests.tui.driver import dashboard, in_loop


@in_loop
async def test_requests_lead_for_you_and_take_one_key_each(pair):
    laptop, desktop = pair
    desktop("config", "relay_control", "steer")
    nova = Played(desktop).join("nova")
    async with dashboard(laptop, "you") as screen:
        hook = nova.asks(command="make [red]test\x1b[2J")
        await screen.sees("nova:desktop asks to use Bash", "│ make [red]test\\u001b[2J")
        screen.press("y")
        await screen.sees("Select a request with ↓ first")
        screen.press("down", "y")
        await screen.sees("Approved", without=["make [red]"])
        assert decision(hook) == {"behavior": "allow"}

        hook = nova.asks(command="true" + "\n" * 12 + "rm -r ~")
        await screen.sees("enter shows it all: 13 lines", without=["rm -r"])
        screen.press("y", "down", "y")  # The first has nothing selected, and the second opens it.
        await screen.sees("rm -r ~")
        assert hook.poll() is None
        screen.press("N")
        screen.enter("never")
        await screen.sees("Denied", without=["asks to use"])
        assert decision(hook)["message"].endswith("never")

        hook = nova.asks(command="make clean")
        await screen.sees("make clean")
        screen.press("down", "n")
        await screen.sees(without=["make clean"])
        assert decision(hook)["behavior"] == "deny"

        questions = [
            {"question": each, "options": [{"label": "Blue"}]} for each in ("One?", "Two?")
        ]
        hook = nova.asks("AskUserQuestion", questions=questions)
        await screen.sees("has a question", "Two?")
        screen.press("down", "r", "tab", "enter")
        await screen.until(lambda: getattr(screen.app.composer.prompt, "label", "") == "Two?")
        screen.enter("mine")
        await screen.sees("Answered")
        assert decision(hook)["updatedInput"]["answers"] == {"One?": "Blue", "Two?": "mine"}

        screen.press("2")
        await screen.sees("AGENT", "nova")
        nova.fire("Stop")
        screen.press("down", "i")
        screen.enter("new task")
        await screen.sees("nova:desktop was in no turn")
        assert "new task" in laptop("events")
