"""Starting agents. Nothing here needs a terminal, or changes a file of the user's.

The agent is reserved first, so that its name is known and mail for it waits. Its process then shows
the launch's token, and its first hook or its courier makes it ready.
"""

import contextlib
import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from hcom import platform, plugins, terminals, text, tools
from hcom.config import Settings, keys
from hcom.errors import HcomError
from hcom.git import worktrees
from hcom.ipc import daemon_lock
from hcom.ipc.caller import FOR_DEVICE, LAUNCH_TOKEN, READABLE
from hcom.ipc.client import Client
from hcom.operations import daemon, killing, sessions, starting_place
from hcom.operations.own_worktrees import OwnWorktrees
from hcom.platform import processes
from hcom.platform.files import real_path
from hcom.platform.installation import hcom_path
from hcom.platform.programs import find_program
from hcom.sessions import options
from hcom.sessions.records import SessionInfo
from hcom.terminals import variables
from hcom.tools import versions
from hcom.tools.arguments import Arguments
from hcom.tools.launching import Invocation, Plan
from hcom.tools.runner import OWN_VARIABLES
from hcom.tools.session import Environ, Session, SessionOrigin
from hcom.tools.shell import SUBAGENT_VARIABLE
from hcom.tools.tool import Tool

# More windows than this are a slip of the finger.
MAX_AT_ONCE = 50
READY_WAIT_S = 30.0
# A tool that takes longer than this to start is probably asking its user something.
SLOW_S = 4.0


class LaunchOrder(msgspec.Struct, frozen=True, kw_only=True):
    tool: str = plugins.default_tool()
    # Plain agents, and then one for each named agent of the user's.
    count: int = 1
    roles: Sequence[str] = ()
    args: Sequence[str] = ()
    cwd: str = ""
    name: str | None = None
    tag: str | None = None
    terminal: str | None = None
    headless: bool = False
    # Used when `args` hold no prompt.
    prompt: str = ""
    # The agent whose session to carry on, or with `fork` to copy. It decides the tool.
    resume: str = ""
    fork: bool = False
    wait: float = READY_WAIT_S
    # Start each agent in a new git worktree: on this branch or, with '', one named after it.
    own_worktree: str | None = None


