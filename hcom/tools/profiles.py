"""Which of a user's set-ups of a tool a session belongs to, so that it is carried on in that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hcom.tools.session import Environ, Session


@dataclass(frozen=True)
class Profiles:
    # The variable that names the folder of its sessions, and its default under the home folder.
    variable: str
    default: str
    # The child of that folder in which the transcripts are.
    child: str
    others: Sequence[str] = ()

    def chosen_by(self, environ: Environ) -> dict[str, str]:
        """Each variable's value, with '' for unset."""
        return {name: environ.get(name, "") for name in (self.variable, *self.others)}

    def folder(self, environ: Environ) -> Path:
        return Path(environ.get(self.variable) or self._usual(environ))

    def _usual(self, environ: Environ) -> Path:
        return Path(environ.get("HOME") or Path.home(), self.default)

    def of(self, session: Session, environ: Environ) -> dict[str, str]:
        """As at its launch. Of any other session, the transcript's place tells."""
        folders = [at.parent for at in Path(session.transcript).parents if at.name == self.child]
        if session.profile or not folders:
            return session.profile
        if folders[0].resolve() == self.folder(environ).resolve():
            return {self.variable: environ.get(self.variable, "")}
        is_usual = folders[0].resolve() == self._usual(environ).resolve()
        return {self.variable: "" if is_usual else str(folders[0])}
