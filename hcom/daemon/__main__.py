"""`python -m hcom.daemon HOME [--foreground]`."""

import gc
import os
import sys

from hcom import platform

if __name__ == "__main__":
    foreground = "--foreground" in sys.argv[2:]
    if not foreground:
        platform.leave_parent()  # First: macOS's system libraries do not survive a fork.
    gc.disable()  # Until it has started: imports make no garbage worth looking for.
    from pathlib import Path

    from hcom.daemon import life

    os._exit(life.main(Path(sys.argv[1]), foreground))
