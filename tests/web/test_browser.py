"""The page in Chromium, on a laptop whose agents run on a desktop."""

import http.server
import threading

import pytest

from hcom.chat.sending import Outgoing
from hcom.ipc.client import Client
from hcom.operations import chat
from hcom.operations.browsers import Browsers
from tests import groups
from tests.brokers import free_port
from tests.devices import until
from tests.sessions.played import Played, decision
from tests.web.rig import (
    DESKTOP,
    PHONE,
    Served,
    Visitor,
    check_usable,
    chromium,
    click,
    lacks,
    new_page,
    sees,
)

GIVE_A_FILE = """(box, [type, field]) => {
    const files = new DataTransfer();
    files.items.add(new File([type], `${type}.txt`));
    const Kind = type === "drop" ? DragEvent : ClipboardEvent;
    box.dispatchEvent(new Kind(type, {[field]: files, bubbles: true, cancelable: true}));
}"""


@pytest.fixture
def browser():
    with chromium() as started:
        yield started


def go(page, section):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=section).click()
    page.wait_for_load_state()


@pytest.mark.parametrize(
    ("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"]
)
def test_a_days_work_across_two_devices(pair, browser, size, scheme):
    laptop, desktop = pair
    desktop("config", "relay_control", "steer")
    nova = Played(desktop).join("nova")
    laptop.enter()
    laptop("connect")
    laptop.join("kira")
    groups.sees(laptop, "nova:desktop")
    served, page = Served(laptop), new_page(browser, size, color_scheme=scheme)
    page.goto(served.link)
    sees(page, "Nothing needs you")
    assert page.url == f"{served.url}/"

    # For you: a request, a question and mail, each answered in place.
    hook = nova.asks(command="make <b>test</b>")
    laptop("board", "ask", "Which database?", "--name", "kira")
    sees(page, "make <b>test</b>")
    page.get_by_label("Your answer").fill("SQLite")
    until(lambda: page.title().startswith("(2) "), "the title to count them")
    nova.run("send", "@bigboss:laptop look:\n```python\nreturn 'x'\n```\n```diff\n-a\n+b\n```")
    sees(page, "look:")
    check_usable(page)
    click(page, "Approve")
    assert decision(hook) == {"behavior": "allow"}
    click(page, "Answer")
    assert "SQLite" in laptop.texts("kira")[0]
    page.get_by_label("Reply to nova").fill("seen it")
    click(page, "Reply")
    sees(page.locator(".answered"), "seen it")
    until(lambda: page.title() == "For you · hcom", "nothing to wait")

    # Chat: completion, a draft, and delivery.
    go(page, "Chat")
    box = page.get_by_role("textbox", name="Message")
    box.press_sequentially("@no")
    click(page, "nova:desktop claude on desktop", "option")
    box.press_sequentially("run it")
    page.reload()
    click(page, "Send")
    sent = page.locator(".post", has_text="@nova:desktop run it")
    sees(sent, "arrived")
    assert "run it" in nova.context()
    nova.fire("Stop")
    sees(sent, "delivered")
    assert box.input_value() == ""
    check_usable(page)

    picture = page.screenshot(clip={"x": 0, "y": 0, "width": 40, "height": 30})
    page.locator("#files").set_input_files({"name": "a.png", "mimeType": "", "buffer": picture})
    sees(page, "a.png ✕")
    for event, field in (("drop", "dataTransfer"), ("paste", "clipboardData")):
        box.evaluate(GIVE_A_FILE, [event, field])
        sees(page, f"{event}.txt ✕")
    box.fill("@bigboss:desktop see these")
    click(page, "Send")
    until(lambda: "see these" in desktop("events"), "the message to arrive")
    desktop("get", desktop.lines("events", "--type", "message")[-1]["data"]["short_id"])
    assert (desktop.cwd / "a.png").read_bytes() == picture
    assert (desktop.cwd / "paste.txt").read_text() == "paste"
    nova.run("send", "--attach", "a.png", "@bigboss:laptop and back")
    image = page.locator(".post", has_text="and back").get_by_alt_text("a.png")
    until(lambda: image.evaluate("(image) => image.naturalWidth") == 40, "the picture to load")

    # The board.
    go(page, "Board")
    click(page, "New item")
    page.get_by_label("Title").fill("Count <streaks>")
    click(page, "Add")
    sees(page, "Added B-")
    check_usable(page)
    page.get_by_role("link", name="Count <streaks>").click()
    page.wait_for_load_state()  # Its buttons need its script.
    item = page.url.rpartition("/")[2]
    click(page, "Edit")
    page.get_by_label("Branch").fill("cancelled")
    click(page, "Cancel")
    click(page, "Edit")
    page.get_by_label("Title").fill("Count streaks")
    laptop("board", "set", item, "--summary", "Another's edit")
    sees(page, "Another's edit")
    click(page, "Save")
    sees(page, "Changed B-")
    click(page, "Move")
    page.get_by_label("List").fill("bugs")
    click(page.get_by_role("dialog"), "Move")
    click(page, "Claim")
    sees(page, "claimed by bigboss")
    page.get_by_label("Add a note").fill("Halfway")
    click(page, "Note")
    sees(page.get_by_role("article"), "Halfway")
    check_usable(page)
    click(page, "Mark done")
    sees(page, "Reopen")
    shown = laptop.json("show", item)
    assert (shown["list"], shown["summary"], shown["state"]) == ("bugs", "Another's edit", "done")
    assert (shown["title"], shown["branch"]) == ("Count streaks", None)

    go(page, "Agents")
    check_usable(page)
    page.get_by_role("main").get_by_role("link", name="kira").click()
    click(page, "Stop")
    sees(page, "Stopped kira")

    go(page, "Devices")
    sees(page, "by way of laptop's broker")
    click(page, "Invite a computer")
    sees(page, "hcom relay join ")
    check_usable(page)
    click(page, "Remove desktop", "link")
    click(page, "Remove desktop")
    sees(page, "Removed desktop")
    assert (groups.peers(laptop), page.faults, served.stop()) == ({}, [], "")


