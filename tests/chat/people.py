"""One person's devices in this process, whose events a test carries by hand."""

import contextlib

from hcom.chat.sending import Outgoing
from hcom.operations import chat
from hcom.operations.context import Context
from tests.board.rig import Site


class Computer(Site):
    def __init__(self, home):
        super().__init__(home)
        self.hub.devices.own_fingerprint = self.hub.devices.own_name = self.name

    def context(self, name=None):
        caller = self.caller(self.hub.home)
        caller.name = name
        return Context(self.hub, caller)

    def start(self, name):
        return self.join(name, self.hub.home)

    def send(self, text, by=None, **fields):
        return chat.send(self.context(by), [Outgoing(text, **fields)])[0]

    def listen(self, **how):
        ctx = self.context()
        taken = chat.take(ctx, 0, 2000, **how)
        chat.confirm(ctx, taken.event_ids)
        return [letter.text for letter in taken.letters]

    @property
    def unread(self):
        return self.hub.mail.human.unread_count()


def sync(*computers):
    for one in computers:
        for other in computers:
            if other is not one:
                one.hub.devices.members |= {other.name}
                one.hear(other)


@contextlib.contextmanager
def computers(folder, *names):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Computer(folder / name))) for name in names]
