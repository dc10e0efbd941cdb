"""`hcom send` and `hcom receipts`."""

import os
import re
import time

import click
import msgspec

from hcom.chat import mentions
from hcom.chat.records import Intent
from hcom.chat.sending import Outgoing, Receipts, too_large
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import keys
from hcom.errors import BadInput, HcomError, SentButUnconfirmed
from hcom.files.records import Attachment
from hcom.names import BIGBOSS, ROOM
from hcom.operations import chat, context_bundle, files
from hcom.platform import pipes
from hcom.platform.pipes import InputSource

_BARE_NAME = re.compile(r"[\w:.-]+")
_SHORT_OPTION = re.compile(r"-\w")
_AS_TEXT = f"To send it as text, {mentions.AS_TEXT}."
_EITHER_WAY = "To send it, add --file -; if it is not for hcom, add < /dev/null"
# How long a program's pipe may pause once it has begun.
PAUSE_S = 10.0
PROGRESS_S = 0.25


class _SendCommand(parsing.BaseCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click drops the `--`, and here it matters which side of it a word was on.
        if "--" in args:
            split = args.index("--")
            args, ctx.params["verbatim"] = args[:split], args[split + 1 :]
        # An option in unquoted text, as in `use grep -q here`, would be cut out of it silently.
        given = list(args)
        if {"-h", "--help"} & set(given) and any(word[:1] not in "-@" for word in given):
            ctx.fail(f"nothing was sent, because of -h or --help. {_AS_TEXT}")
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()} {_AS_TEXT}")
        if not ctx.resilient_parsing and _cuts_text(ctx.params["words"], given):
            repeat = " For several files, repeat --attach." * bool(ctx.params["attach"])
            ctx.fail(f"an option is in the middle of the text, or ends it. {_AS_TEXT}{repeat}")
        ctx.params["after_attach"] = _after_attach(given)
        return rest


def _cuts_text(words: tuple[str, ...], args: list[str]) -> bool:
    """Whether an option stands among several words of text, or a short one right after them."""
    plain = [index for index, word in enumerate(words) if not word.startswith("@")]
    typed = words[plain[0] : plain[-1] + 1] if plain else ()
    _, found, after = "\0".join(["", *args, ""]).partition("\0".join(["", *typed, ""]))
    return not found or (len(typed) > 1 and bool(_SHORT_OPTION.match(after)))


def _after_attach(args: list[str]) -> list[str]:
    """The word after each attachment's path, where `--attach *.png` puts a second file."""
    return [word for option, word in zip(args, args[2:], strict=False) if option == "--attach"]