class LaunchOutcome(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    tool: str
    state: Literal["ready", "failed", "starting", "printed"]
    # Why it is not ready, and how its permissions differ from those of a launch that it carries on.
    cause: str = ""
    log: str = ""
    # Whether `hcom screen` can show what one that is still starting waits for.
    has_screen: bool = False
    # Its own, if it was given one.
    worktree: str = ""
    branch: str = ""


def identity_variables() -> list[str]:
    """Those by which a process is known to be inside an agent."""
    of_tools = (name for tool in tools.every() for name in tool.session_variables)
    return [LAUNCH_TOKEN, SUBAGENT_VARIABLE, *of_tools, *plugins.OTHER_TOOLS_MARKS]


def launch(
    order: LaunchOrder,
    settings: Settings,
    environ: Environ,
    client: Client,
    say: Callable[[str], object] = print,
    slow: Callable[[str], object] = lambda name: None,
    piped: Callable[[], str] = lambda: "",
    earlier: SessionInfo | None = None,
) -> list[LaunchOutcome]:
    """Start the agents, and wait for each to be ready. Raises HcomError if none can start.

    In the terminal `here` this never returns, and in `print` it gives the commands to `say`.
    `slow` is given the name of an agent that is keeping the launch waiting.
    `piped` gives standard input, which is read only under the tool's own headless switch.
    `earlier` is the session to carry on, in place of an agent that the order names.
    """
    if not earlier:
        _check_readable(order, environ)
        order = _as_resume(order, client)
        earlier = _resumable(client, order) if order.resume else None
    job = _Job(order, earlier, settings, environ, client, say)
    if order.count < 0 or not 0 < order.count + len(order.roles) <= MAX_AT_ONCE:
        raise HcomError(f"launch from 1 to {MAX_AT_ONCE} agents at once.")
    variants: list[list[str]] = [[]] * order.count
    variants += [job.tool.launching.role(each, job.cwd, environ) for each in order.roles]
    if len(variants) > 1 and order.name:
        raise HcomError("a name fits one agent. Launch them one at a time, or use --tag.")
    if len(variants) > 1 and order.own_worktree:
        raise HcomError("a branch fits one worktree. Leave it out, and each agent gets its own.")
    if len(variants) > 1 and job.mode == "here":
        raise HcomError("only one agent can run in this terminal. Choose another with --terminal.")
    given = piped() if job.asked.headless and not order.headless else ""
    begun: list[SessionInfo | LaunchOutcome] = []
    for extra in variants:
        try:
            begun.append(job.start(extra, given))
        except HcomError as error:
            if not begun:
                raise
            begun.append(LaunchOutcome("", job.tool.name, "failed", str(error)))
    deadline = time.monotonic() + order.wait
    return [
        each if isinstance(each, LaunchOutcome) else job.outcome(each, deadline, slow)
        for each in begun
    ]


def _introduce(tool: Tool, client: Client) -> None:
    """Replace a daemon that started before this tool's package was installed."""
    if tool.name in plugins.BUILT_IN or client.call(daemon.has_tool, tool.name):
        return
    old = client.call(daemon.make_way).pid
    while client.call(daemon.status).pid == old:
        time.sleep(daemon_lock.RETRY_S)
    if not client.call(daemon.has_tool, tool.name):
        raise HcomError(f"the daemon cannot load {tool.title}. Install its package beside hcom.")


class _Job:
    """An order that has been checked, with the tool, folder and terminal that it comes to."""

    def __init__(
        self,
        order: LaunchOrder,
        earlier: SessionInfo | None,
        settings: Settings,
        environ: Environ,
        client: Client,
        say: Callable[[str], object],
    ) -> None:
        tool = tools.get(earlier.session.tool if earlier else order.tool)
        if earlier:
            settings = settings.overlay(earlier.session.env).overlay(environ)
        for key in keys.ALL:  # A bad variable is refused now, and not by the agent's hooks.
            settings[key]
        configured = settings[keys.TOOL_ARGS[tool.name]] if tool.name in keys.TOOL_ARGS else ()
        own = tool.launching.syntax.parse(order.args)
        earlier, cwd = starting_place.choose(order, earlier, tool.launching)
        if not cwd.is_dir():
            raise HcomError(f"there is no folder {cwd} to start in. Name another with --dir.")
        has_own = order.own_worktree is not None
        leaves = earlier and (has_own or cwd.resolve() != Path(earlier.directory).resolve())
        weaker = tool.launching.syntax.parse(earlier.session.args if earlier else configured)
        self.note = ""
        given, self.left = {**environ, **settings[keys.ENV_OVERRIDES]}, ""
        if earlier and earlier.session.agent:  # One from another device has brought its options.
            self.left = earlier.directory if leaves else ""
            weaker = options.to_carry_on(earlier.session, given, self.left)
            self.note = options.narrowing(earlier.session, weaker, own)
        if earlier or has_own:  # Its folder is settled, and the tool would leave it for a new one.
            own, weaker = (each.without(tool.launching.worktree_option) for each in (own, weaker))
        asked = tool.launching.understand(own.over(weaker))
        if earlier and leaves and not tool.launching.can_move:
            raise HcomError(
                f"{tool.title} keeps a session in its folder, {earlier.directory}. "
                "Leave out --dir and --own-worktree, or launch a new agent."
            )
        was_headless = bool(earlier and earlier.session.headless and not order.terminal)
        if order.terminal and not tool.launching.has_terminal:
            raise HcomError(f"`hcom {tool.name}` is always headless. Leave out --terminal.")
        headless = order.headless or asked.headless or was_headless
        headless |= not tool.launching.has_terminal
        terminal = None if headless else terminals.choose(settings, environ, order.terminal)
        if tool.has_program and not (terminal and terminal.name == "print"):
            _require(tool, given, Path(client.home))
        _introduce(tool, client)
        self.order, self.settings, self.environ = order, settings, environ
        self.client, self.say = client, say
        self.tool, self.asked, self.earlier = tool, asked, earlier
        profiles = tool.launching.profiles
        self.profile = profiles.of(earlier.session, environ) if earlier and profiles else {}
        self.cwd, self.terminal = cwd.resolve(), terminal  # No terminal means headless.
        self.own = None
        if order.own_worktree is not None:
            checkout = worktrees.checkout_around(str(self.cwd))
            self.own = OwnWorktrees(client, checkout, self.cwd, order.own_worktree)
        self.typed, self.carried, self.agent_environ = own, weaker, given | self.profile

    @property
    def mode(self) -> str:
        return self.terminal.name if self.terminal else "headless"

    def start(self, extra: Sequence[str], piped: str) -> SessionInfo:
        order, earlier = self.order, self.earlier
        arguments = self._arguments(extra, None if self.own else self.cwd)
        inherited = (earlier.session.env if earlier else {}) | dict(self.settings.env)
        # A session from another device has been no agent here, and brings its launch's token.
        arriving = earlier.session if earlier and not earlier.session.agent else None
        token = arriving.token if arriving else secrets.token_hex(16)
        session = Session(0, self.tool.name, SessionOrigin.LAUNCH, token, env=inherited)
        session.headless, session.args = not self.terminal, arguments.words
        session.profile = self.profile
        # A printed command gets the profile of whichever shell it is pasted into.
        if (profiles := self.tool.launching.profiles) and self.mode != "print":
            session.profile = profiles.chosen_by(self.agent_environ)
        same = earlier if earlier and not order.fork else None
        if same and not arriving:  # However this launch ends, the name still leads to the session.
            was = same.session
            session.resumes = was.agent
            session.session_id, session.transcript = was.session_id, was.transcript
        tag = earlier.tag if earlier else self.settings[keys.TAG]
        known = self.client.call(
            sessions.reserve,
            session,
            name=order.name or (same.name if same else "") or None,  # A copy may have none yet.
            tag=tag if order.tag is None else order.tag,
            cwd=text.repaired(str(self.cwd)),
            earlier=earlier.session if earlier and not arriving else None,
        )
        try:
            folder = self.own.make(known) if self.own else self.cwd
            if not earlier and worktrees.FOLDER in Path(real_path(folder)).parts:
                from hcom.moves import restraining

                restraining.check_new_agent(
                    self.tool, arguments, self.agent_environ, self.cwd, folder
                )
            elif self.own and self.left:
                arguments = self._arguments(extra, folder)
                self.client.call(sessions.amend, known.session.agent, args=arguments.words)
            if self.own:  # In this terminal no outcome will be shown.
                self.own.tell_of_missing_content(known, human_too=self.mode == "here")
            self._begin(known, arguments, piped, folder)
        except BaseException:
            self.client.call(sessions.end, known.session.agent, reason="its launch failed")
            if self.own:
                self.own.take_back(known)
            raise
        return known

    def _arguments(self, extra: Sequence[str], folder: Path | None) -> Arguments:
        """For an agent that starts in `folder`, which is None while that is yet to be made."""
        launching, asked = self.tool.launching, self.asked
        if self.left and folder:
            from hcom.moves import restraining

            carried, note = restraining.on_this_device(
                self.tool, self.carried, self.order.args, self.agent_environ, self.left, folder
            )
            asked = launching.understand(self.typed.over(carried))
            self.note = note or self.note
        return launching.syntax.parse(extra).over(asked.arguments)

    def _begin(self, known: SessionInfo, arguments: Arguments, piped: str, folder: Path) -> None:
        order, earlier, session = self.order, self.earlier, known.session
        plan = Plan(
            name=known.full_name,
            arguments=arguments,
            prompt=self.asked.prompt or ("" if piped else order.prompt),
            piped=piped,
            headless=session.headless,
            cwd=folder,
            settings=self.settings,
            environ=self.environ,
            hcom=hcom_path(),
            files=Path(self.client.home, "tools", self.tool.name),
            earlier=earlier.session if earlier else None,
            fork=order.fork,
            profile=self.profile,
        )
        command = self.tool.launching.command(plan)
        # Codex runs no hook, and so names no transcript, until its next turn.
        same = earlier if earlier and earlier.session.session_id == command.session_id else None
        self.client.call(
            sessions.amend,
            session.agent,
            session_id=command.session_id,
            transcript=same.session.transcript if same else "",
            has_first_prompt=bool(plan.whole_prompt),
        )
        self._run(known, command, plan.hcom, plan.cwd)

    def _run(self, known: SessionInfo, command: Invocation, hcom: str, cwd: Path) -> None:
        unset = [*identity_variables(), FOR_DEVICE, READABLE, *self.profile]
        env = self._environment(known, command, hcom, unset)
        argv = platform.python_module("hcom.tools.runner", *command.argv)
        what = terminals.Launch(argv, env, unset, cwd, known.full_name)
        if self.note and self.mode == "here":  # There will be no outcome.
            self.say(self.note)
        if not self.terminal:
            _detach(what, self.environ, known.log, command)
        else:
            pane = self.terminal.open(what, Path(self.client.home, "scripts"), self.say)
            self.client.call(sessions.amend, known.session.agent, pane=msgspec.to_builtins(pane))

    def _environment(
        self, known: SessionInfo, command: Invocation, hcom: str, unset: Sequence[str]
    ) -> dict[str, str]:
        # A window does not inherit from us. A printed command runs in the user's own shell.
        env = {
            name: value
            for name, value in self.environ.items()
            if self.mode != "print" and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
            if not variables.OF_THE_TERMINAL.fullmatch(name)
            and name not in (*unset, *keys.SECRET_VARIABLES)
        }
        env |= {**known.session.env, **self.settings[keys.ENV_OVERRIDES], **command.env}
        env = {name: value for name, value in env.items() if name not in self.profile}
        env |= {name: value for name, value in self.profile.items() if value}
        env |= {LAUNCH_TOKEN: known.session.token, "HCOM_DIR": self.client.home}
        path = env.get("PATH") or self.environ.get("PATH", os.defpath)
        if not find_program("hcom", path=path):  # The primer tells the agent to run it.
            env["PATH"] = f"{path}{os.pathsep}{os.path.dirname(hcom)}"
        if variable := self.settings[keys.NAME_EXPORT]:
            env[variable] = known.full_name
        if self.mode in ("here", "print"):
            env["HCOM_KEEP_STDERR"] = "1"
        elif self.terminal:
            env[OWN_VARIABLES] = variables.kept_in_a_window(env)
        return env

    def _await(self, known: SessionInfo, deadline: float) -> SessionInfo:
        left = max(deadline - time.monotonic(), 0.0)
        return self.client.call(sessions.outcome, known.session.agent, left)

    def outcome(
        self, known: SessionInfo, deadline: float, slow: Callable[[str], object]
    ) -> LaunchOutcome:
        found = self._outcome(known, deadline, slow)
        missing = self.own.missing_content if self.own else ""
        if found.state == "failed":
            if self.own:
                self.own.take_back(known)
        elif notes := " ".join(filter(None, (self.note, missing))):
            cause = ". ".join(filter(None, (found.cause, notes)))
            found = msgspec.structs.replace(found, cause=cause)
        if self.own and (tree := self.own.made.get(known.session.agent)):
            path = text.repaired(tree.path)
            return msgspec.structs.replace(found, worktree=path, branch=tree.branch)
        return found

    def _outcome(
        self, known: SessionInfo, deadline: float, slow: Callable[[str], object]
    ) -> LaunchOutcome:
        name, tool = known.full_name, self.tool
        if self.mode == "print":
            return LaunchOutcome(name, tool.name, "printed")
        now = self._await(known, min(deadline, time.monotonic() + SLOW_S))
        if now.live and not now.session.ready and time.monotonic() < deadline:
            slow(name)
            now = self._await(known, deadline)
        if now.live and now.session.ready:
            return LaunchOutcome(name, tool.name, "ready", log="" if self.terminal else now.log)
        if now.live:
            cause = (
                f"{tool.title} is running, but has not reported in. It may be asking a question, "
                "such as whether to trust the folder, or its hooks may be turned off"
            )
            if not tool.launching.has_terminal:
                said = _last_words(now.log)
                cause = f"{tool.title} is running, but has not answered. " + (
                    f"It says: {said}" if said else "Does it speak the protocol?"
                )
            has_screen = bool(now.session.pane and now.session.pane.get("reach"))
            return LaunchOutcome(name, tool.name, "starting", cause, now.log, has_screen)
        killing.close_pane(now.session)
        said = _last_words(now.log) or "it gave no reason"
        return LaunchOutcome(
            name, tool.name, "failed", f"{tool.title} ended at once: {said}", now.log
        )


def _last_words(log: str) -> str:
    lines = Path(log).read_text("utf-8", "replace").strip().splitlines()
    return text.one_line(" ".join(lines[-3:]))[-500:]


def _require(tool: Tool, environ: Environ, home: Path) -> None:
    if not (program := find_program(tool.name, path=environ.get("PATH"))):
        raise HcomError(f"{tool.title} is not on PATH. Install it: {tool.install_hint}")
    versions.require(tool, program, for_asking(environ), home)


def for_asking(environ: Environ) -> Environ:
    """For a tool that is run only to answer a question, and is no agent."""
    private = (*identity_variables(), *keys.SECRET_VARIABLES)
    return {name: value for name, value in environ.items() if name not in private}


def _check_readable(order: LaunchOrder, environ: Environ) -> None:
    """Whoever carries a session on can read it, and an agent of another device may be asking."""
    if READABLE not in environ:
        return
    tool = tools.get(order.tool).launching
    earlier = order.resume or tool.resumed(tool.syntax.parse(order.args))
    if earlier and earlier.lower() not in msgspec.json.decode(environ[READABLE]):
        raise HcomError("on another device you can read only a live agent of your project.")


def _as_resume(order: LaunchOrder, client: Client) -> LaunchOrder:
    """An agent's session that is resumed by the tool's own option keeps its name too."""
    tool = tools.get(order.tool)
    if not order.resume and (
        session_id := tool.launching.resumed(tool.launching.syntax.parse(order.args))
    ):
        with contextlib.suppress(HcomError):  # It was never an agent's.
            if (known := client.call(sessions.named, session_id)).session.session_id == session_id:
                stays = real_path(".") == real_path(known.directory)
                cwd = order.cwd or ("" if stays else ".")
                return msgspec.structs.replace(order, resume=session_id, cwd=cwd)
    return order


def _resumable(client: Client, order: LaunchOrder) -> SessionInfo:
    # Whoever carries a session on can read it.
    earlier = client.call(sessions.readable, order.resume)
    session, name = earlier.session, earlier.full_name
    if session.parent:
        raise HcomError(f"{name} is a subagent. Resume or fork its parent.")
    running = processes.find(session.pid, session.born) and not killing.is_shared(session)
    if not order.fork and (earlier.live or running):
        raise HcomError(f"{name} is still running. End it with `hcom kill {name}`, or fork it.")
    if not session.session_id:
        raise HcomError(f"{name} never began a session. Launch a new agent.")
    return earlier


def _detach(what: terminals.Launch, environ: Environ, log: str, command: Invocation) -> None:
    """The process holds both ends of its own input, which so stays open with nobody beside it."""
    reader, writer = os.pipe()
    stdin = command.stdin
    if command.whole_stdin:  # From a file, it is all there however soon or late the tool looks.
        with tempfile.TemporaryFile() as file:
            file.write(command.whole_stdin)
            file.seek(0)
            os.dup2(file.fileno(), reader)
    with open(log, "ab") as output, open(writer, "wb") as feed:
        try:
            env = what.inherited(environ) | dict(what.env)
            held = [] if stdin is None else [writer]
            process = platform.spawn_apart(
                what.argv, env, what.folder, reader, output.fileno(), held
            )
        finally:
            os.close(reader)
        threading.Thread(target=process.wait, daemon=True).start()
        if stdin:
            # It has failed, and its log says why. On Windows that is no BrokenPipeError.
            with contextlib.suppress(OSError):
                feed.raw.write(stdin)
