"""The ways out to the human. Each runs a program, which may fail or hang."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hcom import platform
from hcom.config import Settings, keys
from hcom.ipc.caller import BY_DAEMON
from hcom.notifications.records import Notification, OutletReport
from hcom.platform import desktop
from hcom.platform.errands import ErrandFailed, Errands, shell_command
from hcom.platform.programs import find_program

DESKTOP, URL, COMMAND = "desktop", "notify_url", "notify_command"
_FIXES = {
    DESKTOP: "start a notification daemon, or `hcom config notify_desktop never`",
    URL: "check the address and the network, then `hcom notify test`",
    COMMAND: "correct the command, then `hcom notify test`",
}


@dataclass(frozen=True)
class Outlet:
    name: str
    # Raises ErrandFailed.
    send: Callable[[Notification], None]
    # Set if other devices may have it too, and then the same on each.
    shared_as: str = ""

    @property
    def key(self) -> str:
        return self.shared_as or self.name


class Outlets:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.errands = Errands()
        self.desktop = desktop.Desktop(home)
        # By outlet, of its last notification.
        self._failures: dict[str, str] = {}

    def usable(self, settings: Settings) -> list[Outlet]:
        made = [Outlet(DESKTOP, lambda told: self._pop_up(settings, told))]
        made.append(Outlet(COMMAND, lambda told: self._run(settings, told)))
        ready = {each.name for each in self._set_up(settings) if each.on and not each.problem}
        pushes = [_push_to(url, settings, self.errands) for url in settings[keys.NOTIFY_URL]]
        return [each for each in (*made, *pushes) if each.name in ready]

    def attempt(self, outlet: Outlet, told: Notification) -> ErrandFailed | None:
        """Returns why it failed, if it did."""
        failure = None
        try:
            outlet.send(told)
        except ErrandFailed as error:
            failure = error
        self._failures[outlet.key] = str(failure or "")
        return failure

    def reports(self, settings: Settings) -> list[OutletReport]:
        failed = {
            each.name: failure
            for each in self.usable(settings)
            if (failure := self._failures.get(each.key))
        }
        return [
            msgspec.structs.replace(each, problem=failed[each.name], fix=_FIXES[each.name])
            if each.name in failed
            else each
            for each in self._set_up(settings)
        ]

    def _set_up(self, settings: Settings) -> list[OutletReport]:
        if not settings[keys.NOTIFY]:
            return [OutletReport(name, "notify is false", False) for name in _FIXES]
        urls, command = settings[keys.NOTIFY_URL], settings[keys.NOTIFY_COMMAND]
        services = ", ".join(url.partition(":")[0] for url in urls)
        push = OutletReport(URL, services or "not set", bool(urls))
        if urls and not importlib.util.find_spec("apprise"):
            fix = f"install hcom's extra `notify`, as in: {sys.executable} -m pip install apprise"
            push = OutletReport(URL, services, True, "it needs apprise, which is missing", fix)
        run = OutletReport(COMMAND, "set" if command else "not set", bool(command))
        return [self._desktop(settings), push, run]

    def _desktop(self, settings: Settings) -> OutletReport:
        if settings[keys.NOTIFY_DESKTOP] == "never":
            return OutletReport(DESKTOP, "notify_desktop is never", False)
        if not self._sessions(settings):
            return OutletReport(DESKTOP, "no desktop belongs to this HOME and HCOM_DIR", False)
        if not find_program(desktop.PROGRAM):
            problem = f"{desktop.PROGRAM} is not on PATH"
            return OutletReport(DESKTOP, desktop.PROGRAM, True, problem, desktop.INSTALL_HINT)
        return OutletReport(DESKTOP, desktop.PROGRAM, True)

    def _sessions(self, settings: Settings) -> list[dict[str, str]]:
        return self.desktop.sessions(anyones=settings[keys.NOTIFY_DESKTOP] == "always")

    def _pop_up(self, settings: Settings, told: Notification) -> None:
        argv, words = desktop.pop_up(told.title, told.body)
        failure = ErrandFailed("the desktop has gone")
        for session in self._sessions(settings):  # The latest may be a login that has ended.
            try:
                return self.errands.run(argv, {**os.environ, **session, **words})
            except ErrandFailed as error:
                failure = error
                if error.timed_out:  # It may have been shown.
                    break
        raise failure

    def _run(self, settings: Settings, told: Notification) -> None:
        session = next(iter(self._sessions(settings)), {})
        env = {**os.environ, **session, "HCOM_DIR": str(self._home), BY_DAEMON: "1"}
        given = msgspec.json.encode(told) + b"\n"
        self.errands.run(shell_command(settings[keys.NOTIFY_COMMAND]), env, given)


def _push_to(url: str, settings: Settings, errands: Errands) -> Outlet:
    def send(told: Notification) -> None:
        # The service can read all of it.
        lines = [told.body if settings[keys.NOTIFY_URL_TEXT] else "", told.link]
        words = "\n".join(filter(None, lines))
        push = [url, f"hcom: {told.title}" if words else "hcom", words or told.title]
        argv = platform.python_module(f"{__package__}.push")
        errands.run(argv, os.environ, msgspec.json.encode(push))

    # All of it counts, since an option may say who gets the push.
    return Outlet(URL, send, hashlib.sha256(url.encode()).hexdigest()[:16])