@parsing.command(cls=_SendCommand)
@click.argument("words", nargs=-1, metavar="[@TO]... [--] TEXT...")
@parsing.name_option
@click.option("--bot", metavar="NAME", help="As a script. You get the answers that it leaves.")
@click.option("--from", "label", metavar="NAME", help="As --bot, unless NAME is your own.")
@click.option("-b", "bigboss", is_flag=True, help="As the human, under the name bigboss.")
@click.option("--file", metavar="PATH", help="Send a file's text too; - is standard input.")
@click.option(
    "--attach", multiple=True, metavar="PATH", help="Attach a file or folder; repeatable."
)
@click.option(
    "--attach-context", is_flag=True, help="Attach your transcript, diff and board items."
)
@click.option("--context-range", metavar="N-M", help="That part of the transcript, or all.")
@click.option("--intent", type=click.Choice(["request", "inform", "ack"]), help="What you expect.")
@click.option(
    "--reply-to", type=parsing.EVENT_ID, help="Answer a message; alone, goes to its author."
)
@click.option("--thread", metavar="NAME", help="Write in a thread; alone, goes to its members.")
@click.option("--hold", is_flag=True, help="Keep it for a stopped agent until that is resumed.")
@parsing.wait_option("--wait", default=60, help="Wait until it is delivered")
@parsing.wait_option("--wait-reply", default=600, help="Wait for the answer, and print it")
@click.option("-q", "--quiet", is_flag=True, help="Print no receipts.")
def send(
    request: Request,
    words: tuple[str, ...],
    bot: str | None,
    label: str | None,
    bigboss: bool,
    file: str | None,
    attach: tuple[str, ...],
    attach_context: bool,
    context_range: str | None,
    intent: Intent | None,
    reply_to: int | None,
    thread: str | None,
    hold: bool,
    wait: float | None,
    wait_reply: float | None,
    quiet: bool,
    after_attach: list[str],
    verbatim: list[str] | None = None,
) -> None:
    """Send a message to agents, tags or everyone.

    Address @nova, @nova:laptop, a tag such as @dev, @all, or the human, @bigboss. With no mention,
    or with @here, it goes to your project's room. Text after -- adds no recipient. What is piped
    to this command follows the text.

    Exit 1 or 2 means that nothing was sent. Exit 3 means that it was sent, but a wait came to
    nothing or the outcome could not be reported: do not send it again.

    \b
      hcom send '@nova tests are green' --wait
      hcom send --reply-to m-3fa9c1d --name nova -- 'use @dataclass here'
      hcom send @nova 'the page is blank' --attach shot.png --attach logs/
      git diff | hcom send @nova 'review this' --intent request --wait-reply
      make test 2>&1 | hcom send --bot ci @nova 'the nightly build'
    """
    alias = _sign(request, bot, BIGBOSS if bigboss and label is None else label)
    if file is not None and file != "-":
        file = request.call(chat.sendable_path, file)
    attach_context |= context_range is not None
    to, typed, file = _sort(words, verbatim, file)
    if typed and not verbatim and typed[0] in after_attach:
        _refuse_paths(request, typed)
    if typed:
        body, scanned = " ".join(typed), not verbatim
        appended = _piped(request) if file is None else _read_text(request, file)
    elif file is None and (attach or attach_context):
        body, appended, scanned = _piped(request), "", False
    elif file is None and request.origin.stdin_is_terminal:
        raise click.UsageError("there is no text. Try: hcom send '@nova hello'")
    else:
        body, appended = _read_text(request, "-" if file is None else file), ""
        # A file or a pipe adds no recipient to those named.
        scanned = verbatim is None and not to and reply_to is None and thread is None
        if scanned and "\n" in body:  # Further down, a diff or a log may mention anyone.
            to, scanned = mentions.at_start(body), False
    if file not in (None, "-", "/dev/stdin", "/dev/fd/0") and request.origin.stdin_is_piped:
        _warn_of_unread_pipe(request)
    if not (to or reply_to or thread or (scanned and mentions.anywhere(body))):
        _refuse_if_dropped(request)
    apart = not verbatim and bool(typed and _BARE_NAME.fullmatch(typed[0].rstrip(",")))
    apart = apart and bool(typed[1:] or appended)
    attached = _stage(request, attach)
    attached += [request.call(context_bundle.stage, context_range or "")] if attach_context else []
    outgoing = Outgoing(
        body, to, intent, reply_to, thread, scanned, hold, appended, apart, attached
    )
    (states,) = request.call(chat.send, [outgoing], alias)
    event_id = states.event_id
    request.mark_sent(states.short_id)
    if wait is not None or wait_reply is not None:
        request.flush()  # The daemon may be gone before the wait ends.
    failure, reply = "", None
    if wait is not None and not _wait_delivered(request, states, wait):
        failure = "has not been delivered"
    elif wait_reply is not None:
        _show_files(request, states, wait_reply)
        reply = request.patiently(
            f"Waiting for an answer to {states.citation}",
            lambda seconds: request.call(chat.wait_reply, event_id, seconds),
            wait_reply,
        )
        failure = "" if reply else "has no answer"

    if wait is not None or wait_reply is not None:
        states = request.call(chat.receipts, event_id)
    if reply:
        answered = msgspec.to_builtins(states) | {"reply": reply}
        request.report(answered, lambda: request.shown(reply))
        request.flush()
        request.call(chat.confirm, [reply.event_id])
    elif not quiet:
        request.report(states, states.render)
    if failure:
        next_step = (
            f" It is not lost: see `hcom receipts {states.short_id}`."
            if states.may_yet_arrive
            else ""
        )
        raise SentButUnconfirmed(f"{states.citation} {failure}.{next_step}")


def _sign(request: Request, bot: str | None, label: str | None) -> str | None:
    """Returns the human's name to sign with, if any. Every other name is a bot's."""
    if bot is not None and label is not None:
        raise click.UsageError("--bot goes with neither --from nor -b.")
    own = BIGBOSS, request.caller.settings[keys.SENDER_NAME].lower()
    if label is not None and label.lower() in own:
        return label
    request.caller.bot = label if bot is None else bot
    return None


def _refuse_paths(request: Request, words: list[str]) -> None:
    if all(os.path.lexists(os.path.join(request.origin.cwd, word)) for word in words):
        raise click.UsageError(
            f"nothing was sent, since {words[0]!r} would be the text. For several files, repeat "
            f"--attach, or attach their folder. {_AS_TEXT}"
        )


def _stage(request: Request, paths: tuple[str, ...]) -> list[Attachment]:
    staged = request.call(files.stage, list(paths)) if paths else []
    for each in staged:
        if each.left_out:
            request.err(f"hcom: {each.render_left_out()}")
        if each.renamed:
            request.err(f"hcom: {each.render_renamed()}")
    return [each.attachment for each in staged]


