"""Which variables belong to a terminal, and not to the shell or the launch that opened it."""

import re
from collections.abc import Iterable, Mapping

# A new window sets these for itself.
OF_THE_TERMINAL = re.compile(
    r"(TERM|COLORTERM|TMUX|KITTY|WEZTERM|ZELLIJ|ITERM|ALACRITTY|GHOSTTY|KONSOLE|VTE|WT|LC_TERMINAL"
    r"|GNOME_TERMINAL|TILIX|TERMINATOR|PTYXIS|XTERM)(_\w+)?"
    r"|TERMINFO|TERMCAP|COLORFGBG|STY|WINDOW|WINDOWID|COLUMNS|LINES|PWD|OLDPWD|SHLVL|_"
)
# These say who is logged in and at which screen, and choose no account or setting.
_OF_THE_LOGIN = (
    "HOME|USER|LOGNAME|SHELL|PATH|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR"
    "|DBUS_SESSION_BUS_ADDRESS"
)
_FOR_A_SERVER = re.compile(
    rf"{OF_THE_TERMINAL.pattern}|{_OF_THE_LOGIN}|TMPDIR|TZ|LANG|LANGUAGE|LOCALE_ARCHIVE|EDITOR"
    r"|VISUAL|LD_LIBRARY_PATH|TERMINFO_DIRS|(LC|XDG|SSH|WSL)_\w+"
)


def kept_in_a_window(of_the_launch: Iterable[str]) -> str:
    """A pattern for the names of all variables that a launched program may have."""
    return "|".join([OF_THE_TERMINAL.pattern, _OF_THE_LOGIN, *of_the_launch])


def for_a_server(environ: Mapping[str, str]) -> dict[str, str]:
    """What a terminal may have that will hand its variables to every later window."""
    return {name: value for name, value in environ.items() if _FOR_A_SERVER.fullmatch(name)}