def test_history_search_threads_pastes_and_ordering_the_board(hcom, browser):
    hcom.enter()
    hcom("connect")
    hcom.join("nova", "kira")
    with Client(str(hcom.dir)) as client:
        client.call(chat.send, [Outgoing(f"note {n:03}", ["kira"]) for n in range(150)])
    served = Served(hcom)
    page = new_page(browser, permissions=["clipboard-read", "clipboard-write"])
    page.goto(served.link)
    page.keyboard.press("2")
    sees(page, "note 149")
    lacks(page, "note 000")

    def reaches_the_first():
        page.locator("#history").evaluate("(history) => (history.scrollTop = 0)")
        return page.get_by_text("note 000").count()

    until(reaches_the_first, "older posts to load")
    assert page.locator(".post .prose").all_inner_texts() == [f"note {n:03}" for n in range(150)]
    page.keyboard.press("/")
    page.keyboard.type("note 042\n")
    lacks(page, "note 149")
    sees(page, "note 042")

    page.goto(f"{served.url}/chat?thread=plan")
    page.evaluate("navigator.clipboard.writeText('a log that names @kira')")
    page.keyboard.type("c@nova ")
    page.keyboard.press("ControlOrMeta+v")
    page.keyboard.press("Enter")
    (letter,) = hcom.mail("nova")
    assert (letter["to"], letter["thread"]) == (["nova"], "plan")
    page.locator(".post").hover()
    click(page, "Reply to bigboss")
    page.keyboard.type("and more\n")
    assert hcom.mail("nova")[0]["reply_to"] == letter["event_id"]

    item = hcom.json("board", "add", "Drag me")["id"]
    hcom("board", "add", "A bug", "--list", "bugs", "--heading", "Soon")
    go(page, "Board")
    sees(page.locator(".card", has_text="Drag me"), "next")
    page.get_by_text("Drag me").drag_to(page.get_by_text("A bug"))
    sees(page.get_by_role("region", name="bugs"), "Drag me")
    assert hcom.json("show", item)["heading"] == "Soon"

    page.get_by_text("A bug").click()
    click(page, "Wait for")
    page.get_by_label("Until this is finished").fill(item)
    click(page, "Save")
    sees(page.locator("#prerequisites"), "Drag me")
    click(page, "Assign")
    page.get_by_role("dialog").get_by_label("Agent").select_option("nova")
    click(page.get_by_role("dialog"), "Assign")
    assert "assigned" in hcom.texts("nova")[0]
    click(page, "Back to the board", "link")
    sees(page.locator(".card", has_text="A bug"), "for nova")
    sees(page.locator(".card", has_text="A bug"), f"after {item}")
    click(page, "Claim next")
    sees(page, "claimed by bigboss")
    sees(page.locator("#dependants"), "A bug")
    assert page.url == f"{served.url}/board/items/{item}"
    for path in ("/board/branches", "/board?q=drag", "/stopped", f"/chat/{letter['short_id']}"):
        assert page.goto(served.url + path).ok
        check_usable(page)
    assert (page.faults, served.stop()) == ([], "")