def _sort(
    words: tuple[str, ...], verbatim: list[str] | None, file: str | None
) -> tuple[list[str], list[str], str | None]:
    """The recipients, the words of the text, and the file to read."""
    to, rest = mentions.split_recipients(words)
    if rest and verbatim is not None:
        raise click.UsageError(f"only @recipients go before --, and {rest[0]!r} is not one.")
    if rest == ["-"] and file is None:
        rest, file = [], "-"
    if not to and len(rest) > 1 and _BARE_NAME.fullmatch(rest[0]) and " " in rest[1]:
        raise click.UsageError(f"a recipient needs its @, as in: hcom send @{rest[0]} 'TEXT'")
    return to, verbatim or rest, file


def _piped(request: Request) -> str:
    """Standard input, if it was given to this very command. None is left out in silence."""
    if not request.origin.stdin_is_piped:
        return ""
    pid = request.origin.pid
    source = pipes.input_source(pid)
    if source is InputSource.SHELL:
        return _read_text(request, "-")
    # Before looking for input: a writer that has ended by then has left its output there.
    is_fed = pipes.is_fed_by_a_command(pid)
    if source is InputSource.PROGRAM:
        if is_fed or request.has_input(pipes.first_byte_wait(pid)):
            return _read_text(request, "-", None if is_fed else PAUSE_S)
        request.err(f"hcom: standard input is silent, so it is left out. {_EITHER_WAY}")
        return ""
    unread = request.unread_input()
    is_unknown = source is InputSource.UNKNOWN
    may_be_redirected = source is InputSource.MAYBE_REDIRECTED and (
        unread == "file" or (not is_fed and pipes.may_be_a_here_document(pid))
    )
    if unread and (is_unknown or may_be_redirected):
        raise BadInput(
            "standard input may be for this command or for the calling script, so nothing was "
            f"sent. {_EITHER_WAY}"
        )
    if unread or is_fed or (is_unknown and not request.has_input(0)):
        request.err(
            f"hcom: standard input is the calling script's, so it is left out. {_EITHER_WAY}"
        )
    return ""


def _warn_of_unread_pipe(request: Request) -> None:
    if request.unread_input() or pipes.is_fed_by_a_command(request.origin.pid):
        request.err("hcom: standard input is left out, since --file is given.")


def _refuse_if_dropped(request: Request) -> None:
    """PowerShell takes a bare @nova for a variable, and passes nothing on in its place."""
    from hcom.platform.processes import is_run_by_powershell

    if is_run_by_powershell(request.origin.pid):
        raise BadInput(
            "PowerShell drops a mention that is not quoted, so nothing was sent.\n"
            f"Write '@NAME' in quotes, or '@{ROOM}' for everyone in your room."
        )


def _read_text(request: Request, path: str, pause: float | None = None) -> str:
    limit = request.caller.settings[keys.MAX_MESSAGE_SIZE]
    most = limit + 8  # A BOM and a single line's end do not count towards the limit.
    data = request.read(path, most, pause)
    if len(data) == most:
        raise too_large(limit)
    try:
        body = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        source = "standard input" if path == "-" else path
        raise HcomError(
            f"{source} is not UTF-8 text, and nothing was sent. Send it as a file with --attach."
        ) from None
    line = body.removesuffix("\n")
    return body if "\n" in line or line == body else line.removesuffix("\r")


@parsing.command()
@click.argument("event_id", type=parsing.EVENT_ID, metavar="ID")
@parsing.wait_option("--wait", default=60, help="Wait until it is delivered, or exit 1")
def receipts(request: Request, event_id: int, wait: float | None) -> None:
    """Show how far a message has got with each recipient.

    The states are queued (only on the sender's device), arrived (on the recipient's), held (until
    its agent is resumed), delivered (handed over) and undeliverable. ID is a short id or a number.

    \b
      hcom receipts m-3fa9c1d
    """
    states = request.call(chat.receipts, event_id)
    delivered = wait is None or _wait_delivered(request, states, wait)
    if wait is not None:
        states = request.call(chat.receipts, event_id)
    request.report(states, states.render)
    if not delivered:
        raise HcomError(f"{states.citation} has not been delivered.")


def _show_files(request: Request, states: Receipts, seconds: float) -> None:
    """Show a person how the message's files get on, until they have all arrived."""
    caller = request.caller
    with request.progress() as show:
        while request.origin.stderr_is_terminal and time.monotonic() < caller.deadline(seconds):
            if not (awaited := [each for each in states.recipients if each.progress]):
                return
            slowest = min(awaited, key=lambda each: each.progress or ())
            show(f"{slowest.name}: {slowest.note}")
            so_far = time.monotonic() - caller.deadline(0)
            request.call(chat.wait_delivered, states.event_id, min(seconds, so_far + PROGRESS_S))
            states = request.call(chat.receipts, states.event_id)


def _wait_delivered(request: Request, sent: Receipts, seconds: float) -> bool:
    _show_files(request, sent, seconds)
    return request.patiently(
        f"Waiting for {sent.citation} to be delivered",
        lambda part: request.call(chat.wait_delivered, sent.event_id, part),
        seconds,
    )
