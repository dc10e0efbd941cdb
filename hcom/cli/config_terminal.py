"""What `hcom config terminal` does beyond other keys. Loaded only for that key."""

from collections.abc import Mapping

from hcom import terminals, text
from hcom.config import ConfigFile, Settings
from hcom.terminals import kitty
from hcom.terminals.choice import catalogue, obstacle
from hcom.terminals.presets import MODES


def names(settings: Settings) -> list[str]:
    return [*MODES, *(preset.name for preset in catalogue(settings).values())]


def listing(settings: Settings, environ: Mapping[str, str]) -> tuple[list[dict[str, object]], str]:
    """Every preset, for --json and in words."""
    try:
        detected = f"now {terminals.choose(settings, environ, 'default').name}"
    except terminals.TerminalError:
        detected = "none found"
    rows = [("", "VALUE", "OPENS")]
    for name, summary in MODES.items():
        rows.append(("✓", name, f"{summary} ({detected})" if name == "default" else summary))
    data: list[dict[str, object]] = []
    for preset in catalogue(settings).values():
        available = obstacle(preset, environ) is None
        data.append({"name": preset.name, "available": available, "managed": preset.managed})
        rows.append(("✓" if available else "", preset.name, preset.summary))
    legend = (
        "✓ can be used from here. The value can also be a command of your own:\n"
        '  hcom config terminal "my-terminal -e bash {script}"'
    )
    return data, f"{text.table(rows)}\n\n{legend}"


def prepare(file: ConfigFile, value: str, environ: Mapping[str, str], *, set_up: bool) -> list[str]:
    """Check `value` before it is saved, and set kitty up if asked. Returns notes for the user."""
    preset = terminals.check(file.load(), value)
    notes = []
    # It is still saved: the launch may come from another shell, or after an installation.
    if preset and (problem := obstacle(preset, environ)):
        notes.append(f"From here it cannot be used yet: {preset.name} {problem}.")
    if set_up:
        path, added = kitty.config_path(environ), kitty.set_up(environ)
        if added:
            notes += [f"Added to {path}:", *(f"  {line}" for line in added), "Now restart kitty."]
        else:
            notes.append(f"{path} already allows tabs and splits.")
    return notes
