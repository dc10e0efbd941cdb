"""`python -m hcom.tools.claude.headless claude...`: a headless Claude Code that can be interrupted.

Only a line on its standard input ends a turn. So this process becomes Claude Code, and a child of
it holds the other end of that input: it passes on the first prompt, and adds the interruptions.
"""

import json
import os
import subprocess
import sys
import threading

from hcom import platform
from hcom.platform.programs import located
from hcom.tools.courier import interruptions


def main(argv: list[str]) -> None:
    reader, writer = os.pipe()
    child = platform.python_module("hcom.tools.claude.headless", str(os.getpid()))
    subprocess.Popen(child, stdout=writer)
    os.dup2(reader, 0)
    os.set_inheritable(writer, True)  # Its input stays open, whatever becomes of the child.
    platform.become(located(argv), os.environ)


def feed(parent: int) -> None:
    writing = threading.Lock()

    def write(line: bytes) -> None:
        with writing:
            platform.write_whole(sys.stdout, line)

    def pass_on() -> None:
        for line in sys.stdin.buffer:
            write(line)

    threading.Thread(target=pass_on, daemon=True).start()
    for number, _ in enumerate(interruptions("claude", parent=parent)):
        order = {"type": "control_request", "request_id": f"hcom-{number}"}
        write(f"{json.dumps(order | {'request': {'subtype': 'interrupt'}})}\n".encode())
    os._exit(0)  # An orderly exit would wait for the thread that is reading.


if __name__ == "__main__":
    feed(int(sys.argv[1])) if sys.argv[1].isdecimal() else main(sys.argv[1:])
