"""Attachments in the dashboard: showing, sending and saving them."""

import os
import shlex
from typing import TYPE_CHECKING

from rich.text import Text

from hcom import platform, text
from hcom.chat.sending import Outgoing
from hcom.errors import BadInput
from hcom.files.records import MAX_ATTACHMENTS
from hcom.operations import files
from hcom.operations.dashboard_views import Post
from hcom.tui import look
from hcom.tui.composer import Prompt

if TYPE_CHECKING:
    from hcom.tui.app import Dashboard


def lines(post: Post, most: int = MAX_ATTACHMENTS) -> list[Text]:
    shown = [look.plain(f"+ {each.render()}", look.ACCENT) for each in post.attachments[:most]]
    more = len(post.attachments) - most
    return [*shown, look.faint(f"+ {more} more")] if more > 0 else shown


def paths_in(words: str) -> list[str]:
    """One path as it is typed, or several as a terminal quotes those that are dropped on it."""
    paths = [words.strip()]
    if not os.path.exists(os.path.expanduser(paths[0])):
        try:
            paths = [each.strip('"') for each in shlex.split(words, posix=not platform.WINDOWS)]
        except ValueError:
            raise BadInput("a quote is not closed.") from None
    for path in (paths := [os.path.expanduser(each) for each in paths]):
        if not os.path.exists(path):
            raise BadInput(f"there is no file {text.one_line(path)}.")
    return paths


def ask_what_to_send(app: "Dashboard", thread: str | None, parent: Post | None) -> None:
    async def choose(words: str) -> None:
        if not (paths := paths_in(words)):
            return

        async def accept(words: str) -> None:
            staged = await app.link.call(files.stage, paths)
            attached, reply_to = [each.attachment for each in staged], parent.id if parent else None
            await app.send(Outgoing(words, reply_to=reply_to, thread=thread, attachments=attached))
            app.go_home()
            if left_out := [each.render_left_out() for each in staged if each.left_out]:
                app.say(" ".join(left_out), look.WARNING)

        name = text.one_line(os.path.basename(os.path.abspath(paths[0])))
        what = text.plural(len(paths), "file") if paths[1:] else name
        label = f"Reply to {parent.sender} with {what}" if parent else f"Message with {what}"
        app.ask(Prompt(label, accept, placeholder="@mentions and text, if any", optional=True))

    hint = "paths of files or folders; or drop them here"
    app.ask(Prompt("Attach", choose, "next", hint, is_setting=True))


def ask_where_to_save(app: "Dashboard", post: Post) -> None:
    async def accept(words: str) -> None:
        folder = os.path.expanduser(words.strip()) or "."

        async def save() -> str:
            while not (fetched := await app.link.call(files.fetch, post.id, files.FETCH_STEP_S)):
                app.say(fetched.render(), look.WARNING)
            saved = await app.link.call(files.save, post.id, folder)
            return f"Saved {', '.join(text.with_tilde(each.path or '') for each in saved)}"

        app.perform("Saving", save)

    app.ask(Prompt("Save files in", accept, "save", "this folder", is_setting=True))
