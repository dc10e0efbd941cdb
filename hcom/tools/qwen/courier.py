"""The hook that notes when Qwen Code's terminal became idle, for `QwenEvents.probe`."""

import json
import os
import sys
from pathlib import Path

from hcom import ipc
from hcom.tools.qwen import LAUNCHER


def idle_mark(host: int | str) -> Path:
    return Path(ipc.home_dir(), "tools", "qwen", f"idle-{host}")


def idle() -> int:
    import psutil

    mark, at = idle_mark(os.environ[LAUNCHER]), json.load(sys.stdin.buffer)["timestamp"]
    if mark.parent.parent.is_dir():
        mark.parent.mkdir(0o700, exist_ok=True)
        mark.write_text(at, "utf-8")
    for other in mark.parent.glob("idle-*"):
        if not psutil.pid_exists(int(other.name.removeprefix("idle-"))):
            other.unlink(missing_ok=True)
    return 0
