"""Whether what the dashboard draws can be seen.

Terminals report a loss of focus, but by default tmux does not pass that on. So tmux is asked.
"""

import os
import subprocess

# Some client shows the pane's window, and no other pane is zoomed over it.
_SHOWN = "#{&&:#{window_active_clients},#{||:#{pane_active},#{==:#{window_zoomed_flag},0}}}"
ASK_S = 2.0


def hidden_by_tmux() -> bool:
    if not (pane := os.environ.get("TMUX_PANE")):
        return False
    try:
        asked = subprocess.run(
            ["tmux", "display-message", "-p", "-t", pane, _SHOWN],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ASK_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return asked.stdout.strip() == b"0"
