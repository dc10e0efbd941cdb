"""Opening a program in a terminal, and closing it again.

terminal = choose(settings, os.environ)
pane = terminal.open(Launch(["claude"], cwd=folder, title="luna"), scripts_dir)
close(pane)  # Later, from any process.
"""

from hcom.terminals.choice import beside, check, choose
from hcom.terminals.panes import Pane, close
from hcom.terminals.script import Launch, TerminalError
from hcom.terminals.terminal import Terminal

__all__ = ["Launch", "Pane", "Terminal", "TerminalError", "beside", "check", "choose", "close"]
