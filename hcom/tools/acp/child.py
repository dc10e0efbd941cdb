"""The agent's process, as a transport for the SDK, whose own takes lines of any length."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from hcom import platform, text
from hcom.platform import processes
from hcom.platform.programs import located
from hcom.platform.windows_commands import without_cmd

MAX_LINE = 32 * 1024 * 1024
# Lines in a row that are no message, such as a banner.
MAX_JUNK = 1000


class AgentProcess:
    def __init__(self, argv: Sequence[str]) -> None:
        argv = without_cmd(located(argv), os.environ.get("PATH"))
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stdin and process.stdout and process.stderr
        self._input, self._output = process.stdin, process.stdout
        self._born = processes.birth(process.pid)
        self._writer = ThreadPoolExecutor(1)
        self._last_words: deque[str] = deque(maxlen=3)
        self._fault = ""
        self._errors = threading.Thread(target=self._log_all, args=[process.stderr], daemon=True)
        self._errors.start()

    def _log_all(self, errors: IO[bytes]) -> None:
        while line := errors.readline(64 * 1024):
            self._log(line)

    def _log(self, line: bytes) -> None:
        if words := line.decode(errors="replace").strip():
            self._last_words.append(words[:300])
            with contextlib.suppress(OSError):
                platform.write_whole(sys.stderr, f"{words}\n".encode())

    def _read(self) -> dict[str, Any] | None:
        for _ in range(MAX_JUNK + 1):
            if not (line := self._output.readline(MAX_LINE + 1)):
                return None
            if len(line) > MAX_LINE:
                self._fault = f"wrote a line of over {MAX_LINE // 2**20} MiB"
                return None
            with contextlib.suppress(ValueError, RecursionError):
                message = json.loads(line.decode(errors="replace"))
                if isinstance(message, dict) and "jsonrpc" in message:
                    # JavaScript cuts text in the middle of a character, which is then no Unicode.
                    whole = json.dumps(message, ensure_ascii=False).encode(errors="replace")
                    return dict(json.loads(whole))
            self._log(line[: 64 * 1024])
        self._fault = f"wrote over {MAX_JUNK} lines in a row that are not ACP"
        return None

    async def receive(self) -> dict[str, Any] | None:
        return await asyncio.to_thread(self._read)

    async def send(self, message: dict[str, Any]) -> None:
        def write() -> None:
            with contextlib.suppress(OSError):  # It has ended, which the reader reports.
                self._input.write(f"{json.dumps(message)}\n".encode())
                self._input.flush()

        await asyncio.get_running_loop().run_in_executor(self._writer, write)

    async def close(self) -> None:
        await asyncio.to_thread(processes.end, self._process.pid, self._born, processes.GRACE_S / 2)

    async def ended(self) -> None:
        """Its output does not end with it, if a program that it started holds that open."""
        await asyncio.to_thread(self._process.wait)
        await asyncio.sleep(1)

    def obituary(self) -> str:
        """Why it can no longer be heard, with the last that it wrote outside the protocol."""
        cause = self._fault or "closed its output"
        if not self._fault:
            with contextlib.suppress(subprocess.TimeoutExpired):
                cause = f"ended with status {self._process.wait(2)}"
                self._errors.join(1)
        # A status has room for only so much.
        said = text.one_line(" ".join(self._last_words.copy()))[-150:]
        return f"{cause}: {said}" if said else cause
