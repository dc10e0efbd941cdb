"""Where this copy of hcom came from, and the commands that replace or remove it.

The name hcom on the public package index is another program's, so a reinstall always names the
source that the installer recorded (PEP 610), and refuses when there is none.
"""

import importlib.util
import json
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from hcom import platform
from hcom.errors import HcomError
from hcom.platform.command_lines import to_type
from hcom.platform.programs import find_program


def source() -> list[str]:
    """The arguments of `pip install` that name it."""
    # These two take 15 ms to import, and every launch loads this module.
    import importlib.metadata
    from urllib.request import url2pathname

    try:
        record = importlib.metadata.distribution("hcom").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    if not record:
        raise HcomError(
            "this copy does not record where it came from. Install it again from a clone, "
            "a git URL or a wheel; never by the name hcom, which is another program's."
        )
    origin = json.loads(record)
    url: str = origin["url"]
    part = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        revision = f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        return [f"{vcs['vcs']}+{url}{revision}{part}"]
    if url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path))
        if not path.exists():
            raise HcomError(f"this copy came from {path}, which is gone. Install it again.")
        if origin.get("dir_info", {}).get("editable"):
            return ["--editable", str(path)]
    return [url + part]


def _installer(action: str) -> list[str]:
    """An environment without pip is taken to be uv's."""
    if importlib.util.find_spec("pip"):
        return platform.python_module("pip", action)
    return ["uv", "pip", action, "--python", sys.executable]


def reinstall_commands() -> list[list[str]]:
    """The first replaces hcom even at an unchanged version, and the second adds what it needs."""
    program, *words = _installer("install")
    if not (found := find_program(program)):
        raise HcomError("neither pip nor uv is available here. Use the tool that installed hcom.")
    _refuse_if_running()
    install = [found, *words, "--quiet"]
    fresh = ["--force-reinstall", "--no-deps", "--no-cache-dir"]
    return [[*install, *fresh, *source()], [*install, *source()]]


def _refuse_if_running() -> None:
    """Windows lets nobody replace a launcher that runs, and pip would stop half way."""
    launcher = Path(sysconfig.get_path("scripts"), "hcom.exe")
    try:
        if platform.WINDOWS and launcher.exists():
            launcher.open("r+b").close()
    except PermissionError:
        raise HcomError(
            f"Windows cannot replace {launcher} while it runs, so nothing was changed.\n"
            f"End your agents, then run: {to_type([sys.executable, '-P', '-m', 'hcom', 'update'])}"
        ) from None


def removal_command() -> list[str]:
    if "pipx" in Path(sys.prefix).parts:
        return ["pipx", "uninstall", "hcom"]
    if (Path(sys.prefix) / "uv-receipt.toml").exists():
        return ["uv", "tool", "uninstall", "hcom"]
    return [*_installer("uninstall"), "hcom"]


def hcom_path(environ: Mapping[str, str] = os.environ) -> str:
    """The executable of this installation, for hooks to run."""
    folders = (sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), environ.get("PATH"))
    found = find_program("hcom", path=os.pathsep.join(filter(None, folders)))
    if not found:
        raise HcomError("the hcom executable is not on PATH. Install hcom with pip, pipx or uv.")
    return os.path.abspath(found)
