"""The Chat tab, and what it shares with For you: a stretch of the conversation, and replying.

A message counts as seen once its last line has been on screen. One that is folded is seen when it
is opened.
"""

from dataclasses import dataclass
from datetime import date

from rich.text import Text

from hcom import text
from hcom.chat.deliveries import DeliveryCounts
from hcom.chat.sending import Outgoing
from hcom.chat.short_ids import cited
from hcom.names import EVERYONE
from hcom.operations import chat, dashboard, history
from hcom.operations.dashboard_views import YOU, Post, PostLog, Snapshot
from hcom.tui import attaching, look
from hcom.tui.composer import Prompt
from hcom.tui.page import Action, Reader, TabPage
from hcom.tui.sheet import Block

# Lines of one message that the log shows.
FOLD = 12
# Posts kept while the newest is followed, and while a person reads further back.
KEEP, KEEP_READING = 200, 3000
MAX_NAMED_RECIPIENTS = 3
MAX_FILES = 5
MARKS = {
    "queued": ("◌", look.WARNING),
    "arrived": ("✓", look.FAINT),
    "held": ("◌", look.WARNING),
    "undeliverable": ("✗", look.BAD),
    "delivered": ("✓✓", look.GOOD),
}


@dataclass(frozen=True)
class Shown:
    """The subject of a post's block."""

    post: Post
    folded: bool


def delivery(mark: DeliveryCounts, brief: bool = False) -> Text:
    if mark.unread:
        return look.plain("● new", f"bold {look.ACCENT}")
    state, count, total = mark.worst()
    if not total:
        return look.faint("no recipient")
    if (state, count) == ("delivered", total):
        return look.plain(*MARKS[state])
    sign, colour = MARKS["arrived" if state == "delivered" else state]
    share = f"{count}/{total}" if count < total else ""
    return look.plain(f"{sign} {share} {'' if brief else state}", colour)


def byline(post: Post, emoji: str) -> Text:
    sender = look.name(post.sender)
    if post.kind == "human":
        sender = look.plain(f"{emoji} {post.sender}", "bold")
    elif post.kind == "hcom":
        sender = look.plain(post.sender, "bold")
    elif post.kind == "bot":
        sender = look.joined([sender, look.faint("(bot)")], " ")
    named = sorted(post.to, key=lambda each: each != YOU)[:MAX_NAMED_RECIPIENTS] or [EVERYONE]
    to = [look.plain("you", "bold") if each == YOU else look.faint(each) for each in named]
    others = look.faint(f"+{len(post.to) - len(named)}") if post.to[len(named) :] else None
    return look.joined(
        [
            look.joined([sender, look.faint("→"), look.joined(to, ", "), others], " "),
            look.plain("request", look.WARNING) if post.intent == "request" else None,
            look.faint("ack") if post.intent == "ack" else None,
            look.plain(f"#{post.thread}", look.ACCENT) if post.thread else None,
        ],
        "  ",
    )


