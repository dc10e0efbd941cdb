"""Every terminal that hcom knows, as data.

Commands are shell text with the placeholders of a user's own presets. A command that has a `close`
prints the new pane's id. Auto-detection goes down `PRESETS` in order, so multiplexers come first:
inside one, the variables of the terminal round it are set too.
"""

from dataclasses import dataclass
from enum import StrEnum

MAC, WINDOWS = "darwin", "win32"


class Reach(StrEnum):
    """A terminal whose panes can be read and typed into, by the variable that names a pane."""

    TMUX = "TMUX_PANE"
    SCREEN = "WINDOW"
    KITTY = "KITTY_WINDOW_ID"
    WEZTERM = "WEZTERM_PANE"
    ZELLIJ = "ZELLIJ_PANE_ID"


@dataclass(frozen=True)
class Way:
    """One way to open a terminal. A preset uses the first of its ways that fits."""

    open: str
    close: str = ""
    needs: str = ""  # A variable that must be set.
    platform: str = ""  # As platform.system() gives it; empty for any.
    note: str = ""  # Shown after a launch: where the program runs, or how to get a tab or split.
    starts_server: bool = False  # One that later windows will share.
    # tmux can confirm which pane a program is in, so a user's own command may safely assume it.
    reach: Reach = Reach.TMUX


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    ways: tuple[Way, ...]
    binary: str = ""
    app: str = ""  # The macOS bundle, whose program is often not on PATH.
    inside: str = ""  # `NAME` or `NAME=VALUE`, set in the shells that this terminal runs.
    graphical: bool = True

    @property
    def split(self) -> str:
        """The preset that opens beside the current pane, in lower case, if hcom has one."""
        name = f"{self.name.lower()}-split"
        return name if any(each.name.lower() == name for each in PRESETS) else ""

    @property
    def managed(self) -> bool:
        return any(way.close for way in self.ways)


def _plain(name: str, arguments: str, inside: str = "") -> Preset:
    return Preset(name, "A window", (Way(f"{name} {arguments}"),), name, inside=inside)


def _multiplexer(name: str, summary: str, *ways: Way, inside: str = "") -> Preset:
    return Preset(name, summary, ways, name.removesuffix("-split"), inside=inside, graphical=False)


def _tmux(command: str, needs: str = "TMUX", note: str = "") -> Way:
    return Way(command, "tmux kill-pane -t {id}", needs, note=note, starts_server=not needs)


def _kitty(options: str) -> Way:
    launch = f"kitty @ launch {options} --keep-focus --title {{title}} {{cmd}}"
    return Way(launch, "kitty @ close-window --match id:{id}", "KITTY_LISTEN_ON", reach=Reach.KITTY)


def _wezterm(command: str) -> Way:
    close = "wezterm cli kill-pane --pane-id {id}"
    return Way(f"wezterm cli {command} -- {{cmd}}", close, "WEZTERM_PANE", reach=Reach.WEZTERM)


def _apple_script(application: str, action: str, needs: str = "") -> Way:
    tell = f"-e 'tell application \"{application}\"' -e activate -e '{action}' -e 'end tell'"
    return Way(f"osascript {tell}", needs=needs, platform=MAC)


def _ghostty(action: str) -> tuple[Way, ...]:
    # Given as its `command`, the script would leave the window open at its end.
    typed = 'with configuration {initial input:"exec {cmd}" & linefeed}'
    scripted = _apple_script("Ghostty", f"{action} {typed}").open
    # Before 1.3 it takes no AppleScript. `open` costs a dialog and a stray tab.
    on_a_mac = Way(f"{scripted} || open -na Ghostty --args -e {{cmd}}", platform=MAC)
    return on_a_mac, Way("ghostty -e {cmd}")


def _windows_terminal(command: str) -> tuple[Way, ...]:
    start = f"wt.exe -w 0 {command} --title {{title}}"
    return (
        Way(f"{start} cmd /c {{cmd}}", platform=WINDOWS),
        Way(f'{start} wsl.exe -d "$WSL_DISTRO_NAME" -e {{cmd}}', needs="WSL_DISTRO_NAME"),
    )


_PANE = "-d -P -F '#{pane_id}' -c {cwd}"
_IN_SESSION = f"tmux new-window {_PANE} -t =hcom: -n {{title}} {{cmd}}"
# The last try is for a launch that lost the race to make the session.
_TMUX_DETACHED = _tmux(
    f"{_IN_SESSION} 2>/dev/null"
    f" || tmux new-session {_PANE} -s hcom -x 160 -y 48 -n {{title}} {{cmd}} || {_IN_SESSION}",
    needs="",
    note="It runs in the background. See it with `tmux attach -t hcom`.",
)
_TMUX_WINDOW = _tmux(f"tmux new-window {_PANE} -n {{title}} {{cmd}}")
# With no target tmux would split whichever window is in front.
_OWN = '-t "$TMUX_PANE"'
_TMUX_SPLIT = _tmux(f"tmux split-window -h {_OWN} {_PANE} {{cmd}} \\; select-layout -E {_OWN}")

_KITTY_NEW = Way("kitty --title {title} {cmd}")
_KITTY_NEW_INSTEAD = Way(
    _KITTY_NEW.open,
    note="Tabs and splits work from inside kitty, after `hcom config terminal kitty --setup`.",
)
_KITTY_HERE = '--match "window_id:$KITTY_WINDOW_ID"'
_KITTY_SPLIT = _kitty(f"{_KITTY_HERE} --location vsplit")
_KITTY_TAB = _kitty(f"{_KITTY_HERE} --type tab")

