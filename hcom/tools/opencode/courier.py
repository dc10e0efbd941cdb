"""What OpenCode's plugin runs."""

import contextlib

from hcom import platform
from hcom.tools.courier import print_orders


def courier() -> int:
    return print_orders("opencode")


def options() -> int:
    """Tells the plugin how its OpenCode was started, so that a first wake keeps `--agent plan`."""
    import msgspec
    import psutil

    from hcom.tools.opencode.options import SYNTAX, wanted

    words = []
    with contextlib.suppress(psutil.Error):
        words = psutil.Process(platform.parent_pid()).cmdline()[1:]
    print(msgspec.json.encode(wanted(SYNTAX.parse(words))).decode(), flush=True)
    return 0
