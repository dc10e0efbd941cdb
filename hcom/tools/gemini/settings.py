"""What hcom needs to know of the user's Gemini CLI settings. It never changes them."""

import json
from pathlib import Path

from hcom import platform
from hcom.config.reading import dig
from hcom.tools import jsonc
from hcom.tools.session import Environ

# A background command's end starts a turn only under both.
WAKE_SETTINGS = {
    "tools.shell.backgroundCompletionBehavior": "inject",
    "experimental.modelSteering": True,
}
_SYSTEM = {"darwin": "/Library/Application Support/GeminiCli", "win32": "C:/ProgramData/gemini-cli"}


def folder(environ: Environ) -> Path:
    return Path(environ.get("GEMINI_CLI_HOME") or environ.get("HOME") or Path.home(), ".gemini")


def _value(path: Path, name: str) -> object:
    """None if it is not set, or the file is one that Gemini CLI cannot read either."""
    try:
        return dig(jsonc.loads(path.read_text("utf-8", "replace")), tuple(name.split(".")))
    except (OSError, ValueError, RecursionError):
        return None


def uses_a_given_key(environ: Environ) -> bool:
    chosen = _value(folder(environ) / "settings.json", "security.auth.selectedType")
    return chosen in (None, "gemini-api-key") and bool(environ.get("GEMINI_API_KEY"))


def edits_unasked(gemini_folder: Path) -> bool:
    """Whether a session does so, unless an option chooses its mode."""
    return _value(gemini_folder / "settings.json", "general.defaultApprovalMode") == "auto_edit"


def wake_fix(gemini_folder: Path) -> str:
    """What the user must set for an idle agent to be woken, or ''."""
    path = gemini_folder / "settings.json"
    missing = [
        f"{name} to {json.dumps(wanted)}"
        for name, wanted in WAKE_SETTINGS.items()
        if _value(path, name) != wanted
    ]
    return f"set {' and '.join(missing)} in {path}, and restart Gemini CLI" if missing else ""


def sets_policy_paths(environ: Environ, cwd: Path) -> bool:
    """Whether a settings file names policies, which `--policy` would then put out of force."""
    system = Path(_SYSTEM.get(platform.system(), "/etc/gemini-cli"), "settings.json")
    system = Path(environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or system)
    defaults = environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    files = [system, Path(defaults or system.with_name("system-defaults.json"))]
    files += [folder(environ) / "settings.json", cwd / ".gemini" / "settings.json"]
    return any(_value(path, "policyPaths") for path in files)