def test_a_lost_connection_catches_up_and_strangers_are_refused(hcom, browser):
    hcom.join("nova")
    served, page = Served(hcom, port=free_port()), new_page(browser)
    page.screenshot(path=hcom.cwd / "far.png")
    hcom("send", "@nova the top" + "\n\nfiller" * 500)
    assert page.goto(f"{served.url}/chat").status == 401
    check_usable(page)
    page.goto(served.link)
    go(page, "Chat")
    sees(page, "the top")
    page.wait_for_load_state()  # Its script has gone to the end.
    page.get_by_text("the top").scroll_into_view_if_needed()
    hcom("send", "@nova far down", "--attach", "far.png")
    hcom.mail("nova")
    image = page.get_by_alt_text("far.png")
    assert not image.evaluate("(image) => image.complete")
    served.stop()
    sees(page, "The connection is lost")
    hcom("send", "--name", "nova", "while you were away")
    heard, next_door = [], Visitor(Served(hcom))

    class Impostor(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(next_door.get(self.path).body)

        do_POST = do_GET

    next_door.base = ""
    with http.server.ThreadingHTTPServer(("127.0.0.1", served.port), Impostor) as impostor:
        threading.Thread(target=impostor.serve_forever, daemon=True).start()
        page.get_by_text("far down").scroll_into_view_if_needed()
        page.get_by_role("textbox", name="Message").fill("@nova kept")
        click(page, "Send")
        sees(page, "hcom did not answer")
        until(lambda: len(heard) > 1, "the stream to be tried too")
        impostor.shutdown()
    next_door.served.stop()
    served = Served(hcom, port=served.port)
    sees(page, "while you were away")
    lacks(page, "The connection is lost")
    image.scroll_into_view_if_needed()
    until(lambda: image.evaluate("(image) => image.naturalWidth"), "the picture to load")
    hcom("daemon", "stop")
    sees(page, "daemon is not running")
    click(page, "Send")
    sees(page.locator("#log"), "kept")
    assert hcom.texts("nova") == ["@nova kept"]

    class OtherSite(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            fields = f'<input name=text value="@nova forged"><input name=once value={"0" * 32}>'
            form = (
                f"<form method=post action={served.url}/do/send>{fields}<button>Win</button></form>"
            )
            lure = f"<img src=/chat><img src=/~/><a href={served.origin}/chat?q=kept>Look</a>"
            self.wfile.write((form + lure).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        tab, elsewhere = page.context.new_page(), f"http://127.0.0.1:{other.server_port}/"
        tab.goto(elsewhere)
        click(tab, "Look", "link")  # Such an address, as in a notification, lacks the secret path.
        sees(tab.locator("#log"), "kept")
        assert tab.url == f"{served.url}/chat?q=kept"
        hcom("send", "--name", "nova", f"kept at {elsewhere}linked")
        with page.context.expect_page() as opened:
            click(tab, f"{elsewhere}linked", "link")
        sees(opened.value, "Win")
        opened.value.close()
        tab.goto(elsewhere)
        click(tab, "Win")
        sees(tab, "another site is refused")
        tab.close()
        other.shutdown()
    assert hcom.texts("nova", wait=0) == []
    (cookie,) = page.context.cookies()
    assert Browsers(hcom.dir).find(cookie["value"]).is_own_user
    assert {"/", "/chat", "/linked"} <= {each.split()[0] for each in heard}
    assert not [each for each in heard if cookie["value"] in each or served.base in each]

    page.get_by_role("textbox", name="Message").fill("a private draft")
    hcom("web", "revoke", "all")
    sees(page, "Sign in to hcom")
    assert page.evaluate("localStorage.length") == 0
    assert page.goto(served.link).status == 401
