from textual import events

from tests.tui.driver import dashboard, in_loop, send_many


@in_loop
async def test_a_message_goes_out_and_its_mark_follows_the_facts(hcom):
    hcom.join("nova", "luna")
    async with dashboard(hcom) as screen:
        await screen.sees("No messages yet.")
        screen.press(*"@n", "tab", *"quit 1 job", "ctrl+j", *"xy", "backspace", "z", "enter")
        await screen.sees("→ nova", "✓ arrived")
        # Being on the human's screen has not consumed it, and q and 1 were only letters.
        assert hcom.texts("nova") == ["@nova quit 1 job\nxz"]
        await screen.sees("✓✓", without=["arrived"])
        assert hcom.texts("luna", wait=0) == []


@in_loop
async def test_a_draft_survives_a_refusal_and_escape_and_a_paste_keeps_its_lines(hcom):
    hcom.join("nova")
    async with dashboard(hcom) as screen:
        screen.app.post_message(events.Paste("@nvoa one\r\nq two"))
        screen.press("enter")
        await screen.sees("nobody is called @nvoa", "q two")
        screen.press("escape", "2")
        await screen.sees("STATUS", without=["q two"])
        screen.press("1", "enter", "up", "home", *["delete"] * 5, *"@nova", "enter")
        await screen.sees("✓ arrived")
    assert hcom.texts("nova") == ["@nova one\nq two"]


@in_loop
async def test_markup_and_escape_codes_are_shown_as_text(hcom):
    hcom.join("nova")
    nasty = "[bold red]x[/] [@click=app.quit]y[/] \x1b[2J\x07\u202e 漢字\tz"
    hcom("send", "@nova", "--thread", "[/oops]", "--", nasty)
    async with dashboard(hcom) as screen:
        shown = r"[bold red]x[/] [@click=app.quit]y[/] \u001b[2J\u0007\u202e 漢字"
        await screen.sees(shown, "#[/oops]")
        screen.press("up", "enter")
        await screen.sees(shown, "✓ nova arrived")
        assert "\x1b" not in screen.text


@in_loop
async def test_only_mail_that_was_on_screen_counts_as_delivered(hcom):
    hcom.join("nova")
    texts = [f"note {n}." for n in range(20)] + ["line\n" * 30 + "the end"]

    def state(event_id):
        return hcom.states(event_id)["bigboss"]

    async with dashboard(hcom) as screen:
        screen.app.post_message(events.AppBlur())
        await screen.until(lambda: not screen.app.app_focus)
        first, *_, visible, folded = send_many(hcom, "nova", "bigboss", texts)
        await screen.sees("For you 21", "→ you", "● new", "note 19.", "more lines")
        await screen.pilot.pause()
        assert state(visible) == "arrived"
        screen.app.post_message(events.AppFocus())
        await screen.until(lambda: state(visible) == "delivered")
        assert (state(first), state(folded)) == ("arrived", "arrived")
        screen.press("up", "enter", "end")
        await screen.sees("the end")
        assert (state(first), state(folded)) == ("arrived", "delivered")


@in_loop
async def test_paging_back_reaches_the_start_and_news_does_not_move_the_page(hcom):
    hcom.join("nova")
    send_many(hcom, None, "nova", [f"note {n}." for n in range(150)])
    async with dashboard(hcom) as screen:
        await screen.sees("note 149.")
        await screen.until(lambda: screen.press("home") or "nova joined" in screen.text)
        assert len(screen.app.page.posts) == 151
        last = send_many(hcom, None, "nova", [f"news {n}." for n in range(100)])[-1]
        await screen.until(lambda: last in screen.app.page.posts)
        await screen.sees("nova joined", "note 0.")
        assert len(screen.app.page.posts) == 251
        screen.press("end")
        await screen.sees("news 99.")
        hcom("clear")
        await screen.sees("No messages yet.")


@in_loop
async def test_threads_search_and_a_saved_view_narrow_the_chat(hcom):
    hcom.join("nova", "luna")
    hcom("send", "--name", "nova", "--thread", "auth", "@luna tokens expire")
    hcom("send", "--name", "luna", "@nova lunch is here")
    async with dashboard(hcom) as screen:
        screen.enter("/from:lunna")
        await screen.sees("Did you mean luna?")
        screen.press("escape")
        screen.enter("/LUNCH from:luna")
        await screen.sees("lunch is here", without=["tokens expire"])
        screen.press("escape", "t", "a", "tab", "enter")
        await screen.sees("tokens expire", without=["lunch"])
        screen.enter("sLogin")
        await screen.sees("*Login")
    async with dashboard(hcom, "login") as screen:
        await screen.sees("tokens expire", without=["lunch"])
        screen.press("enter")
        screen.enter("renew them")
        await screen.sees("✓ arrived", "→ nova, luna")
        assert hcom.mail("luna")[-1]["thread"] == "auth"
        screen.press("escape", "D")
        await screen.sees("lunch", without=["*Login"])


@in_loop
async def test_the_composer_keeps_its_recipient_and_no_short_name_or_paste_reaches_another(hcom):
    hcom.join("nova", "luna")
    hcom("config", "-i", "nova", "tag", "dev")
    async with dashboard(hcom) as screen:
        screen.press("enter", *"look, @nova", "enter", "enter")  # A mention alone is not sent.
        screen.app.post_message(events.Paste("a log\nthat names @luna\n"))
        screen.press("enter")
        screen.app.post_message(events.Paste("edited\n@luna log!"))
        screen.press("backspace", "enter", *["backspace"] * len("@nova "))
        screen.app.post_message(events.Paste("\x1b[1m@nova\x1b[0m in colour"))
        screen.press("enter")
        await screen.until(lambda: hcom.agents()["dev-nova"]["unread_count"] == 4)
    logs = "@nova a log\nthat names @luna", "@nova edited\n@luna log"
    assert hcom.texts("nova") == ["look, @nova", *logs, "@nova in colour"]
    assert hcom.texts("luna", wait=0) == []