class Conversation(TabPage):
    search_hint = "words, @name or from:name"

    def reset(self) -> None:
        super().reset()
        self.posts: dict[int, Post] = {}
        self.marks: dict[int, DeliveryCounts] = {}
        self.has_older = False
        # Mail stays marked as new until the person moves on, though it is delivered at once.
        self.fresh: set[int] = set()
        self._drawn: dict[int, tuple[object, Block]] = {}

    def leave(self) -> None:
        self.fresh.clear()

    def unsettled(self) -> list[int]:
        return [event_id for event_id, mark in self.marks.items() if not mark.settled]

    def hear(self, snapshot: Snapshot) -> None:
        previous, log = self.snapshot, snapshot.log
        super().hear(snapshot)
        if not log:
            return
        # What it has must run without a gap into what is new, and be from the same store.
        same = previous and previous.cursor.epoch == snapshot.cursor.epoch
        overlaps = bool(log.posts) and log.posts[0].id in self.posts
        if not (same and (log.complete or overlaps)):
            self.posts, self.has_older = {}, not log.complete
        # Someone who has paged far back keeps all of that.
        self._take(log, max(KEEP_READING, len(self.posts)) if self.place.anchor else KEEP)

    async def load_older(self) -> None:
        view, first = self.view, next(iter(self.posts))
        log = await self.app.link.call(dashboard.older, view, first)
        if (view, first) == (self.view, next(iter(self.posts), None)):
            self.has_older = not log.complete
            self._take(log, None)

    def _take(self, log: PostLog, keep: int | None) -> None:
        posts = self.posts | {post.id: post for post in log.posts}
        ids = sorted(event_id for event_id in posts if event_id > log.floor)
        if keep and len(ids) > keep:
            ids, self.has_older = ids[-keep:], True
        marks = self.marks | log.marks
        self.posts = {event_id: posts[event_id] for event_id in ids}
        self.marks = {event_id: marks[event_id] for event_id in ids if event_id in marks}
        self.fresh = {key for key, mark in self.marks.items() if mark.unread or key in self.fresh}
        self._drawn = {key: drawn for key, drawn in self._drawn.items() if key in self.posts}

    def is_unread(self, post: Post) -> bool:
        return post.id in self.marks and self.marks[post.id].unread

    def post_block(
        self, post: Post, emoji: str, width: int, when: str, parent: Post | None = None
    ) -> Block:
        """`when` fills the margin; `parent` is quoted above the text."""
        mark = (
            DeliveryCounts(unread=True)
            if post.id in self.fresh
            else self.marks.get(post.id, DeliveryCounts())
        )
        inputs = post, mark, emoji, width, when, parent
        drawn = self._drawn.get(post.id)
        if not drawn or drawn[0] != inputs:
            drawn = self._drawn[post.id] = inputs, _draw(*inputs)
        return drawn[1]

    def actions(self, subject: object) -> list[Action]:
        if not isinstance(subject, Shown):
            return []
        post = subject.post
        return [*self._answers(post), Action("enter", "open", lambda: self._open(post))]

    def _answers(self, post: Post) -> list[Action]:
        reply = Action("r", "reply", lambda: self._reply(post))
        save = Action("d", "save files", lambda: attaching.ask_where_to_save(self.app, post))
        return [reply] * (post.kind != "hcom") + [save] * bool(post.attachments)

    def _reply(self, post: Post) -> None:
        async def accept(words: str) -> None:
            await self.app.send(Outgoing(words, reply_to=post.id))
            self.app.go_home()

        self.app.ask(Prompt(f"Reply to {post.sender} ({cited(post.id, post.short_id)})", accept))

    async def _open(self, post: Post) -> None:
        link = self.app.link
        words = await link.call(dashboard.message, post.id)
        if self.is_unread(post):
            await link.call(chat.confirm, [post.id])
        receipts = await link.call(chat.receipts, post.id)
        head = byline(post, self.snapshot.emoji if self.snapshot else "")
        when = look.faint(f"{look.local_time(post.ts):%Y-%m-%d %H:%M:%S}")
        states = [
            look.joined(
                [look.plain(*MARKS[one.state]), look.name(one.name), look.faint(one.state)], " "
            )
            + (Text(" ") + look.faint(f"({one.note})") if one.note else Text())
            for one in receipts.recipients
        ]
        whole = Text("\n").join(
            [head, when, Text(), look.prose(words), *attaching.lines(post), Text(), *states]
        )
        copy = Action("c", "copy", lambda: self.app.copy(words))
        actions = [*self._answers(post), copy]
        self.app.read(
            Reader(f"Message {post.id} {post.short_id}", lambda w: look.wrapped(whole, w), actions)
        )


