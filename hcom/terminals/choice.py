"""From the `terminal` setting and the caller's environment to a `Terminal`.

A terminal that was asked for by name is used or refused, never swapped for another program.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from hcom import platform, text
from hcom.config import Settings, keys
from hcom.platform.programs import find_program
from hcom.terminals.presets import MAC, MODES, PRESETS, SYNONYMS, WINDOWS, Preset, Way
from hcom.terminals.script import TerminalError, runs_the_script
from hcom.terminals.terminal import Here, Printed, Terminal, Window

Environ = Mapping[str, str]

_SEE_LIST = "`hcom config terminal --info` lists the choices."
_MULTIPLEXER_VARIABLES = ("TMUX", "TMUX_PANE", "STY", "ZELLIJ", "ZELLIJ_SESSION_NAME")


def choose(settings: Settings, environ: Environ, override: str | None = None) -> Terminal:
    """The terminal for a launch. `override` is the value of `--terminal`."""
    found = _find(settings, override or settings[keys.TERMINAL])
    if isinstance(found, Preset):
        return _window(found, environ)
    if found == "default":
        return _window(_detect(catalogue(settings), environ), environ)
    return Here(found, environ) if found == "here" else Printed(found, environ)


def beside(settings: Settings, environ: Environ) -> Terminal:
    """A split beside the caller's pane, or a window where its terminal has no splits."""
    presets = catalogue(settings)
    current = _current(presets, environ)
    if current and current.split:
        return _window(presets[current.split], environ)
    takes_over = _find(settings, settings[keys.TERMINAL]) == "here"
    return choose(settings, environ, "default" if takes_over else None)


def check(settings: Settings, value: str) -> Preset | None:
    """Refuse what can never be a value of `terminal`. Gives its preset, unless it is a mode."""
    found = _find(settings, value)
    return found if isinstance(found, Preset) else None


def catalogue(settings: Settings) -> dict[str, Preset]:
    """Every preset by lower-case name. The user's own replace ours."""
    presets = {preset.name.lower(): preset for preset in PRESETS}
    for name, own in settings[keys.TERMINAL_PRESETS].items():
        ours = presets.get(name.lower())
        presets[name.lower()] = Preset(
            name,
            "Your own",
            (Way(own.open, own.close),),
            own.binary,
            inside=ours.inside if ours else "",
            graphical=False,
        )
    return presets


def obstacle(preset: Preset, environ: Environ) -> str | None:
    """Why `preset` cannot be used from here, to follow its name. None if it can."""
    if not any(way.platform in ("", platform.system()) for way in preset.ways):
        return "does not run on this system"
    bundle = _bundle(preset, environ)
    if preset.binary and not bundle:
        if not find_program(os.path.expanduser(preset.binary), path=environ.get("PATH")):
            return f"needs the program {preset.binary}, which is not on PATH"
    elif preset.app and not bundle:
        return "is not installed"
    way = _way(preset, environ)
    if way is None:
        return f"works only from a shell that has {preset.ways[-1].needs} set"
    has_display = environ.get("DISPLAY") or environ.get("WAYLAND_DISPLAY")
    if preset.graphical and not (way.needs or has_display or platform.system() in (MAC, WINDOWS)):
        return "needs a display, and neither DISPLAY nor WAYLAND_DISPLAY is set"
    return None


def _find(settings: Settings, value: str) -> Preset | str:
    """The preset or the mode that `value` stands for."""
    presets = catalogue(settings)
    name = value.strip().lower()
    name = name if name in presets else SYNONYMS.get(name, name)
    if name in MODES:
        return name
    if name in presets:
        preset = presets[name]
    elif "{" in value or " " in name:
        preset = Preset("custom", "", (Way(value),), graphical=False)
    else:
        near = text.suggestion(name, [*MODES, *presets])
        raise TerminalError(f"there is no terminal preset {value!r}.{near} {_SEE_LIST}")
    if not runs_the_script(preset.ways[0].open):
        raise TerminalError(
            f"the terminal command {preset.ways[0].open!r} does not say where the agent goes.\n"
            "Add {script} or {cmd}, as in: xterm -e bash {script}"
        )
    return preset


def _window(preset: Preset, environ: Environ) -> Window:
    if problem := obstacle(preset, environ):
        raise TerminalError(f"the terminal {preset.name} {problem}. {_SEE_LIST}")
    way = _way(preset, environ)
    assert way
    if preset.graphical:  # A new window is not inside the caller's multiplexer.
        environ = {name: environ[name] for name in environ if name not in _MULTIPLEXER_VARIABLES}
    if bundle := _bundle(preset, environ):
        environ = {**environ, "PATH": f"{environ.get('PATH', os.defpath)}:{bundle}/Contents/MacOS"}
    return Window(preset.name, environ, way, note=way.note)


def _way(preset: Preset, environ: Environ) -> Way | None:
    for way in preset.ways:
        if way.platform in ("", platform.system()) and (not way.needs or environ.get(way.needs)):
            return way
    return None


def _bundle(preset: Preset, environ: Environ) -> Path | None:
    if platform.system() != MAC or not preset.app:
        return None
    roots = (Path("/"), Path(environ.get("HOME", "/")))
    places = (root / "Applications" / f"{preset.app}.app" for root in roots)
    return next(filter(Path.exists, places), None)


def _current(presets: Mapping[str, Preset], environ: Environ) -> Preset | None:
    """The terminal that the caller is in, if it can be used."""
    for preset in presets.values():
        name, _, value = preset.inside.partition("=")
        found = environ.get(name)
        if found and value in ("", found) and not obstacle(preset, environ):
            return preset
    return None


def _detect(presets: Mapping[str, Preset], environ: Environ) -> Preset:
    if current := _current(presets, environ):
        return current
    # What came with the system is the least surprising; a background session is the last resort.
    windows = [name for name, preset in presets.items() if preset.graphical]
    for name in ("terminal.app", "wt", "cmd", *windows, "tmux", "screen"):
        if not obstacle(presets[name], environ):
            return presets[name]
    raise TerminalError(
        "found no terminal to open. Install tmux, or use `--terminal here` for this one."
    )
