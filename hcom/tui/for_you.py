"""The For you tab: agents' requests, every project's open questions, then the human's mail."""

from collections import defaultdict
from functools import partial

from rich.text import Text

from hcom.board.shapes import Detail
from hcom.operations.dashboard_views import Post, Snapshot
from hcom.steering.records import Pending
from hcom.tui import look, requests
from hcom.tui.board import item_actions, item_title
from hcom.tui.chat import Conversation, Shown
from hcom.tui.page import Action, heading, sections
from hcom.tui.sheet import Block

# Lines of a question's background. Opening it shows the rest.
SUMMARY_LINES = 4


class ForYou(Conversation):
    tab, title = "you", "For you"
    _has_requests = False

    def blocks(self, snapshot: Snapshot, width: int) -> list[Block]:
        questions = [
            _question(each, width)
            for each in snapshot.questions
            if self.matches(each.id, each.title, each.summary, each.added_by)
        ]
        asked = [
            requests.block(each, width)
            for each in snapshot.requests
            if self.matches(each.id, each.agent, each.tool, each.summary)
        ]
        self._has_requests = bool(asked)
        parts = [
            (heading("Waiting for you", str(len(asked))), asked),
            (heading("Questions", str(len(questions))), questions),
            (heading("Mail"), self._mail(snapshot, width)),
        ]
        return sections(parts) or self.nothing(
            width, f"Nothing for you. Questions and mail to @{snapshot.me} come here."
        )

    def _mail(self, snapshot: Snapshot, width: int) -> list[Block]:
        replies: defaultdict[int, list[Post]] = defaultdict(list)
        mail = []
        for post in self.posts.values():
            if post.reply_to and post.kind == "human" and not self.is_unread(post):
                replies[post.reply_to].append(post)
            else:
                mail.append(post)
        blocks = []
        for post in reversed(mail):
            block = self.post_block(post, snapshot.emoji, width, look.since(post.ts))
            answers = [
                look.fitted(Text("  ") + look.plain(f"↳ you: {reply.text}", look.GOOD), width)
                for reply in replies[post.id]
            ]
            blocks.append(Block([*block.lines, *answers], block.key, block.subject))
        return blocks

    def actions(self, subject: object) -> list[Action]:
        if isinstance(subject, Pending):
            return requests.actions(self.app, subject)
        if subject is None and self._has_requests:
            # Nothing is selected unasked, or a key meant for one request could hit the next.
            hint = partial(self.app.say, "Select a request with ↓ first.", look.WARNING)
            return [Action(key, "", hint) for key in "yYnNr"]
        if isinstance(subject, Shown):
            return super().actions(subject)
        return item_actions(self.app, subject)


def _question(item: Detail, width: int) -> Block:
    about = f"about {item.about}" if item.about else ""
    source = [look.name(item.added_by), *map(look.faint, (item.project, about))]
    title = item_title(item)
    lines = look.hanging(title[:2], title[2:], width)
    lines.append(look.fitted(Text("  ") + look.joined(source), width))
    if item.summary:
        lines += look.wrapped(look.prose(item.summary), width, 2)[:SUMMARY_LINES]
    return Block(lines, item.id, item)
