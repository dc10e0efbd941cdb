"""`python -m hcom.tools.runner PROGRAM...`: what runs first in a launched agent's process.

It tells the daemon its pid and becomes the tool, so the agent is watched before any hook has fired,
and what the tool says as it fails is kept for the launcher. A window inherits from its terminal,
which another launch may have started, so all variables but this launch's and the window's go.
"""

import os
import re
import sys

from hcom import platform
from hcom.errors import HcomError
from hcom.ipc import calls
from hcom.ipc.client import Client
from hcom.platform.programs import located

# Holds a pattern for the names of the variables to keep.
OWN_VARIABLES = "HCOM_OWN_VARIABLES"


def main(argv: list[str]) -> None:
    if own := os.environ.pop(OWN_VARIABLES, ""):
        for name in list(os.environ):
            if name.isidentifier() and not re.fullmatch(own, name):
                del os.environ[name]
    try:
        with Client() as client:
            log = client.call(calls.STARTED)
        if not os.environ.pop("HCOM_KEEP_STDERR", ""):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        platform.become(located(argv), os.environ)
    except (HcomError, OSError) as error:
        sys.exit(f"hcom: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
