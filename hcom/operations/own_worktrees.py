"""The worktrees that one launch makes for its agents, and takes back from those that fail."""

from dataclasses import dataclass, field
from pathlib import Path

from hcom import text
from hcom.git import worktrees
from hcom.git.checkout import Checkout
from hcom.ipc.client import Client
from hcom.operations import sessions
from hcom.sessions.records import SessionInfo


@dataclass
class OwnWorktrees:
    _client: Client
    _checkout: Checkout
    # The folder within the checkout that the launch names.
    _cwd: Path
    # With '', each is named after its agent.
    _branch: str
    # By agent.
    made: dict[int, worktrees.Worktree] = field(default_factory=dict)
    missing_content: str = ""

    def make(self, known: SessionInfo) -> Path:
        """Returns the folder to start in, which is the same one within the new worktree."""
        tree = worktrees.plan_own(self._checkout, known.name, self._branch)
        worktrees.make(tree)
        self.made[known.session.agent] = tree
        inner = Path(tree.path, self._cwd.relative_to(self._checkout.top))
        folder = inner if inner.is_dir() else Path(tree.path)
        self._client.call(sessions.amend, known.session.agent, cwd=text.repaired(str(folder)))
        return folder

    def tell_of_missing_content(self, known: SessionInfo, *, human_too: bool) -> None:
        from hcom.operations import moving

        agent = known.session.agent
        self.missing_content = self._client.call(moving.tell_of_missing_content, agent, human_too)

    def take_back(self, known: SessionInfo) -> None:
        tree = self.made.pop(known.session.agent, None)
        if tree and worktrees.is_untouched(tree):
            worktrees.take_back(tree)
