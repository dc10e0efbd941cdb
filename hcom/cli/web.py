"""`hcom web`."""

import io
import os
from typing import Any

import click

from hcom import platform, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.operations.browsers import LINK_LIFE_S, Browsers, WebOptions, WebServer

serving_options = parsing.options(
    click.option("--listen", default="", metavar="HOST:PORT", help="Default 127.0.0.1:4266."),
    click.option("--phone", is_flag=True, help="Serve your LAN or VPN over TLS; show a QR code."),
    click.option(
        "--public-url", default="", metavar="URL", help="Its address behind your own proxy."
    ),
)


def admit(request: Request) -> None:
    """An agent that could serve the page, or get a link to it, could act as the human."""
    from hcom.operations import dashboard

    request.call(dashboard.admit)


@click.group(cls=parsing.CommandGroup, invoke_without_command=True, no_args_is_help=False)
@serving_options
@click.option("--no-open", is_flag=True, help="Only print the link; open no browser.")
@click.pass_context
def web(ctx: click.Context, /, no_open: bool, **given: Any) -> None:
    """Serve the conversation and the board to a browser or a phone.

    It prints a sign-in link that works once, and serves until it is interrupted. If the page is
    already being served, it only prints another link.

    \b
      hcom web
      hcom web --phone
      hcom web --public-url https://desk.example.ts.net
    """
    if ctx.invoked_subcommand:
        return
    from hcom.web.site import checked

    request: Request = ctx.obj
    options, browsers = checked(WebOptions(**given)), Browsers(request.home)
    admit(request)
    request.client.close()
    # Over SSH a browser would open on the wrong screen, or take over this terminal.
    opens = request.interactive and not (no_open or request.as_json or "SSH_TTY" in os.environ)

    def announce(server: WebServer, ending: str = "Ctrl-C stops serving.") -> None:
        _print_link(request, server, browsers.new_link(server), ending)
        if opens and not (options.phone or options.public_url):
            _open_browser(browsers.new_link(server, own_user_only=True))

    def fits(server: WebServer) -> bool:
        """With no options, one that was started by hand for a phone or a proxy is not meant."""
        is_usual = server.is_service or not (server.options.phone or server.options.public_url)
        return options == server.options or (options == WebOptions() and is_usual)

    if fitting := list(filter(fits, browsers.servers())):
        announce(fitting[-1], f"The page was being served already, by process {fitting[-1].pid}.")
        return
    from hcom.web.server import serve

    serve(request.home, options, announce)


def _open_browser(link: str) -> None:
    """Every user can read a program's arguments. On macOS, `webbrowser` keeps it out of them."""
    import webbrowser

    (webbrowser.open if platform.system() == "darwin" else click.launch)(link)


def _print_link(request: Request, server: WebServer, link: str, ending: str) -> None:
    lines = [f"Sign in with this link. It works once, within {LINK_LIFE_S // 60} minutes:"]
    lines.append(f"\n  {link}\n")
    if (server.options.phone or server.options.public_url) and not request.as_json:
        lines.append(_qr_code(link, request.colour))
    if server.fingerprint and not server.options.public_url:
        half = len(server.fingerprint) // 2
        lines += [
            "The browser will warn of a self-signed certificate. Go on only if its SHA-256 is",
            f"  {server.fingerprint[:half]}\n  {server.fingerprint[half + 1 :]}",
        ]
        if "//127.0.0.1" in server.url:
            lines.append("This address is loopback, so no phone can reach it.")
    more = {"fingerprint": server.fingerprint} if server.fingerprint else {}
    request.report({"url": link} | more, lambda: "\n".join([*lines, ending]))
    request.flush()


def _qr_code(link: str, colour: bool) -> str:
    """It draws the light squares, so on a light terminal it needs colours of its own."""
    import segno

    drawn = io.StringIO()
    segno.make(link, error="l").terminal(drawn, border=2, compact=True)
    lines = drawn.getvalue().splitlines()
    styled = (click.style(line, "bright_white", "black") if colour else line for line in lines)
    return "".join(f"  {line}\n" for line in styled)


@parsing.subcommand(web)
def sessions(request: Request) -> None:
    """List the browsers that are signed in.

    \b
      hcom web sessions
    """
    admit(request)
    found = Browsers(request.home).listed()
    rows = [("ID", "BROWSER", "FROM", "LAST SEEN (UTC)")]
    rows += [(one.id, one.name, one.address, one.last_seen[:16].replace("T", " ")) for one in found]
    request.report(found, lambda: text.table(rows) if found else "No browser is signed in.")


@parsing.subcommand(web)
@click.argument("which", metavar="ID|all")
def revoke(request: Request, which: str) -> None:
    """Sign a browser out. `all` also voids the links that have not been used.

    \b
      hcom web revoke all
    """
    admit(request)
    gone = [each.id for each in Browsers(request.home).revoke(which)]
    request.report({"revoked": gone}, lambda: f"Signed out {text.plural(len(gone), 'browser')}.")
