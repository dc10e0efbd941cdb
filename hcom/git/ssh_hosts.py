"""The host that an alias in the user's SSH config stands for. ssh says so without connecting."""

import os
import re
import subprocess

from hcom.git.answers import PATIENCE_S
from hcom.platform.programs import find_program, located

# What stands before the host, and the host, in a URL and in scp's form.
_SSH_REMOTE = re.compile(
    r"((?:git\+)?ssh://(?:[^/@]*@)?)(\w[\w.-]*)(?=[:/])|((?:[^/:@]*@)?)(\w[\w.-]+)(?=:(?!:|//))"
)
_HOST_NAME = re.compile(r"^hostname ([\w.-]+)\r?$", re.MULTILINE)


def config_file() -> str:
    return os.path.expanduser(os.path.join("~", ".ssh", "config"))


def unaliased(url: str) -> str:
    """`url` with the real name of its host, if it is reached by SSH."""
    remote = _SSH_REMOTE.match(url)
    if not remote or not os.path.isfile(config_file()):
        return url
    before, alias = remote.group(1, 2) if remote[2] else remote.group(3, 4)
    # ssh gives `Match exec` to the shell, and would look names up to complete them.
    env = os.environ | {"SHELL": find_program("false") or os.devnull}
    asking = "ssh", "-G", "-F", config_file(), "-o", "CanonicalizeHostname=no", "--", alias
    try:
        said = subprocess.run(
            located(asking),
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE_S,
        )
    except (OSError, subprocess.SubprocessError):
        return url
    host = _HOST_NAME.search(said.stdout.decode(errors="replace"))
    return f"{before}{host[1]}{url[remote.end() :]}" if host else url
