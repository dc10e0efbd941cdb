"""One launched agent, which the conformance suite takes through many checks."""

from dataclasses import dataclass, field

from hcom import tools
from hcom.tools.abilities import Can
from tests.agents.drivers import Driver
from tests.agents.model import Model, Say
from tests.agents.rig import START_S, Machine, until


def request(machine, words):
    def found():
        return next((one for one in machine.pending() if words in one["detail"]), None)

    return until(found, f"a request with {words!r}")


@dataclass
class Trial:
    """The agent nova, which is idle between checks."""

    tool: Driver
    desk: Machine
    # Where its requests are answered: `desk`, or another device of the group.
    person: Machine
    model: Model
    headless: bool
    letters: list = field(default_factory=list)

    def claims(self, can):
        declared = tools.get(self.tool.name).abilities
        return can in declared.can and not (self.headless and can in declared.only_in_terminal)

    def tell(self, words, *steps):
        self.model.on(words, *steps or [Say()])
        self.desk("send", f"@nova {words}")
        return self.model.hears(words)

    def first_request(self, words):
        return until(lambda: self.model.all(words), f"{words!r}", timeout=START_S)[0]

    def request(self, words):
        return request(self.person, words)

    def allow(self, words, *options):
        if self.asks:
            self.person("approve", self.request(words)["id"], *options)

    @property
    def asks(self):
        return self.claims(Can.APPROVALS)

    def sender_of(self, words):
        """Of the one message to the human that holds them."""
        while not (senders := [sender for sender, text in self.letters if words in text]):
            self.letters += self.desk.letters()
        (sender,) = senders
        return sender

    def has_no_request(self):
        until(lambda: not self.person.pending(), "the request to go")

    def makes(self, name):
        until((self.desk.project / name).exists, f"the file {name}")

    def rests(self):
        return self.desk.reaches("nova", "waiting")

    def reply_to(self, words):
        return self.person("send", f"@nova {words}", "--intent", "request", "--wait-reply", "30")
