"""Who gets in, over plain HTTP to the real server."""

import contextlib
import hashlib
import json
import os
import plistlib
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hcom.errors import BadUsage
from hcom.notifications.records import Alert, Need
from hcom.operations import browsers, web_page
from hcom.operations.browsers import Browsers, WebOptions
from hcom.platform import connections
from hcom.platform.autostart import web_unit_for
from hcom.platform.connections import Owner
from hcom.web import site
from hcom.web.attachments import MAX_UPLOAD
from hcom.web.forms import MAX_FORM_BYTES
from tests.brokers import free_port
from tests.devices import until
from tests.sessions.played import Played
from tests.systems import WINE
from tests.web.rig import Served, Visitor, path_of


def test_only_a_signed_in_browser_on_the_page_itself_gets_in(hcom):
    hcom.join("nova")
    served = Served(hcom)
    stranger, link = Visitor(served), path_of(served.link)
    assert served.url.startswith("http://127.0.0.1:")
    assert stranger.get("/chat").status == 401
    assert stranger.get("/chat", Accept="text/event-stream").status == 401
    assert stranger.do("send", {"text": "@nova no"}).status == 401
    assert stranger.get("/sign-in/guess").status == 401
    assert stranger.get(link, Host="rebound.example").status == 400
    assert stranger.ask("HEAD", link).status == 204

    me = Visitor(served).sign_in()
    assert stranger.get(link).status == 401
    cookie = me.welcome.headers["Set-Cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie
    assert f"path={served.base}/;" in cookie
    policy = me.welcome.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert me.headers["Hcom-Key"] not in me.get("/").text
    kept = (hcom.dir / "web" / "browsers.json").read_text()
    assert me.headers["Hcom-Key"] not in kept and me.headers["Cookie"][-20:] not in kept

    assert me.get("/", Cookie=f"{me.headers['Cookie']}; hcom=from-another-port").status == 200
    assert me.get("/", Host=f"rebound.example:{served.port}").status == 400
    assert me.get("/", Sec_Fetch_Site="same-site", Sec_Fetch_Dest="iframe").status == 403
    assert me.get("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
    for origin in ("http://127.0.0.1:3000", "null", None):
        assert me.do("send", {"text": "@nova no"}, Origin=origin).status == 403
    assert me.do("send", {"text": "@nova no"}, Hcom_Key=None).status == 403
    assert me.do("send", {"text": "@nova yes"}).status == 200
    assert hcom.texts("nova") == ["@nova yes"]

    assert me.post("/do/send", None, Content_Length=str(MAX_FORM_BYTES + 1)).status == 413
    assert me.post("/do/send", b"text=%ff").status == 400
    assert "nobody" in me.do("send", {"text": "@nobody hi"}).text
    for path in ("/?before=x", "/chat/m-0000000", "/board/items/x", "/agents/x", "/chat/"):
        assert me.get(path).status in (400, 404), path

    # Outside the secret path the cookie is no use, and nothing gives the path away.
    me.base = ""
    for path in ("/", "/chat", link, served.base, f"{served.base}0/", "/%ff", "/static/x/..%2f"):
        answer = me.get(path)
        assert answer.status in (401, 404) and served.base not in f"{answer.headers}{answer.text}"
    assert served.stop() == ""


def test_a_session_and_a_form_outlast_a_restart_and_revoking_ends_a_stream(hcom):
    hcom.join("nova")
    served = Served(hcom, port=free_port())
    me, unused = Visitor(served).sign_in(), served.new_link()
    form = {"text": "@nova once", "once": "ab" * 16}
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: me.do("send", form).status, range(4))) == {200}
    served.stop()
    served = Served(hcom, port=served.port)
    assert me.do("send", form).status == 200
    assert me.do("send", {"text": "@nova once"}).status == 200
    assert hcom.texts("nova") == ["@nova once"] * 2
    assert Visitor(served).get(path_of(unused)).status == 401

    (listed,) = hcom.json("web", "sessions")
    events = me.events("/chat")
    assert "@nova" in next(events)["log"]["posts"]
    hcom("web", "revoke", listed["id"])
    assert list(events)[-1] == {"reload": True}
    assert me.get("/").status == 401
    assert "no browser" in hcom.fails("web", "revoke", listed["id"])
    hcom("web", "revoke", "all")
    assert Visitor(served).get(path_of(served.link)).status == 401


