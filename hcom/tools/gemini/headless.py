"""`python -m hcom.tools.gemini.headless`: the ACP client, for Gemini CLI's own sessions."""

import contextlib
import os
import shutil
import tempfile
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import msgspec

from hcom.errors import HcomError
from hcom.tools.acp.client import AcpClient, main
from hcom.tools.acp.job import AcpJob
from hcom.tools.gemini import resuming, settings
from hcom.tools.transcripts import json_lines


def _transcripts(pattern: str) -> list[Path]:
    """Of any project: only Gemini CLI knows which folder it has given to this one."""
    return list(settings.folder(os.environ).glob(f"tmp/*/chats/session-{pattern}.jsonl"))


class GeminiClient(AcpClient):
    """With `fork`, the job's `session` is a file. Gemini CLI imports it, but tells nobody the new
    session's id. It notes where that came from, so it is given a copy that no other launch has."""

    def __init__(self, job: AcpJob) -> None:
        self._copy = self._found = ""
        if job.fork:
            self._copy = shutil.copy(job.session, tempfile.mkdtemp(prefix="hcom-fork-"))
            job = msgspec.structs.replace(job, argv=[*job.argv, "--session-file", self._copy])
        super().__init__(job)

    def remove_copy(self) -> None:
        if self._copy:
            shutil.rmtree(os.path.dirname(self._copy), ignore_errors=True)

    async def run(self) -> str:
        try:
            return await super().run()
        finally:
            self.remove_copy()

    async def open_session(self, session: str, *, fork: bool) -> str:
        self.session = self._imported() if fork else session
        if self.session and (path := self.transcript_path()):
            # Of a session's files it loads the last updated, which may be an empty stand-in.
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            with open(path, "ab") as file:
                file.write(msgspec.json.encode({"$set": {"lastUpdated": now}}) + b"\n")
        try:
            return await super().open_session(self.session, fork=False)
        finally:
            if session:
                resuming.remove_stand_ins(self.transcript_path(), self.session)

    def _imported(self) -> str:
        self.remove_copy()
        for path in _transcripts("[0-9]" * 13 + "-*"):
            with contextlib.suppress(OSError, ValueError):
                header, note = islice(json_lines(str(path)), 2)
                if str(note.get("content")).endswith(self._copy):
                    return str(header["sessionId"])
        raise HcomError("did not import the session")

    def transcript_path(self) -> str:
        if not self._found and (found := _transcripts(f"*-{self.session[:8]}")):
            self._found = resuming.real_transcript(str(found[0]), self.session)
        return self._found


if __name__ == "__main__":
    main(GeminiClient)
