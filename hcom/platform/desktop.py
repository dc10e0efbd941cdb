"""Finding the user's desktop from the daemon, and the command that shows a notification there.

The daemon outlives logins and inherits no desktop. On macOS and Windows the account is enough. On
Linux it takes a session bus: the one that a recent command had, or else the account's own.

A scratch HOME or HCOM_DIR, as tests and the demo have, is not the account's, and gets no desktop
but one whose bus lies inside that HOME.
"""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

BUS_VARIABLE = "DBUS_SESSION_BUS_ADDRESS"
PROGRAM = {"darwin": "osascript", "win32": "powershell"}.get(sys.platform, "notify-send")
INSTALL_HINT = (
    "install libnotify (libnotify-bin on Debian and Ubuntu)"
    if PROGRAM == "notify-send"
    else "put it on PATH, then `hcom daemon stop` and `hcom daemon start`"
)
MAX_BUSES = 4
# A socket alone: other kinds of address can run a program or reach another machine.
_BUS = re.compile(r"unix:(?:path=([^,;\0]+)|abstract=[^,;\0]+)(?:,guid=\w+)?")
_TEMPORARY = ("/tmp", "/var/tmp", "/var/folders", "/dev/shm")

_APPLESCRIPT = (
    "on run argv",
    'display notification (item 2 of argv) with title "hcom" subtitle (item 1 of argv)',
    "end run",
)
# A toast needs a registered sender, and PowerShell is one on every Windows.
_TOAST = """$ErrorActionPreference = 'Stop'
$manager = [Windows.UI.Notifications.ToastNotificationManager,Windows.UI.Notifications,ContentType=WindowsRuntime]
$xml = $manager::GetTemplateContent('ToastText02')
$lines = $xml.GetElementsByTagName('text')
$null = $lines.Item(0).AppendChild($xml.CreateTextNode([string]$env:HCOM_TITLE))
$null = $lines.Item(1).AppendChild($xml.CreateTextNode([string]$env:HCOM_BODY))
$sender = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\\WindowsPowerShell\\v1.0\\powershell.exe'
$manager::CreateToastNotifier($sender).Show([Windows.UI.Notifications.ToastNotification]::new($xml))
"""  # noqa: E501


def pop_up(title: str, body: str, program: str = PROGRAM) -> tuple[list[str], dict[str, str]]:
    """The arguments and variables of the command. No script holds the words, so they stay text."""
    if program == "osascript":
        script = [word for line in _APPLESCRIPT for word in ("-e", line)]
        return [program, *script, "--", title, body], {}
    if program == "powershell":
        options = ["-NoProfile", "-NonInteractive", "-Command", "; ".join(_TOAST.splitlines())]
        return [program, *options], {"HCOM_TITLE": f"hcom: {title}", "HCOM_BODY": body}
    import html  # Its table of entities takes half a megabyte.

    # A body is markup, and notify-send first expands its backslashes, as in \074 for <.
    plain = html.escape(body, quote=False).replace("\\", "\\\\")
    return [program, "--app-name=hcom", "--", title, plain], {"LC_ALL": "C.UTF-8"}


class Desktop:
    def __init__(self, hcom_dir: Path) -> None:
        self._hcom_dir = hcom_dir
        # The latest first.
        self._buses: list[str] = []

    def note(self, env: Mapping[str, str]) -> None:
        """Learn from a command's variables which login the user is in now."""
        if (bus := env.get(BUS_VARIABLE)) and _BUS.fullmatch(bus):
            self._buses = list(dict.fromkeys([bus, *self._buses]))[:MAX_BUSES]

    def sessions(self, *, anyones: bool) -> list[dict[str, str]]:
        """The variables that reach each desktop that may be the user's, the likeliest first."""
        allowed = anyones or is_the_accounts(self._hcom_dir)
        if sys.platform == "darwin" or sys.platform == "win32":
            return [{}] if allowed else []
        runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
        buses = dict.fromkeys([*self._buses, f"unix:path={quote(os.fsencode(runtime))}/bus"])
        return [{BUS_VARIABLE: bus} for bus in buses if _may_use(bus, allowed)]


def _may_use(bus: str, allowed: bool) -> bool:
    parts = _BUS.fullmatch(bus)
    if not (parts and parts[1]):
        return allowed
    path = unquote(parts[1])
    return (allowed or _is_under(path, os.path.expanduser("~"))) and os.path.exists(path)


def _is_under(path: Path | str, folder: str) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def is_the_accounts(hcom_dir: Path) -> bool:
    """Whether HOME is the one that the system gave this user, and HCOM_DIR is meant to last."""
    temporary = (*_TEMPORARY, *filter(None, (os.environ.get("TEMP"), os.environ.get("TMP"))))
    try:
        is_own = os.path.samefile(os.path.expanduser("~"), _accounts_home())
    except (OSError, KeyError):
        return False
    return is_own and not any(_is_under(hcom_dir, each) for each in temporary)


def _accounts_home() -> str:
    if sys.platform == "win32":
        import ctypes

        own_token, size = ctypes.c_void_p(-4), ctypes.c_ulong(4096)
        folder = ctypes.create_unicode_buffer(size.value)
        ctypes.windll.userenv.GetUserProfileDirectoryW(own_token, folder, ctypes.byref(size))
        return folder.value
    import pwd

    return pwd.getpwuid(os.getuid()).pw_dir