def _draw(
    post: Post, mark: DeliveryCounts, emoji: str, width: int, when: str, parent: Post | None
) -> Block:
    margin = Text.assemble((f"{when:<5} ", look.FAINT))
    if post.kind == "event":
        line = margin + look.name(post.sender, bold=False) + " " + look.faint(post.text)
        return Block([look.fitted(line, width)])
    narrow = width < look.NARROW
    indent = 2 if narrow else len(margin)
    if post.kind == "hcom" and not post.clipped:
        words = byline(post, emoji) + "  " + look.prose(post.text)
        return Block(look.hanging(margin, words, width), post.id, Shown(post, False))
    lines = [look.spread(margin + byline(post, emoji), delivery(mark, narrow), width)]
    if parent:
        quote = look.faint(f"↳ {parent.sender}: {parent.text[: 2 * width]}")
        lines.append(look.fitted(Text(" " * indent) + quote, width))
    body = look.wrapped(look.prose(post.text), width, indent)
    folded = post.clipped or len(body) > FOLD
    if folded:
        more = "more" if post.clipped else text.plural(len(body) - FOLD + 1, "more line")
        body[FOLD - 1 :] = [Text(" " * indent) + look.faint(f"… {more}: select it, then enter")]
    if not post.text and post.attachments:
        body = []
    body += [
        look.fitted(Text(" " * indent) + each, width) for each in attaching.lines(post, MAX_FILES)
    ]
    return Block([*lines, *body], post.id, Shown(post, folded))


class ChatPage(Conversation):
    tab, title = "chat", "Chat"
    from_end = True

    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        blocks: list[Block] = []
        day, above = date.today(), None
        for post in self.posts.values():
            when = look.local_time(post.ts)
            if when.date() != day:
                day = when.date()
                blocks.append(Block([look.faint(f"── {look.day(day)} ──")]))
            parent = self.posts.get(post.reply_to or 0) if post.reply_to != above else None
            blocks.append(self.post_block(post, snapshot.emoji, width, f"{when:%H:%M}", parent))
            above = post.id
        if any(post.kind != "event" for post in self.posts.values()) or self.has_older:
            return blocks
        if self.view.search and blocks:
            return blocks
        if snapshot.agents:
            write = [("enter", "write to everyone"), ("@", "write to one agent")]
            return blocks + self.nothing(width, "No messages yet.", *write)
        return blocks + self.nothing(
            width,
            "Nobody is here yet.",
            ("o", "open an agent in a new terminal"),
            ("hcom start", "join from a shell or a script"),
            ("hcom relay new", "bring in your other computers"),
        )

    def actions(self, subject: object) -> list[Action]:
        thread = subject.post.thread if isinstance(subject, Shown) else None
        actions = super().actions(subject) or [Action("enter", "write", self.write)]
        post = subject.post if isinstance(subject, Shown) and subject.post.kind != "hcom" else None
        actions.append(
            Action(
                "a",
                "attach" * (not post),
                lambda: attaching.ask_what_to_send(self.app, self.view.thread, post),
            )
        )
        if thread and thread != self.view.thread:
            actions.append(Action("t", "its thread", lambda: self.narrow(thread=thread)))
        else:
            actions.append(Action("t", "threads", self._ask_thread))
        return actions

    def write(self) -> None:
        thread = self.view.thread

        async def accept(words: str) -> None:
            await self.app.send(Outgoing(words, thread=thread))
            if self.view.search:  # It would hide what was just sent.
                self.narrow(search="")
            self.app.go_home()

        label = f"Message in #{thread}" if thread else "Message"
        hint = f"to {'the thread' if thread else 'the room'}, unless you @mention someone"
        self.app.ask(Prompt(label, accept, placeholder=hint, repeats=True))

    async def _ask_thread(self) -> None:
        async def accept(name: str) -> None:
            self.narrow(thread=text.one_line(name) or None)

        known = [text.one_line(name) for name in await self.app.link.call(history.threads)]
        hint = "a new or old one; empty for all"
        self.app.ask(Prompt("Thread", accept, "show", hint, choices=known, is_setting=True))