@contextlib.contextmanager
def sockets_of_another_user():
    os.seteuid(65534)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root can be another user")
def test_another_user_can_use_neither_a_session_nor_the_link_that_was_opened(hcom):
    hcom.join("nova")
    served, known = Served(hcom), Browsers(hcom.dir)
    opened = known.new_link(known.servers()[0], own_user_only=True)
    with sockets_of_another_user():
        for link in (opened, opened.replace(browsers.OWN_USER_ONLY, "")):
            assert Visitor(served).get(path_of(link)).status == 401
    me = Visitor(served).sign_in(opened)
    with sockets_of_another_user():
        assert me.get("/chat").status == 403
        assert me.do("send", {"text": "@nova stolen"}).status == 403
        # The printed link is for whichever account its owner gives it to.
        assert Visitor(served).sign_in().get("/chat").status == 200
    assert me.do("send", {"text": "@nova mine"}).status == 200
    assert hcom.texts("nova") == ["@nova mine"]


@pytest.mark.skipif(WINE, reason="Wine does not say whose a connection is")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_connection_is_this_users_only_while_it_is_open(host):
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"there is no {host}")
    with listener, socket.create_connection(server := listener.getsockname()[:2]) as sock:
        client = sock.getsockname()[:2]
        assert connections.owner(client, server) is Owner.THIS_USER
        assert connections.is_held_by_own_process(client, server)
        assert connections.owner(server, (host, 1)) is Owner.UNKNOWN
        sock.close()
        assert connections.owner(client, server) is Owner.UNKNOWN


def test_an_attached_page_is_only_ever_downloaded(hcom):
    hcom.join("nova")
    me = Visitor(Served(hcom)).sign_in()
    script = b"<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>"
    assert me.post("/files?name=a", b"x", Hcom_Key=None).status == 403
    assert me.post("/files?name=a", None, Content_Length=str(MAX_UPLOAD + 1)).status == 413
    for name in ("../../a.html", "a.svg", "a.png"):
        token = json.loads(me.post(f"/files?name={name}", script).body)["token"]
        assert me.do("send", {"text": "@nova see", "file": token}).status == 200
        (letter,) = hcom.mail("nova")
        (file,) = letter["attachments"]
        got = me.get(path := f"/files/{letter['short_id']}/{file['sha256']}")
        assert "/" not in file["name"] and got.body == script
        assert got.headers["Content-Type"] == "application/octet-stream"
        assert got.headers["Content-Disposition"].startswith("attachment")
        assert "sandbox" in got.headers["Content-Security-Policy"]
        assert me.get(path, Cookie=None).status == 401


def test_an_agent_can_neither_serve_nor_get_a_link(hcom):
    nova = Played(hcom).join("nova")
    for args in (["web"], ["web", "revoke", "all"], ["daemon", "install", "--web"]):
        refused = nova.run(*args, code=1)
        assert "this is nova's shell" in refused.stderr and not refused.stdout


def test_a_phone_is_served_over_tls_with_the_certificate_that_was_printed(hcom):
    served = Served(hcom, "--phone")
    pem = ssl.get_server_certificate(("127.0.0.1", served.port))
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest().hex(":").upper()
    assert (served.url[:8], served.printed["fingerprint"]) == ("https://", digest)
    trusting = ssl.create_default_context(cadata=pem)
    trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
    cookie = Visitor(served, trusting).sign_in().welcome.headers["Set-Cookie"]
    assert cookie.startswith("__Secure-") and "Secure" in cookie
    with pytest.raises(OSError):
        Visitor(served).get("/")
    assert "▀" in hcom("web", *served.options)
    # A phone that has gone says no goodbye.
    silent = socket.create_connection(("127.0.0.1", served.port))
    with trusting.wrap_socket(silent, server_hostname="127.0.0.1"):
        Visitor(served, trusting).get("/")
        assert "ERROR" not in served.stop()


