"""The parts of the service layer, wired together."""

import math
import socket
import threading
import time
from pathlib import Path

from hcom.agents.cards import Directory
from hcom.agents.registry import Agents
from hcom.board.hooks import BoardHooks
from hcom.board.hub import Board
from hcom.chat.archives import Archives
from hcom.chat.history import History
from hcom.chat.letters import Letters
from hcom.chat.mail import Mail
from hcom.chat.open_requests import OpenRequests
from hcom.chat.sending import Chat
from hcom.chat.subscriptions import Subscriptions
from hcom.config import ConfigFile, Settings, keys
from hcom.devices.group import Group
from hcom.devices.registry import Devices
from hcom.devices.remote_control import RemoteControl
from hcom.devices.replication import Replication
from hcom.devices.uplink import Uplink
from hcom.events.log import EventLog
from hcom.sessions.handover import Handover
from hcom.sessions.hooks import Hooks
from hcom.sessions.registry import Sessions
from hcom.sessions.watchdog import Watchdog
from hcom.store import Store

TIDY_EVERY_S = 3600.0


class Shutdown:
    """A request to stop the daemon. Safe to make from a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        # Whether waiting clients should give up, rather than start the next daemon.
        self.final = False
        self.bell, self._clapper = socket.socketpair()

    def request(self, *, final: bool) -> None:
        self.final |= final
        self.requested = True
        self._clapper.send(b"!")


class Service:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.started = time.time()
        self.shutdown = Shutdown()
        self.config = ConfigFile(home)
        self.store = store = Store(home)
        self.events = events = EventLog(store)
        self.devices = devices = Devices(store)
        self.agents = agents = Agents(store, events, devices)
        self.directory = Directory(agents, devices)
        self.letters = letters = Letters(store, events, devices, agents)
        self.mail = Mail(store, events, devices, agents, letters)
        self.chat = Chat(store, events, devices, agents, letters)
        self.history = History(store, events, devices, agents, letters)
        self.archives = Archives(store, self.history)
        self.requests = OpenRequests(store, events, devices, agents, self.mail)
        self.subscriptions = Subscriptions(store, agents, self.history, self.mail)
        events.observers.append(self.subscriptions.observe)
        self.mesh = Replication(home, store, events, devices, agents, self.mail)
        self.uplink = Uplink(home, self.config, store, self.mesh)
        self.group = Group(home, self.config, store, self.mesh, self.uplink)
        devices.ask_link = self.uplink.problem
        self.control = RemoteControl(home, self.config, store, events, devices, agents, self.group)
        self.board = Board(self)
        self.sessions = sessions = Sessions(home, self.config, store, agents)
        self.handover = Handover(store, events, agents, self.mail, sessions)
        self.hooks = Hooks(store, self.chat, self.mail, sessions, self.handover)
        BoardHooks(self)
        self._keeper = Watchdog(store, sessions, self.handover, self.hooks)
        self._settings: Settings | None = None
        self._tidied = -math.inf

    def start(self) -> None:
        self.events.apply_set_aside()
        self.sessions.start()
        self._keeper.start()
        self.mesh.start()
        self.refresh(background=bool(self.mesh.node.relay_id))

    def refresh(self, *, background: bool = False) -> None:
        """Act on the config file if it has changed. Costs one `stat` if it has not."""
        settings = self.config.last_good()
        if settings is not self._settings:
            self._settings = settings
            self.agents.rename_human(settings[keys.SENDER_NAME])
            if background:  # No first command waits for a broker to start.
                threading.Thread(target=self.uplink.apply, daemon=True).start()
            else:
                self.uplink.apply()

    def tidy(self) -> None:
        """Index for searches and, now and then, let go of what has passed `retention_days`."""
        self.history.index.tidy(self.history.newest_id())
        if self.mesh.node.relay_id and time.monotonic() - self._tidied > TIDY_EVERY_S:
            self._tidied = time.monotonic()
            self.mesh.expire(self.config.load()[keys.RETENTION_DAYS])

    def close(self) -> None:
        self._keeper.close()
        self.history.index.close()
        self.board.close()
        self.uplink.close()
        self.store.close()