_WEZTERM_NEW = Way("wezterm start -- {cmd}")
_ITERM_WINDOW = _apple_script("iTerm", 'create window with default profile command "{cmd}"')
_ITERM_SPLIT = _apple_script(
    "iTerm",
    "tell current session of current window"
    ' to split vertically with default profile command "{cmd}"',
    needs="ITERM_SESSION_ID",
)
_ZELLIJ = "zellij run --close-on-exit --name {title}"

PRESETS = (
    _multiplexer(
        "tmux",
        "A window; from outside tmux, in the background session hcom",
        _TMUX_WINDOW,
        _TMUX_DETACHED,
        inside="TMUX",
    ),
    _multiplexer("tmux-split", "A split", _TMUX_SPLIT, _TMUX_DETACHED),
    _multiplexer(
        "zellij",
        "A pane",
        Way(f"{_ZELLIJ} -- {{cmd}}", needs="ZELLIJ", reach=Reach.ZELLIJ),
        inside="ZELLIJ",
    ),
    _multiplexer(
        "zellij-split",
        "A pane on the right",
        Way(f"{_ZELLIJ} --direction right -- {{cmd}}", needs="ZELLIJ", reach=Reach.ZELLIJ),
    ),
    _multiplexer(
        "screen",
        "A window; from outside screen, a background session",
        Way("screen -X screen -t {title} {cmd}", needs="STY", reach=Reach.SCREEN),
        Way(
            "screen -dmS hcom-{title} -t {title} {cmd}",
            reach=Reach.SCREEN,
            note="It runs in the background. See it with `screen -r`.",
        ),
        inside="STY",
    ),
    Preset(
        "kitty",
        "A tab if kitty can be controlled, else a window",
        (_KITTY_TAB, _KITTY_NEW),
        "kitty",
        "kitty",
        inside="KITTY_WINDOW_ID",
    ),
    Preset("kitty-window", "A window", (_kitty("--type os-window"), _KITTY_NEW), "kitty", "kitty"),
    Preset("kitty-tab", "A tab", (_KITTY_TAB, _KITTY_NEW_INSTEAD), "kitty", "kitty"),
    Preset("kitty-split", "A split", (_KITTY_SPLIT, _KITTY_NEW_INSTEAD), "kitty", "kitty"),
    Preset(
        "wezterm",
        "A tab from inside WezTerm, else a window",
        (_wezterm("spawn"), _WEZTERM_NEW),
        "wezterm",
        "WezTerm",
        inside="WEZTERM_PANE",
    ),
    *(
        Preset(f"wezterm-{kind}", f"A {kind}", (_wezterm(how), _WEZTERM_NEW), "wezterm", "WezTerm")
        for kind, how in (
            ("window", "spawn --new-window"),
            ("tab", "spawn"),
            ("split", "split-pane --right"),
        )
    ),
    Preset(
        "Terminal.app",
        "A window (macOS)",
        (_apple_script("Terminal", 'do script "exec {cmd}"'),),
        "osascript",
        inside="TERM_PROGRAM=Apple_Terminal",
    ),
    Preset(
        "iTerm",
        "A window (macOS)",
        (_ITERM_WINDOW,),
        app="iTerm",
        inside="TERM_PROGRAM=iTerm.app",
    ),
    Preset("iTerm-split", "A split (macOS)", (_ITERM_SPLIT, _ITERM_WINDOW), app="iTerm"),
    Preset(
        "Ghostty",
        "A window",
        _ghostty("new window"),
        "ghostty",
        "Ghostty",
        inside="TERM_PROGRAM=ghostty",
    ),
    Preset(
        "Ghostty-split",
        "A split on macOS, else a window",
        _ghostty("split (focused terminal of selected tab of front window) direction right"),
        "ghostty",
        "Ghostty",
    ),
    Preset(
        "alacritty",
        "A window",
        (Way("alacritty -e {cmd}"),),
        "alacritty",
        "Alacritty",
        inside="ALACRITTY_WINDOW_ID",
    ),
    Preset(
        "wt",
        "A tab of Windows Terminal, also from WSL",
        _windows_terminal("new-tab"),
        "wt.exe",
        inside="WT_SESSION",
        graphical=False,
    ),
    Preset(
        "wt-split",
        "A split of Windows Terminal",
        _windows_terminal("split-pane -V"),
        "wt.exe",
        graphical=False,
    ),
    Preset("cmd", "A console (Windows)", (Way('start "" cmd /c {cmd}', platform=WINDOWS),), "cmd"),
    _plain("gnome-terminal", "-- {cmd}", "GNOME_TERMINAL_SCREEN"),
    _plain("ptyxis", "--new-window -- {cmd}", "PTYXIS_VERSION"),
    _plain("konsole", "-e {cmd}", "KONSOLE_VERSION"),
    _plain("xfce4-terminal", "-x {cmd}"),
    _plain("mate-terminal", "-x {cmd}"),
    _plain("tilix", "-e '{cmd}'", "TILIX_ID"),
    _plain("terminator", "-x {cmd}", "TERMINATOR_UUID"),
    Preset("foot", "A window (Wayland)", (Way("foot {cmd}", needs="WAYLAND_DISPLAY"),), "foot"),
    _plain("xterm", "-e {cmd}", "XTERM_VERSION"),
    Preset("ttab", "A tab, through the ttab program", (Way("ttab {cmd}"),), "ttab"),
)

# The values of `terminal` that are not presets.
MODES = {
    "default": "The terminal that you are in, or else one that is installed",
    "here": "This very terminal, for one agent",
    "print": "Print the command and run nothing",
}
# Other names that people know these by.
SYNONYMS = {
    "auto": "default",
    "new_window": "default",
    "same_terminal": "here",
    "show_commands": "print",
    "iterm2": "iterm",
    "windows-terminal": "wt",
}