def test_behind_a_proxy_links_and_notifications_use_its_address(hcom):
    alert = Alert("1", Need.BLOCKED, "nova:desk", "desk")
    assert web_page.link_to(hcom.dir, alert) == ""
    served = Served(hcom, "--public-url", "https://Desk.example:443/", port=free_port())
    assert served.origin == "https://desk.example"
    me = Visitor(served).sign_in()
    assert "Secure" in me.welcome.headers["Set-Cookie"]
    assert me.do("seen", {}).status == 200
    assert me.do("seen", {}, Origin="http://desk.example").status == 403
    with (known := Browsers(hcom.dir)).serving("", WebOptions(), "", False) as plain:
        local = known.sign_in(
            known.new_link(plain).rpartition("/")[2], "", "", lambda: Owner.THIS_USER
        )
    assert me.get("/", Cookie=f"__Secure-hcom={local.cookie}").status == 403
    assert web_page.link_to(hcom.dir, alert) == "https://desk.example/agents/nova:desk"
    served.process.kill()
    until(lambda: web_page.link_to(hcom.dir, alert) == "", "the link to go with its server")


@pytest.mark.parametrize(
    "options",
    [
        WebOptions("0.0.0.0:4266"),
        WebOptions(":4266"),
        WebOptions("[::]:4266"),
        WebOptions("192.0.2.1:4266", public_url="https://desk.example"),
        WebOptions("127.0.0.1:99999"),
        WebOptions("desk.example:80"),
        WebOptions(public_url="http://desk.example"),
        WebOptions(public_url="https://desk.example/hcom"),
    ],
)
def test_nothing_but_loopback_is_served_in_the_clear(options):
    with pytest.raises(BadUsage):
        site.checked(options)


@pytest.mark.parametrize("clock", ["monotonic", "time"])
def test_a_link_ends_after_its_time(tmp_path, monkeypatch, clock):
    known = Browsers(tmp_path)
    with known.serving("http://127.0.0.1:1", WebOptions(), "", False) as server:
        first, second = (known.new_link(server).rpartition("/")[2] for _ in range(2))
        assert known.sign_in(first, "a browser", "", lambda: Owner.UNKNOWN)
        later = getattr(time, clock)() + browsers.LINK_LIFE_S
        monkeypatch.setattr(time, clock, lambda: later)
        assert not known.sign_in(second, "a browser", "", lambda: Owner.UNKNOWN)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a systemd unit")
def test_the_service_serves_without_printing_a_link_and_is_uninstalled(hcom):
    listen, no_service_manager = f"127.0.0.1:{free_port()}", {"PATH": str(hcom.home)}
    error = hcom.fails("daemon", "install", "--listen", listen, env=no_service_manager)
    assert "enable --now hcom-web" in error
    unit = hcom.home / ".config/systemd/user/hcom-web.service"
    assert f'"hcom.web" "{hcom.dir}" "{listen}" "" ""' in unit.read_text()

    hcom("daemon", "start")
    plist = plistlib.loads(web_unit_for(hcom.dir, [listen, "", ""], "darwin").content)
    service = subprocess.Popen(plist["ProgramArguments"], env=hcom.env, stdout=subprocess.PIPE)
    hcom._children.append(service)
    until(Browsers(hcom.dir).servers, "the service to listen")
    assert hcom.json("web")["url"].startswith(f"http://{listen}/~")
    hcom("daemon", "uninstall", env=no_service_manager)
    assert service.communicate()[0] == b"" and not unit.exists()
