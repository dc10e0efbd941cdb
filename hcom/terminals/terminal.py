"""The three places where a program can run: another window, this one, or wherever it is pasted.

`open` returns from a window only once the script is running in it, so a terminal that exits 0 and
does nothing is a failure, and no script is left behind.
"""

import os
import re
import shlex
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NoReturn

from hcom import platform, text
from hcom.platform.programs import find_program, safe_folder
from hcom.terminals import variables
from hcom.terminals.panes import Pane
from hcom.terminals.presets import Way
from hcom.terminals.script import Launch, Script, StartReport, TerminalError

# Long enough for a cold start, and for macOS to ask whether hcom may control the terminal.
START_WAIT_S = 30.0
# For a command to print the pane's id and exit, once the script runs.
ID_WAIT_S = 2.0
_CHECK_EVERY_S = 0.005
_PLAIN_ID = re.compile(r"[\w%@][\w%@:./-]*", re.ASCII)

Say = Callable[[str], object]


@dataclass(frozen=True)
class Terminal(ABC):
    name: str
    environ: Mapping[str, str] = field(repr=False)  # It may hold secrets.
    # A line for the user, once, after a launch. Usually empty.
    note: str = field(default="", kw_only=True)

    def open(self, launch: Launch, scripts_dir: Path, say: Say = print) -> Pane:
        """Start the program. "print" gives its command to `say`, and "here" never returns."""
        if not os.path.isdir(launch.folder):
            raise TerminalError(f"there is no folder {launch.folder} to start in.")
        # A terminal's own PATH is often older than the caller's, or lacks what a profile adds.
        env = {"PATH": self.environ.get("PATH", os.defpath), **launch.env}
        return self._open(replace(launch, env=env), scripts_dir, say)

    @abstractmethod
    def _open(self, launch: Launch, scripts_dir: Path, say: Say) -> Pane: ...


class Here(Terminal):
    def _open(self, launch: Launch, scripts_dir: Path, say: Say) -> NoReturn:
        os.chdir(launch.folder)
        program = find_program(launch.argv[0], path=launch.env["PATH"])
        if not program:
            raise TerminalError(f"{launch.argv[0]} is not on PATH. Install it, then try again.")
        env = {**launch.inherited(self.environ), "PWD": os.getcwd(), **launch.env}
        platform.become([program, *launch.argv[1:]], env)


class Printed(Terminal):
    def _open(self, launch: Launch, scripts_dir: Path, say: Say) -> Pane:
        # The variables may be secret, so they stay in the script.
        script = Script(launch, scripts_dir, in_window=False)
        say(text.one_line(f"# {launch.title}, in {launch.folder}: {shlex.join(launch.argv)}"))
        say(script.command)
        return Pane(self.name, 0, str(script.path))


@dataclass(frozen=True)
class Window(Terminal):
    way: Way

    def _open(self, launch: Launch, scripts_dir: Path, say: Say) -> Pane:
        script = Script(launch, scripts_dir, in_window=True)
        env = launch.inherited(self.environ)
        try:
            # Files, not pipes: the terminal outlives us and must never block on its output.
            with tempfile.TemporaryFile("a+b") as out, tempfile.TemporaryFile("a+b") as err:
                # It gets none of `launch.env`, which a new tmux server would give to every pane.
                process = subprocess.Popen(
                    script.expand(self.way.open),
                    shell=True,
                    cwd=safe_folder(launch.folder),
                    env=variables.for_a_server(env) if self.way.starts_server else env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                reaper = threading.Thread(target=process.wait, daemon=True)
                reaper.start()
                report = self._await(script, process, err)
                if "{id}" in self.way.close:
                    reaper.join(ID_WAIT_S)
                return self._pane(script, report, _last_line(out))
        finally:
            script.discard()

    def _await(
        self, script: Script, process: "subprocess.Popen[bytes]", err: IO[bytes]
    ) -> StartReport:
        deadline = time.monotonic() + START_WAIT_S
        while True:
            status = process.returncode  # Read first: the script may run and then fail.
            if report := script.report():
                return report
            if status:
                problem = f"failed with status {status}"
                break
            if time.monotonic() > deadline:
                problem = f"did not start the program within {START_WAIT_S:g} s"
                with suppress(ProcessLookupError):
                    process.terminate()
                break
            time.sleep(_CHECK_EVERY_S)
        said = _last_line(err).rstrip(".")
        raise TerminalError(
            f"the terminal ({self.name}) {problem}{f': {said}' if said else ''}.\n"
            "`hcom config terminal --info` lists the others."
        )

    def _pane(self, script: Script, report: StartReport, printed: str) -> Pane:
        pane_id = printed if _PLAIN_ID.fullmatch(printed) else ""
        command = self.way.close if pane_id or "{id}" not in self.way.close else ""
        command = script.expand(command).replace("{id}", pane_id)
        env = {"PATH": self.environ.get("PATH", os.defpath), **report.location}
        reach = self.way.reach if self.way.reach in env else None
        env, title = env if command or reach else {}, script.expand("{title}")
        return Pane(self.name, report.pid, str(script.path), pane_id, command, env, reach, title)


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - 4096))
    lines = output.read().decode(errors="replace").strip().splitlines()
    return text.one_line(lines[-1])[:300] if lines else ""
